"""Named accounts: their keys, limits and usage, and what an admin may do."""

import hashlib

import pytest

from harness import COIN, ENDLESS, SHORT, Api, Service, eventually, figures, program, stanserve

FILE = f"""
[pricing]
keys = ["old", "sha256:{hashlib.sha256(b"hashed").hexdigest().upper()}"]

[narrow]
keys = ["narrow"]
max_slots = 1

[small]
keys = ["small"]
max_storage = "100kB"

[operations]
keys = ["admin"]
admin = true
"""


@pytest.fixture(scope="module")
def running(tmp_path_factory, executables):
    folder = tmp_path_factory.mktemp("accounts")
    (folder / "accounts.toml").write_text(FILE)
    with Service(folder, accounts=folder / "accounts.toml", api_keys="admin,loose") as service:
        yield service


@pytest.fixture
def site(running):
    """Gives a client for a key, and puts the file back afterwards."""
    clients = []

    def client(key):
        clients.append(Api(running.url, key))
        return clients[-1]

    client.file = running.folder / "accounts.toml"
    yield client
    client.file.write_text(FILE)
    for each in clients:
        each.close()


def test_work_belongs_to_the_account_whose_keys_change_without_a_restart(site):
    job = site("old").run(**COIN)
    assert site("hashed").now(job)["account"] == "pricing"
    assert site("new").get("/v1/jobs").status_code == 401
    site.file.write_text("\ufeff" + FILE.replace('"old"', '"new"'), newline="\r\n")
    assert site("new").draws(job) and site("old").get("/v1/jobs").status_code == 401
    assert site("narrow").get(job["links"]["self"]).status_code == 404


def test_a_key_that_joins_an_account_brings_its_work_and_leaves_without_it(site):
    loose = site("loose")
    job = loose.run(program=program("moody"), data={"mood": 0}, options=SHORT, labels={"from": "before"})
    batch = loose.wait(loose.create("batches", COIN | {"items": [{}]}))
    site.file.write_text(FILE.replace('"old"', '"old", "loose"'))
    colleague = site("old")
    assert [found["id"] for found in colleague.read("/v1/jobs", label="from=before")["jobs"]] == [job["id"]]
    assert colleague.read(batch["links"]["summary"])["rows"]
    colleague.run(model=job["model_id"], data={"mood": 0}, options=SHORT)
    assert colleague.run(method="generate", fit=job["id"])["account"] == "pricing"
    site.file.write_text(FILE)
    assert loose.read("/v1/jobs")["jobs"] == [] and colleague.draws(job)


BROKEN = {
    "": "names no account",
    "[pricing\nkeys = ['s3cret']": "line 1",
    "[a]\nkey = ['s3cret']": "Did you mean keys",
    "[a]\nkeys = 's3cret'": "a.keys",
    "[a]\nkeys = ['']": "empty",
    "[a]\nkeys = ['sha256:s3cret']": "64 hexadecimal",
    "[a]\nkeys = ['s3cret']\n[b]\nkeys = ['s3cret']": "a and b share a key",
    "[a]\nkeys = ['s3cret']\nadmin = 'no'": "a.admin",
    "[a]\nkeys = ['s3cret']\nwebhook_secret = 's3cret'": "whsec_",
}


def test_a_broken_file_keeps_the_last_good_one_even_through_a_restart_of_the_api(site, running):
    for text, said in BROKEN.items():
        site.file.write_text(text)
        assert [site(key).get("/v1/jobs").status_code for key in ("old", "s3cret", None)] == [200, 401, 401]
        assert said in running.log().splitlines()[-1]
    assert "s3cret" not in running.log()
    site.file.unlink()
    running.processes("api")[0].kill()
    assert [site(key).get("/v1/jobs").status_code for key in ("old", None)] == [200, 401]
    refused = stanserve("serve", accounts=site.file, data_dir=running.folder / "other")
    assert (refused.returncode, "STANSERVE_ACCOUNTS is unusable" in refused.stderr) == (1, True)


def test_an_admin_lists_and_cancels_anything_but_reads_no_results(site):
    admin, user = site("admin"), site("old")
    done, job, batch = user.run(**COIN), user.submit(**ENDLESS), user.create("batches", ENDLESS | {"items": [{}]})
    assert job["id"] in {found["id"] for found in admin.read("/v1/jobs")["jobs"]}
    assert admin.read("/v1/batches", account="pricing")["batches"][0]["id"] == batch["id"]
    assert admin.read("/v1/jobs", account="operations")["jobs"] == []
    assert admin.cancel(batch)["status"] == admin.cancel(job)["status"] == admin.now(job)["status"] == "canceled"
    assert admin.get(done["links"]["draws"]).status_code == admin.delete(done["links"]["self"]).status_code == 404
    assert user.get("/v1/jobs?account=narrow").status_code == 403
    assert "accounts" not in user.read("/v1/usage") and ("account_jobs_queued", "narrow") not in figures(user)
    by_name = {each["account"]: each for each in admin.read("/v1/usage")["accounts"]}
    assert by_name["pricing"]["core_seconds"] > 0 and by_name["small"]["max_storage"] == 100_000
    assert figures(admin)["account_storage_bytes", "pricing"] == by_name["pricing"]["storage"] > 0


def test_an_account_keeps_within_its_slots_and_leaves_the_rest_to_others(site, running):
    narrow = site("narrow")
    jobs = [narrow.submit(**ENDLESS) for _ in range(2)]
    eventually(lambda: narrow.now(jobs[0])["progress"]["fraction"])
    site("old").run(**COIN)
    eventually(lambda: narrow.read("/v1/usage")["core_seconds"] > 1)
    assert narrow.read("/v1/usage")["running"] <= 1 and figures(narrow)["slots_in_use",] <= 1
    site.file.write_text(FILE.replace("max_slots = 1", "max_slots = 2"))
    eventually(lambda: narrow.read("/v1/usage")["running"] == 2)
    for job in jobs:
        narrow.cancel(job)


def test_an_account_keeps_within_its_storage_and_deleting_makes_room(site):
    small = site("small")
    fit = small.run(**COIN, options=SHORT)
    assert "max_storage" in small.failure(**COIN, options={"iter_sampling": 5000})["detail"]
    assert small.refusal({"model": "bernoulli", "data": {"n": 60_000, "x": [1] * 60_000}})["code"] == "storage_full"
    assert small.draws(fit) and 0 < small.read("/v1/usage")["storage"] < 100_000
    for job in small.read("/v1/jobs")["jobs"]:
        small.delete(job["links"]["self"])
    assert small.read("/v1/usage")["storage"] == 0


def test_a_fit_that_is_held_for_predictions_stays_its_accounts_until_deleted(site):
    own, other = site("narrow"), site("admin")
    job = own.run(formula="y ~ x", table={"x": [1, 2, 3, 4], "y": [2, 3, 7, 8]}, options=SHORT)

    def status(api):
        return api.send_json(f"{job['links']['self']}/predictions", {"table": {"x": [5]}}).status_code

    assert (status(own), status(other)) == (200, 404)
    own.delete(job["links"]["self"])
    assert status(own) == 404
