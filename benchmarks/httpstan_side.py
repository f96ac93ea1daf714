"""httpstan as a side: a server under a Python of its own, used as PyStan uses it. It gives draws, and no summary."""

import functools
import os
import subprocess
import time
from contextlib import contextmanager

import httpx
import numpy as np
import orjson
import psutil
from cmdstanpy.utils.stancsv import parse_header

from environments import python_with
from harness import eventually, free_port, listens
from sides import CHAINS, Fit, summarised

VERSION = "4.17.0"
_POLL_SECONDS = 0.005


@contextmanager
def httpstan(folder):
    port = free_port()
    command = [python_with("httpstan", f"httpstan=={VERSION}"), "-m", "httpstan", "--port", str(port)]
    # It compiles with the host's g++. With cmdstanpy's settings, it would link the wrong TBB.
    environment = {"PATH": os.defpath, "XDG_CACHE_HOME": str(folder)}
    with (
        psutil.Popen(command, env=environment, stdout=subprocess.DEVNULL) as server,
        httpx.Client(base_url=f"http://127.0.0.1:{port}/v1", timeout=600, trust_env=False) as client,
    ):
        try:
            eventually(lambda: listens(port))
            yield _Httpstan(client)
        finally:
            for process in (*server.children(recursive=True), server):
                process.kill()


class _Httpstan:
    name = "httpstan"

    def __init__(self, client):
        self._client = client
        self._model = functools.cache(lambda program: self._post("/models", program_code=program)["name"])

    def _post(self, path, **body):
        return self._client.post(path, json=body).raise_for_status().json()

    def fit(self, work, seed):
        path = f"/{self._model(work.program)}/fits"
        common = {"function": "stan::services::sample::hmc_nuts_diag_e_adapt", "data": work.data, "random_seed": seed}
        operations = [self._post(path, **common, chain=chain + 1) for chain in range(CHAINS)]
        chains = list(map(self._draws, operations))

        def posterior():
            values = [[list(draw.values()) for draw in chain] for chain in chains]
            return summarised(parse_header(",".join(chains[0][0])), np.transpose(values, (2, 0, 1)))

        return Fit(posterior)

    def _draws(self, operation):
        while not (operation := self._client.get(f"/{operation['name']}").json())["done"]:
            time.sleep(_POLL_SECONDS)
        messages = map(orjson.loads, self._client.get(f"/{operation['result']['name']}").content.splitlines())
        return [m["values"] for m in messages if m["topic"] == "sample" and isinstance(m["values"], dict)]
