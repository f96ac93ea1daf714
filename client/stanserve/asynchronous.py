"""The client for asyncio. Waiting for a job holds no thread; every other call is the ordinary client's, in a thread."""

import asyncio
import functools
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from stanserve.batch import Batch
from stanserve.client import Client
from stanserve.errors import Error
from stanserve.fit import Fit
from stanserve.programs import ModelSource
from stanserve.shared import jobs as records
from stanserve.shared.summary import Evaluation, Summary
from stanserve.sources import DataSource

P = ParamSpec("P")
R = TypeVar("R")
_POLL_SECONDS = 30


def _in_thread(
    method: Callable[Concatenate[Any, P], R], *, waits: bool = True
) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, R]]:
    """Return the awaitable form of a method of the object that an asynchronous one has as `blocking`."""

    @functools.wraps(method)
    async def awaitable(self: Any, /, *arguments: P.args, **named: P.kwargs) -> R:
        if waits:
            await self.wait()
        return await asyncio.to_thread(method, self.blocking, *arguments, **named)

    return awaitable


class AsyncFit:
    """A Fit whose methods are awaited. Properties that would make a request, such as `report`, are methods here."""

    def __init__(self, client: "AsyncClient", blocking: Fit) -> None:
        self.blocking = blocking
        self._client = client

    @property
    def id(self) -> str:
        return self.blocking.id

    @property
    def job(self) -> records.Job:
        return self.blocking.job

    async def refresh(self, wait: float = 0) -> bool:
        """Return whether the job has ended, after waiting for at most some seconds."""
        if not self.blocking.is_final:
            reply = await self._client.blocking.transport.poll(self.job.links["self"], wait)
            self.blocking.job = records.Job.model_validate(reply)
        return self.job.status in records.ENDED

    async def wait(self) -> Self:
        while not await self.refresh(_POLL_SECONDS):
            pass
        self.blocking.report_ending()
        return self

    async def follow(self) -> Self:
        """Wait, and cancel the job if this task is canceled."""
        try:
            return await self.wait()
        except asyncio.CancelledError:
            with suppress(Error):
                await asyncio.shield(self.cancel())
            raise

    async def report(self) -> Summary:
        await self.wait()
        return await asyncio.to_thread(lambda: self.blocking.report)

    async def extend(self, iter_sampling: int | None = None, **arguments: Any) -> "AsyncFit":
        await self.wait()
        return await self._client.run(self.blocking.model, extend=self.id, iter_sampling=iter_sampling, **arguments)

    async def generate(self, data: DataSource = None, **arguments: Any) -> "AsyncFit":
        return await self._client.run(await self.wait(), data, method="generate", **arguments)

    async def evaluate(self, data: DataSource = None, **arguments: Any) -> Evaluation:
        evaluated = await self._client.run(await self.wait(), data, method="evaluate", **arguments)
        evaluation = (await evaluated.report()).evaluation
        assert evaluation is not None
        return evaluation

    async def retry(self, timeout: float | None = None) -> Self:
        await asyncio.to_thread(self.blocking.retry, timeout)
        return self

    cancel = _in_thread(Fit.cancel, waits=False)
    delete = _in_thread(Fit.delete, waits=False)
    logs = _in_thread(Fit.logs, waits=False)
    summary = _in_thread(Fit.summary)
    summary_text = _in_thread(Fit.summary_text)
    diagnose = _in_thread(Fit.diagnose)
    stan_variable = _in_thread(Fit.stan_variable)
    stan_variables = _in_thread(Fit.stan_variables)
    method_variables = _in_thread(Fit.method_variables)
    draws = _in_thread(Fit.draws)
    draws_pd = _in_thread(Fit.draws_pd)
    draws_xr = _in_thread(Fit.draws_xr)
    to_arviz = _in_thread(Fit.to_arviz)
    to_cmdstanpy = _in_thread(Fit.to_cmdstanpy)
    save_draws = _in_thread(Fit.save_draws)
    save_csvfiles = _in_thread(Fit.save_csvfiles)
    save_plot = _in_thread(Fit.save_plot)


class AsyncBatch:
    def __init__(self, client: "AsyncClient", blocking: Batch) -> None:
        self.blocking = blocking
        self._client = client

    @property
    def id(self) -> str:
        return self.blocking.id

    @property
    def record(self) -> records.Batch:
        return self.blocking.record

    async def refresh(self, wait: float = 0) -> bool:
        reply = await self._client.blocking.transport.poll(self.record.links["self"], wait)
        self.blocking.record = records.Batch.model_validate(reply)
        return self.record.status in records.ENDED

    async def wait(self) -> Self:
        while not await self.refresh(_POLL_SECONDS):
            pass
        return self

    async def fits(self, status: records.Status | None = None) -> list[AsyncFit]:
        return [AsyncFit(self._client, fit) for fit in await asyncio.to_thread(self.blocking.fits, status)]

    async def retry(self, timeout: float | None = None) -> Self:
        await asyncio.to_thread(self.blocking.retry, timeout)
        return self

    cancel = _in_thread(Batch.cancel, waits=False)
    delete = _in_thread(Batch.delete, waits=False)
    summary = _in_thread(Batch.summary)
    save_summary = _in_thread(Batch.save_summary)


class AsyncClient:
    """It has the arguments and methods of Client. Canceling a task that is in `sample` or `run` cancels its job."""

    def __init__(self, url: str | None = None, api_key: str | None = None, *, patience: float = 120) -> None:
        self.blocking = Client(url, api_key, patience=patience)

    async def close(self) -> None:
        self.blocking.close()
        await self.blocking.transport.async_http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def sample(self, model: ModelSource, data: DataSource = None, **arguments: Any) -> AsyncFit:
        return await self.run(model, data, method="sample", **arguments)

    async def run(self, model: ModelSource | AsyncFit, data: DataSource = None, **arguments: Any) -> AsyncFit:
        return await (await self.submit(model, data, **arguments)).follow()

    async def submit(self, model: ModelSource | AsyncFit, data: DataSource = None, **arguments: Any) -> AsyncFit:
        plain: dict[str, Any] = {
            name: (await v.wait()).blocking if isinstance(v, AsyncFit) else v for name, v in arguments.items()
        }
        subject = model.blocking if isinstance(model, AsyncFit) else model
        submitting = asyncio.ensure_future(asyncio.to_thread(self.blocking.submit, subject, data, **plain))
        try:
            return AsyncFit(self, await asyncio.shield(submitting))
        except asyncio.CancelledError:  # The thread goes on, and nobody would know of its job.
            with suppress(Error):
                await asyncio.to_thread((await submitting).cancel)
            raise

    async def submit_batch(self, model: ModelSource, items: Any, **arguments: Any) -> AsyncBatch:
        return AsyncBatch(self, await asyncio.to_thread(self.blocking.submit_batch, model, items, **arguments))

    async def fit(self, id: str) -> AsyncFit:
        return AsyncFit(self, await asyncio.to_thread(self.blocking.fit, id))

    async def batch(self, id: str) -> AsyncBatch:
        return AsyncBatch(self, await asyncio.to_thread(self.blocking.batch, id))

    async def jobs(self, **filters: Any) -> list[AsyncFit]:
        return [AsyncFit(self, fit) for fit in await asyncio.to_thread(list, self.blocking.jobs(**filters))]

    async def compare(self, *fits: AsyncFit) -> Any:
        return await asyncio.to_thread(self.blocking.compare, *(fit.blocking for fit in fits))

    model = _in_thread(Client.model, waits=False)
