"""Running from asyncio.

The runtime's own RunAsync needs two intra-op threads, so runs go to threads of ours instead.
"""

import asyncio
import collections
import contextlib
import functools
import os
import weakref

from managed_ort.environment import process
from managed_ort.environment.os_threads import get_ident
from managed_ort.environment.workers import Job, Pool
from managed_ort.errors import RunCancelledError
from managed_ort.execution.control import RunControl, error_for
from managed_ort.execution.dispatcher import Dispatcher
from managed_ort.execution.request import Request
from managed_ort.values import naming
from managed_ort.values.results import RunResults

# The loop's default executor would serve, but it does more work for each job, and long runs would
# hold up its other users, such as name lookups.
_workers = Pool(most=min(32, (os.cpu_count() or 1) + 4))


class _Doorbell:
    """Wakes a loop once for all the jobs that finish before it looks: each ring is a syscall."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop, self._thread = loop, get_ident()
        self._finished: collections.deque[asyncio.Future[None]] = collections.deque()
        self._rung = False

    def ring(self, done: asyncio.Future[None]) -> None:
        if process.exiting and self._thread != process.main_thread:
            return  # a daemon thread's task would only report the exit as its error
        self._finished.append(done)
        if not self._rung:
            self._rung = True
            try:
                self._loop.call_soon_threadsafe(self._answer)
            except RuntimeError:  # the loop has closed
                self._finished.clear()
                self._rung = False

    def _answer(self) -> None:
        self._rung = False
        while self._finished:
            if not (done := self._finished.popleft()).done():
                done.set_result(None)


# By the id of their loop. Only its tasks keep one alive, so an abandoned loop takes it along.
_doorbells = weakref.WeakValueDictionary[int, _Doorbell]()


class _Task:
    """A run on a worker thread, which can be withdrawn before it starts or stopped after."""

    def __init__(self, dispatcher: Dispatcher, request: Request, control: RunControl) -> None:
        loop = asyncio.get_running_loop()
        doorbell = _doorbells.get(id(loop)) or _doorbells.setdefault(id(loop), _Doorbell(loop))
        self._control = control
        self._done: asyncio.Future[None] = loop.create_future()
        serve = functools.partial(dispatcher.serve, request, control)
        self._job = Job(serve, functools.partial(doorbell.ring, self._done))

    def stop(self, reason: type[BaseException]) -> None:
        self._control.stop(reason)
        self._job.withdraw(error_for(reason))

    async def result(self) -> RunResults:
        self._control.watch(self)
        _workers.submit(self._job.work)
        try:
            await self._done
        except asyncio.CancelledError:
            self.stop(RunCancelledError)
            while not self._job.finished:  # the engine still has the inputs and any `out` buffers
                with contextlib.suppress(asyncio.CancelledError):
                    await asyncio.sleep(0.001)
            self._job.discard_result()
            raise
        return self._job.result()


async def run(
    dispatcher: Dispatcher,
    inputs: object,
    names: object,
    out: object,
    options: object,
    timeout: object,
) -> RunResults:
    control = dispatcher.control(options, timeout)
    # A run of microseconds holds up the loop for less time than handing it to a thread would.
    replay, asked, results = dispatcher.recent, naming.names_of(names), None
    if replay and replay.output_names == asked and type(inputs) is dict:
        results = replay.wrap_and_run(inputs, out, control)  # it serves only brief runs
    if results is None:
        request = dispatcher.accept(inputs, asked, out)
        if not dispatcher.is_brief(request):
            return await _Task(dispatcher, request, control).result()
        results = dispatcher.serve(request, control)
    await asyncio.sleep(0)
    return results
