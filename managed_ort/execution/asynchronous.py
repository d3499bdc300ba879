"""Running from asyncio.

The runtime's own RunAsync needs two intra-op threads, so runs go to threads of ours instead.
"""

import asyncio
import collections
import contextlib
import weakref

from managed_ort._untyped import UserData
from managed_ort.errors import RunCancelledError, let_go
from managed_ort.execution import guard, naming, workers
from managed_ort.execution.engine import Engine, Job
from managed_ort.execution.limits import Limits, error_for
from managed_ort.options.run import CancellationToken
from managed_ort.values.results import RunResults


class _Doorbell:
    """Wakes a loop once for all the jobs that finish before it looks: each ring is a syscall."""

    def __init__(self) -> None:
        self._finished: collections.deque[asyncio.Future[None]] = collections.deque()
        self._rung = False

    def ring(self, done: asyncio.Future[None]) -> None:
        self._finished.append(done)
        if not self._rung:
            self._rung = True
            try:
                done.get_loop().call_soon_threadsafe(self._answer)
            except RuntimeError:  # the loop has closed
                self._finished.clear()
                self._rung = False

    def _answer(self) -> None:
        self._rung = False
        while self._finished:
            if not (done := self._finished.popleft()).done():
                done.set_result(None)


_doorbells = weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, _Doorbell]()


class _Task:
    """A job for a worker thread, which can be withdrawn before it starts or stopped after."""

    def __init__(self, engine: Engine, job: Job, limits: Limits) -> None:
        self._token = CancellationToken()
        limits = Limits(limits.options, limits.deadline, (*limits.tokens, self._token))
        self._unclaimed = [(engine, job, limits)]  # whoever pops this decides whether it runs
        self._outcome: list[UserData] = []  # results, or an exception
        loop = asyncio.get_running_loop()
        self._doorbell = _doorbells.get(loop) or _doorbells.setdefault(loop, _Doorbell())
        self._done: asyncio.Future[None] = loop.create_future()

    def work(self) -> None:
        try:
            engine, job, limits = self._unclaimed.pop()
        except IndexError:
            return
        outcome: list[RunResults | BaseException]
        try:
            outcome = [engine.execute(job, limits)]
        except BaseException as error:
            let_go(error)
            outcome = [error]
        del engine, job  # before the task can go on to close their owners
        self._outcome = outcome
        self._doorbell.ring(self._done)

    def stop(self, reason: type[BaseException]) -> None:
        """Withdraw the job if it is still queued. Once it runs, the guard watches its limits."""
        with contextlib.suppress(IndexError):
            self._unclaimed.pop()
            self._outcome = [error_for(reason)]
            self._doorbell.ring(self._done)

    async def result(self) -> RunResults:
        try:
            await self._done
        except asyncio.CancelledError:
            self._token.cancel()
            self.stop(RunCancelledError)
            while not self._outcome:  # the engine still has the inputs and any `out` buffers
                with contextlib.suppress(asyncio.CancelledError):
                    await asyncio.sleep(0.001)
            self._outcome.clear()
            raise
        if isinstance(self._outcome[0], BaseException):
            raise self._outcome.pop()
        return self._outcome.pop()  # type: ignore[no-any-return]


async def run(
    engine: Engine,
    inputs: UserData,
    output_names: UserData,
    out: UserData,
    options: object,
    timeout: object,
) -> RunResults:
    names = naming.names_of(output_names)
    feed, limits = naming.feed_of(inputs), engine.limits(options, timeout)
    # A run of microseconds holds up the loop for less time than handing it to a thread would.
    plan = engine.recent_for(names) if out is None else None
    if plan and plan.quick and (results := plan.run(feed, limits)) is not None:
        await asyncio.sleep(0)
        return results
    limits = limits or Limits()
    task = _Task(engine, engine.accept(feed, names, out), limits)
    try:
        guard.watch(task, limits)
        workers.submit(task.work)
        return await task.result()
    finally:
        guard.unwatch(task, limits)
