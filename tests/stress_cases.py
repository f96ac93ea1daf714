"""Faults that only show under stress. Each case starts a service of its own in a folder, and asserts."""

import socket
import traceback
from contextlib import ExitStack, suppress

from harness import COIN, SHORT, Api, Redis, Service, eventually, figures
from stanserve_core.settings import Settings
from stanserve_core.toolchain.paths import Toolchain

# It writes megabytes a second, for longer than any case lasts.
WRITER = COIN | {"options": {"chains": 1, "iter_sampling": 5_000_000, "metric": "diag_e"}}
ENDLESS_WRITER = COIN | {"options": {"chains": 1, "iter_sampling": 10**9, "thin": 1000}}


def held(service, job):
    """The bytes that the store holds for a job."""
    total = 0
    for path in service.stored():
        with suppress(FileNotFoundError):
            total += path.stat().st_size * (job["id"] in str(path))
    return total


def with_accounts(folder, text, **settings):
    folder.mkdir(exist_ok=True)
    (folder / "accounts.toml").write_text(text)
    return Service(folder, accounts=folder / "accounts.toml", **settings)


def checkpoints_and_logs_count_against_storage(folder):
    text = '[roomy]\nkeys = ["roomy"]\n[small]\nkeys = ["small"]\nmax_storage = "50kB"'
    with with_accounts(folder, text, api_keys="roomy", slots=1) as service, Api(service.url, "small") as small:
        roomy = service.api
        late = roomy.wait(roomy.submit(**WRITER, timeout=1.5))
        assert late["error"]["code"] == "timeout"
        assert roomy.read("/v1/usage")["storage"] == held(service, late) > 50_000
        roomy.delete(late["links"]["self"])
        done = roomy.run(**COIN, options=SHORT)
        assert roomy.read("/v1/usage")["storage"] == held(service, done)

        late = small.wait(small.submit(**WRITER, timeout=1.5))
        assert small.read("/v1/usage")["storage"] == held(service, late) <= 50_000
        # A job that cannot be kept must not hold its slot against others, nor begin again for ever.
        hog = small.submit(**WRITER)
        eventually(lambda: small.now(hog)["progress"]["fraction"])
        roomy.run(**COIN, options=SHORT)
        assert "max_storage" in small.wait(hog)["error"]["detail"]


def an_outage_of_redis_leaves_no_checkpoint_behind(folder):
    folder.mkdir(exist_ok=True)
    with (
        Redis(folder, Toolchain.locate(Settings()).redis_server) as redis,
        Service(folder, redis_url=redis.url, slots=1) as service,
    ):
        api = service.api
        job = api.submit(**ENDLESS_WRITER)
        eventually(lambda: service.processes("chain"))
        redis.kill()
        eventually(lambda: "checkpoint.failed" in service.log())
        redis.start()
        eventually(lambda: api.post(job["links"]["cancel"]).is_success)
        eventually(lambda: "job.ended" in service.log())
        eventually(lambda: not any("checkpoint" in path.parent.name for path in service.stored()), 10)
        assert api.read("/v1/usage")["storage"] == held(service, job)


def a_renamed_account_keeps_its_work(folder):
    def rewrite(text):
        (folder / "accounts.toml").write_text(text)

    settings = {"api_keys": "ours", "webhook_hosts": "127.0.0.1:1", "slots": 1}
    with (
        with_accounts(folder, '[pricing]\nkeys = ["ours"]', **settings) as service,
        Api(service.url, "theirs") as newcomer,
    ):
        api = service.api
        first, before = api.run(**COIN, options=SHORT), api.read("/v1/usage")
        rewrite('[revenue]\nkeys = ["ours"]\nmax_storage = "1GB"')
        assert api.draws(first)
        assert api.read("/v1/usage") == before | {"account": "revenue", "max_storage": 10**9}
        second = api.run(**COIN, options=SHORT)
        assert second["account"] == "revenue"

        rewrite('[revenue]\nkeys = ["ours"]\n[pricing]\nkeys = ["theirs"]')
        assert newcomer.read("/v1/jobs")["jobs"] == []
        assert newcomer.run(**COIN, options=SHORT)["account"] == "pricing"
        rewrite('[sales]\nkeys = ["ours"]\n[pricing]\nkeys = ["theirs"]')
        assert [job["id"] for job in api.read("/v1/jobs")["jobs"]] == [second["id"], first["id"]]


def retention_waits_for_a_webhook(folder):
    with socket.socket() as refusing, ExitStack() as stack:
        refusing.bind(("127.0.0.1", 0))
        silent = f"127.0.0.1:{refusing.getsockname()[1]}"
        service = stack.enter_context(Service(folder, retention="0.5s", webhook_hosts=silent, slots=1))
        api, request = service.api, COIN | {"options": SHORT, "webhook": f"http://{silent}/"}
        owed = [api.create("jobs", request), api.create("batches", request | {"items": [{}]})]
        for work in owed:
            api.wait(work)
        later = api.submit(**COIN, options=SHORT)
        eventually(lambda: api.get(later["links"]["self"]).status_code == 404)
        assert [api.now(work)["webhook"]["status"] for work in owed] == ["pending", "pending"]
        assert figures(api)["webhooks_owed",] == 2


def a_broken_accounts_file_shows_in_the_metrics(folder):
    good = '[pricing]\nkeys = ["ours"]'
    with with_accounts(folder, good, api_keys="ours", slots=1) as service:
        seen = []
        for text in (good, "[pricing", good):
            (folder / "accounts.toml").write_text(text)
            seen.append(figures(service.api).get(("accounts_file_ok",)))
        assert seen == [1, 0, 1]


OF_FAULTS = (an_outage_of_redis_leaves_no_checkpoint_behind, retention_waits_for_a_webhook)
OF_RIVALS = (
    checkpoints_and_logs_count_against_storage,
    a_renamed_account_keeps_its_work,
    a_broken_accounts_file_shows_in_the_metrics,
)


def all_hold(cases, folder):
    """Run some cases, print how each ended, and return whether all passed."""
    failed = []
    for case in cases:
        try:
            case(folder / case.__name__[:20])  # A socket's path must be short.
        except Exception:
            traceback.print_exc()
            failed.append(case)
        print(f"{case.__name__.replace('_', ' ')}: {'FAILED' if case in failed else 'ok'}", flush=True)
    return not failed
