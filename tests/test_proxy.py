"""The service under a path prefix, behind a real nginx that is configured as the manual says."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import httpx
import pytest

import stanserve
from harness import COIN, Service, eventually, free_port, listens

NGINX = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin")
pytestmark = pytest.mark.skipif(not NGINX, reason="nginx is not installed")


@pytest.fixture(scope="module")
def prefixed(tmp_path_factory, executables):
    with Service(tmp_path_factory.mktemp("prefixed"), root_path="/stan/", api_keys="key") as service:
        yield service


@pytest.fixture(params=["strips the prefix", "passes it on"])
def proxy(request, prefixed, tmp_path):
    (location,) = re.findall(
        r"```nginx\n(.*?)```", (Path(__file__).parents[1] / "docs/deployment.md").read_text(), re.S
    )
    location = location.replace("http://127.0.0.1:8000/", prefixed.url + ("/" if "strips" in request.param else ""))
    port, kinds = free_port(), ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    folders = "".join(f"{kind}_temp_path {tmp_path};" for kind in kinds)
    (tmp_path / "nginx.conf").write_text(
        f"daemon off; master_process off; pid {tmp_path}/pid; events {{}}\n"
        f"http {{ access_log off; {folders} server {{ listen 127.0.0.1:{port};\n{location} }} }}"
    )
    with subprocess.Popen([NGINX, "-e", "stderr", "-c", tmp_path / "nginx.conf"]) as process:
        try:
            eventually(lambda: listens(port))
            yield f"http://127.0.0.1:{port}"
        finally:
            process.terminate()


def test_links_redirects_pages_and_the_client_keep_the_prefix(proxy):
    with httpx.Client(base_url=proxy, trust_env=False, follow_redirects=True, timeout=60) as web:
        assert [web.get(f"/stan/{path}").status_code for path in ("v1/jobs", "metrics", "readyz")] == [401, 401, 200]
        for page in map(web.get, ("/stan/", "/stan/docs")):
            assets = re.findall(r"""(?:src=|href=|url: )["']([^"':#]+)["']""", page.text)
            assert assets, page.text
            for asset in assets:
                assert web.get(page.url.join(asset)).is_success, asset
        assert web.get("/stan/openapi.json").json()["servers"] == [{"url": "/stan"}]
        web.headers.update({"Authorization": "Bearer key", "Prefer": "wait=60"})
        assert "Converged: yes" in web.post("/stan/v1/jobs?summary=text", json=COIN).text
        made = web.post("/stan/v1/jobs", json=COIN)
        assert web.get(made.headers["location"]).json() == made.json() == web.get("/stan/v1/jobs").json()["jobs"][0]
        assert made.json()["links"]["draws"] in web.get(made.json()["links"]["events"]).text
        assert len(made.headers["x-request-id"]) == 32
    with stanserve.Client(f"{proxy}/stan", "key") as client:
        assert client.sample(COIN["model"], COIN["data"]).stan_variable("theta").shape == (4000,)
