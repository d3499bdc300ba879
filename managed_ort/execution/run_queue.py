"""Requests that wait for a worker thread. Each session has a queue, so none delays another.

The runtime's own RunAsync needs two intra-op threads. The standard library's executor joins its
threads at the exit, before anything can stop their runs. So the threads are ours.

A caller may close the session as soon as it has its answer, and must then find it released. A turn
holds the model, so no thread refers to one outside the lock, except the worker while it serves it.
"""

import asyncio
import contextlib
import os
from collections.abc import Callable

from managed_ort._untyped import Reflected
from managed_ort.environment.os_threads import get_ident, new_reentrant_lock
from managed_ort.environment.workers import pool
from managed_ort.errors import OnnxRuntimeError, RunCancelledError
from managed_ort.execution import naming
from managed_ort.execution.control import error_for
from managed_ort.execution.dispatcher import Dispatcher
from managed_ort.execution.doorbell import doorbell_of
from managed_ort.execution.request import Request
from managed_ort.execution.tickets import Alone, Bell, Ticket, Turn, signals_of, wake
from managed_ort.values.results import RunResults


class RunQueue:
    """Serves tickets, oldest first, in a number of *lanes*: the runs that may be in flight."""

    def __init__(self, lanes: int = min(32, (os.cpu_count() or 1) + 4)) -> None:
        self._lanes = lanes
        self._lock = new_reentrant_lock()  # a signal's handler or a finaliser may come here too
        self._waiting: dict[Ticket, None] = {}  # an ordered set
        self._busy: dict[object, int] = {}  # for each lane in use, the requests in it
        self._starting = 0  # workers that were asked for, and have not taken a lane yet

    async def run_async(
        self,
        dispatcher: Dispatcher,
        inputs: object,
        names: object,
        out: object,
        options: object,
        timeout: object,
    ) -> RunResults:
        limited = options is not None or timeout is not None
        control = dispatcher.control(options, timeout) if limited else None
        request = dispatcher.accept(inputs, None if names is None else naming.names_of(names), out)
        if not (control and control.adapters) and self._runs_on_the_loop(dispatcher, request):
            # Yield before the run, or its result would hold a lent tensor while other tasks run.
            await asyncio.sleep(0)
            return dispatcher.serve_briefly(request, control)
        loop = asyncio.get_running_loop()
        done: asyncio.Future[None] = asyncio.Future(loop=loop)
        ticket = Ticket(self, dispatcher, request, control, doorbell_of(loop), done)
        self.submit(ticket)
        try:
            await done
        except asyncio.CancelledError:
            while not ticket.give_up():
                with contextlib.suppress(asyncio.CancelledError):
                    await asyncio.sleep(0.001)
            raise
        return ticket.result()

    def _runs_on_the_loop(self, dispatcher: Dispatcher, request: Request) -> bool:
        """A run of microseconds holds up the loop for less time than a handover would."""
        return dispatcher.is_brief(request)

    def submit(self, ticket: Ticket, bounded: bool = True) -> None:
        if ticket.control:
            ticket.control.watch(ticket)
        with self._lock:
            if not (ticket.finished or ticket.turn):
                self._admit(ticket, bounded)
                self._waiting[ticket] = None
                self._call_a_worker()

    def _admit(self, ticket: Ticket, bounded: bool) -> None:
        """Raises if the ticket may not join."""

    def stop(self, ticket: Ticket, reason: type[BaseException]) -> None:
        with self._lock:
            if ticket.finished or (ticket.turn and not ticket.turn.withdraw(ticket, reason)):
                return
            self._waiting.pop(ticket, None)
            ticket.finish(error_for(reason))
        wake(signals_of([ticket]))

    def give_up(self, ticket: Ticket) -> bool:
        self.stop(ticket, RunCancelledError)
        with self._lock:
            ticket.outcome = None
            return ticket.finished

    def _call_a_worker(self) -> None:
        """If there is a free lane and a request that no other worker is coming for."""
        if len(self._busy) + self._starting < self._lanes and len(self._waiting) > self._starting:
            try:
                pool.submit(self._work)
                self._starting += 1  # second, so that Ctrl-C can only leave a worker too many
            except RuntimeError as error:  # the process can have no more threads
                if not (self._busy or self._starting > 0):
                    cause = f"there is no thread to run it on: {error}"
                    wake(self._fail_waiting(lambda: OnnxRuntimeError(cause)))

    def _fail_waiting(self, error: Callable[[], BaseException]) -> dict[Bell, list[Reflected]]:
        waiting, self._waiting = self._waiting, {}
        for ticket in waiting:
            ticket.finish(error())
        return signals_of(waiting)

    def _work(self) -> None:
        lane = get_ident()
        with self._lock:
            self._starting -= 1
        while signals := self._serve_next(lane):
            wake(signals)

    def _serve_next(self, lane: int) -> dict[Bell, list[Reflected]]:
        """Take a turn in a lane, or give the lane up. Returns how to wake the turn's callers."""
        with self._lock:
            self._busy.pop(lane, None)
            if not self._waiting or len(self._busy) >= self._lanes:
                return {}
            turn = self._next_turn()
            self._busy[lane] = len(turn.tickets)
            for ticket in turn.tickets:
                ticket.turn = turn
                self._waiting.pop(ticket, None)
            self._call_a_worker()
        outcomes = turn.serve()
        with self._lock:
            tickets = turn.tickets
            for ticket, outcome in zip(tickets, outcomes, strict=True):
                if not ticket.finished:
                    ticket.finish(outcome)
            self._ended(turn)
            del turn, outcomes, outcome  # a caller that gives up does not wait to be woken
        self._report()
        return signals_of(tickets)

    def _next_turn(self) -> Turn:
        return Alone(next(iter(self._waiting)))

    def _ended(self, turn: Turn) -> None:
        turn.end()

    def _report(self) -> None:
        """Log what there is to log. A handler may do anything, so the lock is not held."""
