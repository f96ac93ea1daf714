"""The manifests of deploy/: against Kubernetes's schemas, and their commands and probes as plain processes."""

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import kubernetes_validate
import pytest
import yaml

from harness import ENDLESS, SHORT, Api, Redis, Service, environment, eventually, figures, program
from stanserve_core.settings import Settings

DEPLOY = Path(__file__).parents[1] / "deploy"
FILES = yaml.safe_load((DEPLOY / "kustomization.yaml").read_text())["resources"]
OBJECTS = {
    (each["kind"], each["metadata"]["name"]): each
    for name in FILES
    for each in yaml.safe_load_all((DEPLOY / name).read_text())
}
PODS = {role: OBJECTS["Deployment", f"stanserve-{role}"]["spec"]["template"] for role in ("api", "worker")}
API, WORKER = (pod["spec"]["containers"][0] for pod in PODS.values())
SHARED = {
    name.removeprefix("STANSERVE_").lower(): value
    for name, value in OBJECTS["ConfigMap", "stanserve"]["data"].items()
    if name.startswith("STANSERVE_")
}
(TRIGGER,) = OBJECTS["ScaledObject", "stanserve-worker"]["spec"]["triggers"]
SERVICE_LINK = "tcp://127.0.0.1:8000"
# The containers' security context, as far as a plain process can have it. Only root has capabilities to drop.
RESTRICTED = ["setpriv", "--no-new-privs", *["--bounding-set=-all", "--inh-caps=-all"] * (os.getuid() == 0)]


@pytest.mark.parametrize("version", ["1.33", "1.37"])
def test_the_manifests_fit_the_schemas_of_kubernetes(version):
    assert {path.name for path in DEPLOY.glob("*.yaml")} == {*FILES, "kustomization.yaml"}
    for each in OBJECTS.values():
        if not each["apiVersion"].startswith("keda.sh/"):
            assert kubernetes_validate.validate(each, version, strict=True) == version
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(OBJECTS["Service", "stanserve"] | {"spec": {"port": 1}}, version, strict=True)


def test_the_manifests_agree_with_each_other_and_with_the_settings():
    service, url = OBJECTS["Service", "stanserve"]["spec"], urlsplit(TRIGGER["metadata"]["url"])
    assert service["selector"] == PODS["api"]["metadata"]["labels"] != PODS["worker"]["metadata"]["labels"]
    assert url.port == service["ports"][0]["port"]
    settings = Settings(**SHARED, port=SERVICE_LINK)
    assert API["ports"][0]["containerPort"] == settings.port
    assert PODS["worker"]["spec"]["terminationGracePeriodSeconds"] >= settings.grace.total_seconds() + 10
    (secret,) = OBJECTS["TriggerAuthentication", TRIGGER["authenticationRef"]["name"]]["spec"]["secretTargetRef"]
    assert API["env"][1]["valueFrom"]["secretKeyRef"].items() < secret.items()


def test_the_commands_and_probes_work_from_no_workers_and_through_an_outage(tmp_path, stan, executables):
    def is_passed(probe):
        if "httpGet" in probe:
            return kubelet.get(probe["httpGet"]["path"]).is_success
        variables = environment(**back.settings | {"port": unused.getsockname()[1]}) | {
            "PATH": f"{sys.prefix}/bin:{os.environ['PATH']}"
        }
        return subprocess.run([*RESTRICTED, *probe["exec"]["command"]], env=variables).returncode == 0

    def demand():
        return scaler.read(urlsplit(TRIGGER["metadata"]["url"]).path)[TRIGGER["metadata"]["valueLocation"]]

    (accounts := tmp_path / "accounts.toml").write_text('[team]\nkeys = ["team"]')
    redis = Redis(tmp_path, stan.confinement.toolchain.redis_server)
    shared = SHARED | {"redis_url": redis.url, "store_url": tmp_path / "store", "grace": 0}
    front = Service(tmp_path / "api", *API["args"], RESTRICTED, accounts=accounts, api_keys="scaler", **shared)
    back = Service(tmp_path / "worker", *WORKER["args"], RESTRICTED, **shared)
    back.settings["port"] = SERVICE_LINK
    with redis, front, Api(front.url) as kubelet, Api(front.url, "team") as team, socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))  # In a worker's pod, no API answers.
        scaler = front.api
        assert all(is_passed(API[f"{kind}Probe"]) for kind in ("startup", "liveness", "readiness"))
        assert demand() == 0 and not is_passed(WORKER["startupProbe"])
        job = team.submit(program=program("moody"), data={"mood": 0}, options=SHORT)
        assert demand() == 1
        with back:
            assert team.wait(job)["status"] == "succeeded" and demand() == 0
            assert is_passed(WORKER["startupProbe"]) and figures(scaler)["workers_unconfined",] == 0
            job = team.submit(**ENDLESS)
            eventually(lambda: team.now(job)["progress"]["fraction"])
            assert demand() == 1

            redis.kill()
            assert is_passed(API["livenessProbe"]) and is_passed(WORKER["livenessProbe"])
            assert not is_passed(API["readinessProbe"]) and figures(scaler)["redis_up",] == 0
            redis.start()
            eventually(lambda: is_passed(API["readinessProbe"]) and figures(scaler)["redis_up",] == 1)

            back.stop(signal.SIGTERM)
            assert (back.process.returncode, team.now(job)["status"], demand()) == (0, "queued", 1)
            assert not is_passed(WORKER["livenessProbe"])
