"""The client for asyncio, against the blocking one."""

import asyncio
import inspect
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

from harness import COIN, eventually
from stanserve import AsyncBatch, AsyncClient, AsyncFit, Batch, Client, Fit, JobCanceled, JobFailed

TABLE = pd.DataFrame({"x": range(12), "y": [1, 3, 2, 5, 4, 7, 9, 8, 8, 12, 10, 13], "g": ["a", "b"] * 6})


def offered(thing):
    return {name for name in dir(thing) if not name.startswith("_")} - {"blocking"}


def test_both_offer_the_same_names_and_arguments(service):
    with Client(service.url) as client:
        fit, batch = client.submit(**COIN), client.submit_batch("bernoulli", [COIN["data"]])
    for plain, kind, twin in ((client, Client, AsyncClient), (fit, Fit, AsyncFit), (batch, Batch, AsyncBatch)):
        assert offered(plain) == offered(twin)
        for name, method in inspect.getmembers(kind, inspect.isfunction):
            if not name.startswith("_"):
                assert inspect.iscoroutinefunction(getattr(twin, name)), name
                assert inspect.signature(getattr(twin, name)) == inspect.signature(method), name


async def got(value):
    """The result of a method or a property of either client."""
    value = value() if inspect.ismethod(value) else value
    return await value if inspect.isawaitable(value) else value


async def analysis(client, label):
    fit = await got(client.sample("y ~ x", TABLE, seed=1, labels={"by": label}))
    longer = await got(fit.extend(500, seed=1))
    warm = await got(client.sample("y ~ x", TABLE, seed=2, warm_start=fit))
    batch = await got(client.submit_batch("normal", TABLE, by="g", seed=1))
    return {
        "models": [model.name for model in await got(client.models())],
        "usage": list(await got(client.usage())),
        "priors": fit.priors,
        "status": await got(fit.status),
        "r_hat": (await got(fit.diagnostics)).max_r_hat,
        "step_size": (await got(fit.step_size)).tolist(),
        "longer": (await got(longer.summary())).to_csv(),
        "warm": (await got(warm.draws_pd("x"))).to_csv(),
        "predicted": (await got(fit.predict(TABLE[:2], seed=1))).to_csv(),
        "elpd": (await got(fit.evaluate(seed=1))).elpd_loo,
        "jobs on the fit": [each.job.method for each in await got(client.jobs(fit=fit.id))],
        "jobs of the call": len(list(await got(client.jobs(label=f"by={label}")))),
        "batch": (await got(batch.summary())).drop(columns="job").to_csv(),
        "items": [await got(each.status) for each in await got(batch.fits())],
    }


@pytest.mark.filterwarnings("ignore::stanserve.StanWarning")
def test_both_give_the_same_results_and_start_each_job_once(service):
    async def compare():
        with Client(service.url) as plain:
            async with AsyncClient(service.url) as twin:
                assert await analysis(twin, "twin") == await analysis(plain, "plain")

    asyncio.run(compare())


def test_waiting_holds_no_thread_and_ends_as_the_job_does(service):
    async def work():
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
        async with AsyncClient(service.url) as client:
            endless = await client.submit(**COIN, iter_warmup=10**9)
            waits = [asyncio.create_task(endless.summary()) for _ in range(3)]
            assert not await endless.refresh(0.05)
            await endless.cancel()
            assert [type(each) for each in await asyncio.gather(*waits, return_exceptions=True)] == [JobCanceled] * 3
            failing = await client.submit(**COIN, timeout=1e-6, seed=1)
            with pytest.raises(JobFailed):
                await failing.wait()
            assert await (await failing.retry(60)).wait() is failing

    asyncio.run(work())


def test_many_fits_run_at_once_and_canceling_a_task_cancels_its_job(service, api):
    async def work():
        async with AsyncClient(service.url) as client:
            fits = await asyncio.gather(
                *(client.sample("bernoulli", {"n": 1, "x": [k % 2]}, seed=k) for k in range(60))
            )
            means = [(await fit.stan_variable("theta")).mean() for fit in fits[:2]]
            loss = (await fits[1].evaluate({"x": [0]})).test_loss
            table = await (await client.submit_batch("bernoulli", [COIN["data"]] * 2, seed=1)).summary()
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(client.sample(**COIN, iter_warmup=10**9, labels={"task": "canceled"}), 0.5)
            return means, loss, len(table)

    assert asyncio.run(work()) == (pytest.approx([1 / 3, 2 / 3], abs=0.03), pytest.approx(np.log(3), abs=0.1), 4)
    eventually(lambda: api.read("/v1/jobs", label="task=canceled", status="canceled")["jobs"])
