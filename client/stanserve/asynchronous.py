"""The client for asyncio. The blocking classes say what each method does; these only make it awaitable."""

import asyncio
import functools
from collections.abc import Callable, Coroutine, Iterator
from typing import Any, Concatenate, Generic, ParamSpec, Protocol, Self, TypeVar, cast, overload

from stanserve import suspension
from stanserve.batch import Batch
from stanserve.client import Client
from stanserve.fit import Fit

P = ParamSpec("P")
R = TypeVar("R")
B = TypeVar("B")
R_co = TypeVar("R_co", covariant=True)
_Awaited = Callable[Concatenate[Any, P], Coroutine[Any, Any, R]]


class _Method(Protocol[P, R_co]):
    """Concatenate would not match a method that takes any keyword, since that could be `self`."""

    def __call__(_, self: Any, *arguments: P.args, **named: P.kwargs) -> R_co: ...


@overload
def _awaited(method: _Method[P, Fit]) -> "_Awaited[P, AsyncFit]": ...
@overload
def _awaited(method: _Method[P, Batch]) -> "_Awaited[P, AsyncBatch]": ...
@overload
def _awaited(method: _Method[P, Iterator[Fit] | list[Fit]]) -> "_Awaited[P, list[AsyncFit]]": ...
@overload
def _awaited(method: _Method[P, Iterator[R]]) -> _Awaited[P, list[R]]: ...
@overload
def _awaited(method: _Method[P, R]) -> _Awaited[P, R]: ...
def _awaited(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    async def awaitable(self: _Twin[Any], /, *arguments: Any, **named: Any) -> Any:
        call = suspension.AwaitedCall()

        def run() -> Any:
            suspension.current.set(call)  # In the thread's own copy of the context.
            result = method(self.blocking, *map(_blocking, arguments), **{k: _blocking(v) for k, v in named.items()})
            return self if result is self.blocking else _asynchronous(result)

        try:
            while True:
                try:
                    return await asyncio.to_thread(run)
                except suspension.Suspended as suspended:
                    call.replies[suspended.path] = await suspended.poll()
        except asyncio.CancelledError:
            await asyncio.shield(asyncio.to_thread(call.abandon))
            raise

    return awaitable


def _blocking(argument: Any) -> Any:
    return argument.blocking if isinstance(argument, _Twin) else argument


def _asynchronous(result: Any) -> Any:
    if isinstance(result, Iterator | list):
        return list(map(_asynchronous, result))
    return AsyncFit(result) if isinstance(result, Fit) else AsyncBatch(result) if isinstance(result, Batch) else result


def _plain(_: type[B], read: Callable[[B], R]) -> R:
    """Return a property for an attribute that makes no request. The class only gives the lambda its type."""
    return cast(R, property(lambda twin: read(twin.blocking)))


def _fetched(read: Callable[[Fit], R]) -> _Awaited[[], R]:
    """Return a method for a property that makes a request."""
    return _awaited(lambda self: read(self))


class _Twin(Generic[B]):
    def __init__(self, blocking: B) -> None:
        self.blocking = blocking

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.blocking!r})"


class AsyncFit(_Twin[Fit]):
    """A Fit whose methods are awaited. Properties that would make a request, such as `report`, are methods here."""

    id = _plain(Fit, lambda fit: fit.id)
    job = _plain(Fit, lambda fit: fit.job)
    columns = _plain(Fit, lambda fit: fit.columns)
    model = _plain(Fit, lambda fit: fit.model)
    is_final = _plain(Fit, lambda fit: fit.is_final)
    priors = _plain(Fit, lambda fit: fit.priors)

    status = _fetched(lambda fit: fit.status)
    report = _fetched(lambda fit: fit.report)
    diagnostics = _fetched(lambda fit: fit.diagnostics)
    column_names = _fetched(lambda fit: fit.column_names)
    metric_type = _fetched(lambda fit: fit.metric_type)
    step_size = _fetched(lambda fit: fit.step_size)
    inv_metric = _fetched(lambda fit: fit.inv_metric)

    refresh = _awaited(Fit.refresh)
    wait = _awaited(Fit.wait)
    follow = _awaited(Fit.follow)
    cancel = _awaited(Fit.cancel)
    retry = _awaited(Fit.retry)
    delete = _awaited(Fit.delete)
    logs = _awaited(Fit.logs)
    extend = _awaited(Fit.extend)
    generate = _awaited(Fit.generate)
    predict = _awaited(Fit.predict)
    effects = _awaited(Fit.effects)
    evaluate = _awaited(Fit.evaluate)
    summary = _awaited(Fit.summary)
    summary_document = _awaited(Fit.summary_document)
    summary_text = _awaited(Fit.summary_text)
    diagnose = _awaited(Fit.diagnose)
    stan_variable = _awaited(Fit.stan_variable)
    stan_variables = _awaited(Fit.stan_variables)
    method_variables = _awaited(Fit.method_variables)
    draws = _awaited(Fit.draws)
    draws_pd = _awaited(Fit.draws_pd)
    draws_xr = _awaited(Fit.draws_xr)
    to_arviz = _awaited(Fit.to_arviz)
    to_cmdstanpy = _awaited(Fit.to_cmdstanpy)
    save_draws = _awaited(Fit.save_draws)
    save_plot = _awaited(Fit.save_plot)
    save_report = _awaited(Fit.save_report)
    checks = _awaited(Fit.checks)
    code = _awaited(Fit.code)
    save_program = _awaited(Fit.save_program)
    save_data = _awaited(Fit.save_data)
    save_csvfiles = _awaited(Fit.save_csvfiles)
    save_output_files = _awaited(Fit.save_output_files)


class AsyncBatch(_Twin[Batch]):
    id = _plain(Batch, lambda batch: batch.id)
    record = _plain(Batch, lambda batch: batch.record)
    is_final = _plain(Batch, lambda batch: batch.is_final)

    refresh = _awaited(Batch.refresh)
    wait = _awaited(Batch.wait)
    cancel = _awaited(Batch.cancel)
    retry = _awaited(Batch.retry)
    delete = _awaited(Batch.delete)
    fits = _awaited(Batch.fits)
    summary = _awaited(Batch.summary)
    save_summary = _awaited(Batch.save_summary)
    submit = _awaited(Batch.submit)
    predict = _awaited(Batch.predict)
    predictions = _awaited(Batch.predictions)
    save_predictions = _awaited(Batch.save_predictions)
    effects = _awaited(Batch.effects)
    evaluate = _awaited(Batch.evaluate)


class AsyncClient(_Twin[Client]):
    """It has the arguments and methods of Client. Canceling a task cancels the job that its call has started."""

    def __init__(self, url: str | None = None, api_key: str | None = None, *, patience: float = 120) -> None:
        super().__init__(Client(url, api_key, patience=patience))

    async def close(self) -> None:
        self.blocking.close()
        await self.blocking.transport.async_http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    transport = _plain(Client, lambda client: client.transport)

    model = _awaited(Client.model)
    models = _awaited(Client.models)
    families = _awaited(Client.families)
    priors = _awaited(Client.priors)
    sample = _awaited(Client.sample)
    submit_batch = _awaited(Client.submit_batch)
    fit = _awaited(Client.fit)
    batch = _awaited(Client.batch)
    jobs = _awaited(Client.jobs)
    delete = _awaited(Client.delete)
    usage = _awaited(Client.usage)
    upload = _awaited(Client.upload)
    dataset = _awaited(Client.dataset)
    datasets = _awaited(Client.datasets)
    delete_dataset = _awaited(Client.delete_dataset)
    # These take an AsyncFit in place of a Fit, which their own types cannot say.
    run: Callable[..., Coroutine[Any, Any, AsyncFit]] = _awaited(Client.run)
    submit: Callable[..., Coroutine[Any, Any, AsyncFit]] = _awaited(Client.submit)
    compare: Callable[..., Coroutine[Any, Any, Any]] = _awaited(Client.compare)
