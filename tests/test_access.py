"""Keys, and the guards that stand in for them on loopback."""

import pytest

from harness import COIN, Api, Service, program, stanserve

KEYS = ("first-s3cret", "second-s3cret")


@pytest.fixture(scope="module")
def keyed(tmp_path_factory, stan):
    with Service(tmp_path_factory.mktemp("keyed"), api_keys=", ".join(KEYS)) as service:
        yield service


@pytest.mark.parametrize("header", [None, "Bearer", "Bearer first", f"Basic {KEYS[0]}", f"Bearer {KEYS[0]}x"])
def test_only_health_is_open_without_a_valid_key(keyed, header):
    with Api(keyed.url) as stranger:
        stranger.headers.update({"Authorization": header} if header else {})
        for path in ("/v1/jobs", "/v1/models", "/v1/workers", "/metrics", "/v1/jobs/x/summary"):
            reply = stranger.get(path)
            assert (reply.json()["code"], reply.headers["www-authenticate"]) == ("unauthorized", "Bearer")
        assert stranger.refusal(COIN)["status"] == 401
        assert stranger.get("/healthz").status_code == stranger.get("/readyz").status_code == 200


def test_a_key_sees_only_its_own_work(keyed):
    mine = keyed.api
    job = mine.run(program=program("moody"), data={"mood": 0}, labels={"client": "a-private-label"})
    batch = mine.wait(mine.create("batches", COIN | {"items": [{}]}))
    shared_key = mine.send_json("/v1/jobs", COIN, Idempotency_Key="same").json()
    model = f"/v1/models/{job['model_id']}"
    with Api(keyed.url, KEYS[1]) as other:
        for name, link in [*job["links"].items(), *batch["links"].items(), ("model", model)]:
            if name != "jobs":
                assert other.request("POST" if name in ("cancel", "retry") else "GET", link).status_code == 404
        for link in (job["links"]["self"], batch["links"]["self"], model):
            assert other.delete(link).status_code == 404
            assert mine.get(link).status_code == 200
        for query in ({}, {"batch": batch["id"]}, {"label": "client=a-private-label"}, {"status": "succeeded"}):
            assert other.read("/v1/jobs", **query)["jobs"] == []
        assert other.read("/v1/batches")["batches"] == []
        assert len(other.read("/v1/models")["models"]) == 6
        assert other.refusal({"method": "generate", "fit": job["id"]})["code"] == "not_found"
        assert other.refusal(COIN | {"options": {"warm_start": shared_key["id"]}})["code"] == "not_found"
        assert other.get(f"/v1/compare?jobs={job['id']},{shared_key['id']}").status_code == 404
        assert other.refusal({"model": job["model_id"]})["code"] == "not_found"
        assert other.send_json("/v1/jobs", COIN, Idempotency_Key="same").json()["id"] != shared_key["id"]

        other.run(program=program("moody"), data={"mood": 0})
        assert other.delete(model).status_code == 204
        assert mine.read(model)["status"] == "ready"
    assert job["id"] in keyed.log()
    assert "s3cret" not in keyed.log() and "a-private-label" not in keyed.log()
    assert not any(b"s3cret" in path.read_bytes() for path in keyed.data.rglob("*") if path.is_file())


@pytest.mark.parametrize("role", ["serve", "api"])
def test_it_will_not_listen_beyond_loopback_without_keys(tmp_path, role):
    done = stanserve(role, "--host", "0.0.0.0", data_dir=tmp_path, redis_url=f"unix://{tmp_path}/none")
    assert done.returncode == 1
    assert "STANSERVE_API_KEYS" in done.stderr


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "rebound.example:8000"}, 403),
        ({"Host": "localhost.example"}, 403),
        ({"Origin": "http://other.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "image"}, 403),
        ({"Content-Type": "text/plain"}, 415),
        ({"Content-Type": "application/x-www-form-urlencoded"}, 415),
        (
            {"Host": "localhost:1", "Origin": "http://localhost:1", "Content-Type": "application/json; charset=utf-8"},
            201,
        ),
    ],
)
def test_without_keys_another_sites_page_cannot_drive_it(api, headers, status):
    reply = api.send_json("/v1/jobs", COIN, Prefer="wait=10", **headers)
    assert reply.status_code == status
    assert "access-control-allow-origin" not in reply.headers


def test_the_private_redis_and_the_data_are_the_owners_alone(service):
    (redis,) = service.processes("redis")
    assert redis.net_connections("inet") == []
    for path in (service.data, service.data / "redis/redis.sock"):
        assert path.stat().st_mode & 0o077 == 0
