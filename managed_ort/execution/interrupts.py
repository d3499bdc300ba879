"""Letting Ctrl-C reach a run or a load. No signal handler is replaced, and nothing runs twice.

Python calls a signal's handler only between two bytecodes of the main thread, and so never while
that thread is inside the runtime. What we do about that depends on the SIGINT handler:

- Python's own handler always raises `KeyboardInterrupt`. The work stays on the main thread, and
  the `SignalWatcher` cancels it when the signal arrives.
- An application's handler may return, and the work must then go on. A worker thread does the work,
  while the main thread waits in Python, where the handler is called at once.
"""

import contextlib
import functools
import sys
from _signal import SIGINT, default_int_handler, getsignal  # type: ignore[import-not-found]
from collections.abc import Callable
from time import perf_counter_ns
from typing import TypeVar

from managed_ort.environment import process
from managed_ort.environment.os_threads import get_ident
from managed_ort.execution.control import RunControl, Runnable
from managed_ort.execution.job_queue import Job, JobQueue
from managed_ort.execution.request import Request
from managed_ort.execution.signal_watcher import signal_watcher

T = TypeVar("T")

# Shared by the runs that nothing but the interpreter's exit can cancel.
_shared_control = functools.cache(RunControl.reusable)


def run_interruptibly(call: Runnable, request: Request, control: RunControl | None) -> int | None:
    """`RunControl.run`, in the way that this thread and the SIGINT handler need."""
    handler = _sigint_handler()
    if handler is None:
        return _run_here(call, control)
    if handler is default_int_handler:
        watcher = signal_watcher()
        control = control or watcher.shared_control()
        return watcher.watch(control, functools.partial(control.run, call))

    # Handing a run to a worker costs about 40 µs. For a quick run, the handler may as well wait.
    durations = request.signature.durations
    started = perf_counter_ns()
    if durations.may_stay_on_main_thread(request.inputs):
        status = _run_here(call, control)
    else:
        control = control or RunControl()
        status = _hand_to_worker(control, functools.partial(control.run, call), handler)
    durations.note_for_estimate(request.inputs, perf_counter_ns() - started)
    return status


def call_interruptibly(control: RunControl, work: Callable[[], T]) -> T:
    """Call a function that may take long, and that `control` can cancel, such as a load."""
    handler = _sigint_handler()
    if handler is None:
        return work()
    if handler is default_int_handler:
        return signal_watcher().watch(control, work)
    return _hand_to_worker(control, work, handler)


def _sigint_handler() -> object:
    """The Python function that Ctrl-C would call on this thread, or None."""
    if get_ident() != process.main_thread or process.exiting:
        return None
    # `signal.getsignal` wraps this function, and takes ten times as long.
    handler = getsignal(SIGINT)
    return handler if callable(handler) else None


def _run_here(call: Runnable, control: RunControl | None) -> int | None:
    if control is None:
        # The exit cancels the shared control, but the main thread may still run models then.
        control = RunControl() if process.exiting else _shared_control()
    return control.run(call)


def _hand_to_worker(control: RunControl, work: Callable[[], T], handler: object) -> T:
    queue = JobQueue(worker_slots=1)
    job = Job(queue, _call_without_control, work, control)
    earlier_presses = _presses_seen_by_asyncio(handler)
    try:
        queue.submit(job)
        if earlier_presses and _task_is_about_to_be_cancelled():
            raise KeyboardInterrupt
        while not job.wait_briefly():
            if _presses_seen_by_asyncio(handler) > earlier_presses:
                raise KeyboardInterrupt
    except BaseException:  # whatever the handler of any signal has raised
        job.cancel_and_wait()
        raise
    finally:
        # A second interrupt can leave the job in its queue. The two would then keep each other,
        # and the session, alive until the next garbage collection.
        del job.queue
    return job.result()


def _call_without_control(work: Callable[[], T], _: RunControl) -> T:
    return work()


def _presses_seen_by_asyncio(handler: object) -> int:
    """How often Ctrl-C has called `handler`, if that is the handler of `asyncio.run`.

    That handler cancels the main task and returns. A task that is blocked in a run would never
    learn of it, so we watch this count and raise `KeyboardInterrupt` ourselves.
    """
    runner = getattr(getattr(handler, "func", None), "__self__", None)
    return getattr(runner, "_interrupt_count", 0)


def _task_is_about_to_be_cancelled() -> bool:
    """Whether the current task was cancelled, and will learn of it at its next `await`."""
    with contextlib.suppress(RuntimeError):  # no loop is running
        return getattr(sys.modules["asyncio"].current_task(), "_must_cancel", False)
    return False
