"""Running from asyncio, on the event loop's default executor.

The runtime's own RunAsync needs two intra-op threads and calls back on one of them, so it is
not used.
"""

import asyncio
import contextlib
import time
from typing import Any

from managed_ort.errors import RunTimeoutError
from managed_ort.execution import naming
from managed_ort.execution.engine import Engine, Job, Names
from managed_ort.execution.limits import Limits, error_for
from managed_ort.options.run import CancellationToken
from managed_ort.values.results import RunResults


class _Task:
    """A job for a worker thread, which can be withdrawn before it starts or stopped after."""

    def __init__(self, engine: Engine, job: Job, names: Names, limits: Limits) -> None:
        self.token = CancellationToken()
        limits = Limits(limits.options, limits.deadline, (*limits.tokens, self.token))
        self._unclaimed = [(engine, job, names, limits)]  # whoever pops this decides
        self._finished = False

    def work(self) -> RunResults | None:
        try:
            engine, job, names, limits = self._unclaimed.pop()
        except IndexError:
            return None
        try:
            return engine.execute(job, names, limits)
        finally:
            del engine, job
            self._finished = True

    async def abandon(self) -> None:
        """Return only once the engine has let go of the inputs and of any `out` buffers."""
        self.token.cancel()
        with contextlib.suppress(IndexError):
            self._unclaimed.pop()
            return
        while not self._finished:
            await asyncio.sleep(0.001)


async def run(
    engine: Engine, inputs: Any, output_names: Any, out: Any, options: object, timeout: object
) -> RunResults:
    names = None if output_names is None else naming.names_of(output_names)
    feed, limits = naming.feed_of(inputs), engine.limits(options, timeout)
    plan = engine.recent.get(names)
    # A run of microseconds holds up the loop for less time than handing it to a thread would.
    if plan and plan.quick and out is None and (results := plan.run(feed, limits)) is not None:
        await asyncio.sleep(0)
        return results
    task = _Task(engine, engine.accept(feed, names, out), names, limits or Limits())
    done: Any = asyncio.get_running_loop().run_in_executor(None, task.work)
    try:
        if limits and limits.deadline is not None:  # it may pass while the job is still queued
            done = asyncio.wait_for(done, limits.deadline - time.monotonic())
        return await done  # type: ignore[no-any-return]
    except (asyncio.CancelledError, TimeoutError) as error:
        await task.abandon()
        if type(error) is TimeoutError:
            raise error_for(RunTimeoutError) from None
        raise
