"""Work that waits for a worker thread, and the callers that wait for that work.

A caller may close its session as soon as it has its answer, and must then find the session
released. So a worker lets go of a job's request before the job's caller can go on.
"""

import collections
import contextlib
import os
from collections.abc import Callable, Iterable, Sequence
from typing import Generic, Protocol, TypeVar

from managed_ort._untyped import Reflected
from managed_ort.environment import process
from managed_ort.environment.os_threads import Empty, Queue, get_ident, new_reentrant_lock
from managed_ort.errors import OnnxRuntimeError, RunCancelledError, clear_our_frames
from managed_ort.execution.control import Reason, RunControl, error_for
from managed_ort.execution.workers import pool
from managed_ort.values.owner import Owner

Argument = TypeVar("Argument")
Result = TypeVar("Result")

# A signal does not end a wait on Windows, nor one that has only just begun. So the main thread
# wakes this often to let Python call its signal handlers.
_POLL_SECONDS = 0.05
_DEFAULT_WORKER_SLOTS = min(32, (os.cpu_count() or 1) + 4)


class Waker(Protocol):
    """Wakes one kind of caller: blocked threads, or the tasks of one event loop."""

    def new_event(self) -> Reflected:
        """Make the object that one caller waits on."""

    def wake(self, events: list[Reflected]) -> None:
        """Wake the callers that wait on these objects. Any thread may call this."""


class _ThreadWaker:
    def new_event(self) -> Queue[None]:
        return Queue()

    def wake(self, events: list[Queue[None]]) -> None:
        for event in events:
            event.put(None)


THREAD_WAKER = _ThreadWaker()


class Job(Generic[Argument, Result]):
    """A call of `function(argument, control)` that a worker thread makes for a waiting caller.

    The lock of its queue guards every change to it.
    """

    __slots__ = (
        "__weakref__",
        "argument",
        "control",
        "event",
        "finished",
        "function",
        "group",
        "outcome",
        "queue",
        "waker",
    )

    def __init__(
        self,
        queue: "JobQueue",
        function: Callable[[Argument, RunControl], Result],
        argument: Argument,
        control: RunControl | None,
        waker: Waker = THREAD_WAKER,
    ) -> None:
        self.queue = queue
        self.function = function
        self.argument = argument
        self.control = control
        self.waker = waker
        self.event = waker.new_event()
        self.group: JobGroup | None = None  # set while a worker has the job
        self.outcome: Result | BaseException | None = None
        self.finished = False

    def finish(self, outcome: Result | BaseException) -> None:
        del self.argument
        self.control = None
        self.group = None
        self.outcome = outcome
        self.finished = True

    def result(self) -> Result:
        """Return or raise the outcome of a finished job. The job lets go of it."""
        outcome = self.outcome
        self.outcome = None
        if not isinstance(outcome, BaseException):
            return outcome  # type: ignore[return-value]
        try:
            raise outcome
        finally:
            del outcome  # or the exception and this frame would keep each other alive

    def cancel(self, reason: Reason) -> None:
        """Finish with an error: at once, unless the runtime is using the caller's own memory."""
        self.queue.cancel(self, reason)

    def cancel_and_discard(self) -> bool:
        """Cancel the job for a caller that leaves, and return whether it has finished.

        Until it has, the runtime may still read the caller's inputs and write to its buffers.
        """
        self.cancel(RunCancelledError)
        with self.queue.lock:
            if isinstance(self.outcome, Owner):  # it succeeded before it could be cancelled
                self.outcome.close()
            self.outcome = None
            return self.finished

    def wait(self) -> None:
        """Block this thread until the job has finished."""
        if get_ident() != process.main_thread:
            self.event.get()
            return
        while not self.wait_briefly():
            pass

    def wait_briefly(self) -> bool:
        """Block this thread for a moment, and return whether the job has finished."""
        try:
            self.event.get(timeout=_POLL_SECONDS)
        except Empty:
            return False
        return True

    def cancel_and_wait(self) -> None:
        """For a thread whose wait was interrupted. Further interrupts are ignored meanwhile."""
        while True:
            with contextlib.suppress(BaseException):
                if self.cancel_and_discard():
                    return
                self.wait_briefly()


AnyJob = Job[Reflected, Reflected]
Wakeups = dict[Waker, list[Reflected]]


class JobGroup(Protocol):
    """The jobs that a worker takes together. Only `run` is called without the queue's lock."""

    jobs: list[AnyJob]

    def run(self) -> Sequence[object]:
        """Do the work, and return the result or the exception of each job. It never raises."""

    def cancel(self, job: AnyJob, reason: Reason) -> bool:
        """Stop working for one job. Returns True if its caller need not wait for the runtime."""

    def end(self) -> None:
        """Called after `run`, when nothing can cancel the jobs any more."""


# Making a control takes a twentieth of a run of Silero VAD, so uncancelled ones are used again.
_idle_controls: list[RunControl] = []


class SingleJob:
    """A group of one job, which runs just as its caller gave it."""

    def __init__(self, job: AnyJob) -> None:
        self.jobs = [job]
        self._has_own_control = job.control is not None
        try:
            self._control = job.control or _idle_controls.pop()
        except IndexError:
            self._control = RunControl.reusable()

    def run(self) -> list[object]:
        job = self.jobs[0]
        return [outcome_of(job.function, job.argument, self._control)]

    def cancel(self, job: AnyJob, reason: Reason) -> bool:
        self._control.cancel(reason)
        return False

    def end(self) -> None:
        if not (self._has_own_control or self._control.reason):
            _idle_controls.append(self._control)


class JobQueue:
    """Gives jobs to worker threads, oldest first, with a limit on how many work at once.

    Each session has a queue of its own, so that its backlog never delays another session.
    """

    def __init__(self, worker_slots: int = _DEFAULT_WORKER_SLOTS) -> None:
        self.lock = new_reentrant_lock()  # a signal handler or a finaliser may submit a job too
        self._worker_slots = worker_slots
        # An ordered set. Finding the first key of a plain dict slows down as keys are removed.
        self._waiting: collections.OrderedDict[AnyJob, None] = collections.OrderedDict()
        self._busy: dict[object, int] = {}  # the number of jobs in each worker slot that is in use
        self._starting = 0  # workers that were asked for, and have not taken a slot yet

    def submit(self, job: AnyJob) -> None:
        with self.lock:
            if not (job.finished or job.group):
                self._waiting[job] = None
                self._start_worker_if_needed()

    def cancel(self, job: AnyJob, reason: Reason) -> None:
        with self.lock:
            if job.finished:
                return
            if job.group and not job.group.cancel(job, reason):
                return  # the worker finishes it when the runtime returns
            self._waiting.pop(job, None)
            job.finish(error_for(reason))
        wake(wakeups_of([job]))

    def _start_worker_if_needed(self) -> None:
        has_free_slot = len(self._busy) + self._starting < self._worker_slots
        if not has_free_slot or len(self._waiting) <= self._starting:
            return
        try:
            pool.submit(self._work)
            # Counted afterwards, so that Ctrl-C can leave a worker too many but never too few.
            self._starting += 1
        except RuntimeError as error:  # the process can have no more threads
            if not (self._busy or self._starting > 0):
                message = f"there is no thread to run it on: {error}"
                wake(self._fail_waiting(lambda: OnnxRuntimeError(message)))

    def _fail_waiting(self, new_error: Callable[[], BaseException]) -> Wakeups:
        waiting = self._waiting
        self._waiting = collections.OrderedDict()
        for job in waiting:
            job.finish(new_error())
        return wakeups_of(waiting)

    def _work(self) -> None:
        """What a worker thread does, until no job is left for it."""
        worker = get_ident()
        with self.lock:
            self._starting -= 1
        while (wakeups := self._run_next_group(worker)) is not None:
            wake(wakeups)

    def _run_next_group(self, worker: int) -> Wakeups | None:
        """Run the next jobs, and return how to wake their callers. None means to stop."""
        with self.lock:
            self._busy.pop(worker, None)
            if not self._waiting or len(self._busy) >= self._worker_slots:
                return None
            group = self._next_group()
            jobs = group.jobs
            self._busy[worker] = len(jobs)
            for job in jobs:
                job.group = group
                self._waiting.pop(job, None)
            self._start_worker_if_needed()
        outcomes = group.run()
        with self.lock:
            for position, job in enumerate(jobs):
                if not job.finished:
                    job.finish(outcomes[position])
            group.end()
            # A caller that cancels goes on as soon as it gets the lock, without being woken.
            del group, outcomes
        self._write_log()
        return wakeups_of(jobs)

    # A batcher's queue overrides the two methods below.

    def _next_group(self) -> JobGroup:
        return SingleJob(next(iter(self._waiting)))

    def _write_log(self) -> None:
        """Log what there is to log. A log handler may do anything, so the lock is not held."""


def wakeups_of(jobs: Iterable[AnyJob]) -> Wakeups:
    """Group the jobs by waker, so that an event loop is woken once for all its tasks."""
    wakeups: Wakeups = collections.defaultdict(list)
    for job in jobs:
        wakeups[job.waker].append(job.event)
    return wakeups


def wake(wakeups: Wakeups) -> None:
    while wakeups:
        waker, events = wakeups.popitem()
        waker.wake(events)


def outcome_of(
    function: Callable[[Argument, RunControl], Result], argument: Argument, control: RunControl
) -> Result | BaseException:
    try:
        return function(argument, control)
    except BaseException as error:
        return detached(error)


def detached(error: BaseException) -> BaseException:
    """Make an exception fit for another thread, without the frames that hold the session."""
    clear_our_frames(error)
    if isinstance(error, OnnxRuntimeError | SystemExit | KeyboardInterrupt):
        error.__traceback__ = None
        error.__context__ = None
    return error
