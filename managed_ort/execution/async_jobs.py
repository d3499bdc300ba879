"""Waiting for a `Job` in an asyncio task. This is the only module that imports asyncio."""

import asyncio
import collections
import contextlib
import contextvars
import weakref
from collections.abc import Callable
from typing import TypeVar

from managed_ort.environment import process
from managed_ort.environment.os_threads import get_ident
from managed_ort.execution.control import RunControl
from managed_ort.execution.execute import execute_to_results
from managed_ort.execution.job_queue import Job, JobQueue
from managed_ort.execution.load_control import LoadControl, control_of_open_async
from managed_ort.execution.request import Request
from managed_ort.values.results import RunResults

Argument = TypeVar("Argument")
Result = TypeVar("Result")

_POLL_SECONDS = 0.001


async def run_request(queue: JobQueue, request: Request, control: RunControl | None) -> RunResults:
    if request.is_brief:
        # This run blocks the loop for less time than handing it to a worker would. Other tasks
        # still get their turn first.
        await asyncio.sleep(0)
        return execute_to_results(request, control)
    job = Job(queue, execute_to_results, request, control, loop_waker())
    if control:
        control.register(job)
    queue.submit(job)
    return await result_of(job)


async def open_session(construct: Callable[[], Result], timeout: object) -> Result:
    """Call a session's constructor on a worker thread, with the task's context variables."""
    control = LoadControl(timeout)
    context = contextvars.copy_context()
    context.run(control_of_open_async.set, control)
    queue = JobQueue(worker_slots=1)
    job = Job(queue, lambda function, _: context.run(function), construct, control, loop_waker())
    queue.submit(job)
    return await result_of(job)


async def result_of(job: Job[Argument, Result]) -> Result:
    """Wait for a job. If the task is cancelled, cancel the job and wait until it has ended."""
    try:
        await job.event
    except asyncio.CancelledError:
        while not job.cancel_and_discard():
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.sleep(_POLL_SECONDS)
        raise
    return job.result()


class LoopWaker:
    """Wakes the tasks of one event loop from other threads.

    Waking a loop takes a system call, so one call serves all the jobs that finish before the loop
    gets to look.
    """

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._loop_thread = get_ident()
        self._finished: collections.deque[asyncio.Future[None]] = collections.deque()
        self._is_scheduled = False

    def new_event(self) -> asyncio.Future[None]:
        return asyncio.Future(loop=self._loop)

    def wake(self, events: list[asyncio.Future[None]]) -> None:
        if process.exiting and self._loop_thread != process.main_thread:
            return  # a task on a daemon thread would only print the exit as its error
        self._finished.extend(events)
        if self._is_scheduled:
            return
        self._is_scheduled = True
        try:
            self._loop.call_soon_threadsafe(self._set_results)
        except RuntimeError:  # the loop has closed
            self._finished.clear()
            self._is_scheduled = False

    def _set_results(self) -> None:
        self._is_scheduled = False
        while self._finished:
            future = self._finished.popleft()
            if not future.done():
                future.set_result(None)


# By the id of their loop. Only jobs keep a waker alive, so this never keeps an abandoned loop.
_wakers = weakref.WeakValueDictionary[int, LoopWaker]()


def loop_waker() -> LoopWaker:
    """The waker of the running event loop."""
    loop = asyncio.get_running_loop()
    try:
        return _wakers[id(loop)]
    except KeyError:
        return _wakers.setdefault(id(loop), LoopWaker(loop))
