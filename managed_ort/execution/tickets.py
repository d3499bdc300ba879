"""A caller's place in a queue, and the turn in which it is served."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Protocol

from managed_ort._untyped import Reflected
from managed_ort.environment import process
from managed_ort.environment.os_threads import Empty, Queue, get_ident
from managed_ort.errors import OnnxRuntimeError, clear_our_frames
from managed_ort.execution.control import RunControl
from managed_ort.execution.dispatcher import Dispatcher
from managed_ort.execution.interrupts import POLL_SECONDS
from managed_ort.execution.request import Request
from managed_ort.values.results import RunResults

if TYPE_CHECKING:
    from managed_ort.batching.forms import MergeKey
    from managed_ort.execution.run_queue import RunQueue

Outcome = RunResults | BaseException


class Bell(Protocol):
    """Wakes callers of one kind, each by the signal that it waits for."""

    def ring(self, signals: list[Reflected]) -> None: ...


class Ticket:
    """One request, until it has an outcome. Its queue's lock guards every change."""

    __slots__ = (
        *("__weakref__", "_queue", "bell", "control", "dispatcher", "finished"),
        *("outcome", "key", "request", "signal", "turn"),
    )
    key: MergeKey | str  # in a batcher: what it can merge with, or why with nothing

    def __init__(
        self,
        queue: RunQueue,
        dispatcher: Dispatcher,
        request: Request,
        control: RunControl | None,
        bell: Bell,
        signal: Reflected,
    ) -> None:
        self._queue, self.bell, self.signal = queue, bell, signal
        self.dispatcher, self.request, self.control = dispatcher, request, control
        self.turn: Turn | None = None
        self.outcome: Outcome | None = None
        self.finished = False

    def stop(self, reason: type[BaseException]) -> None:
        """Finish with an error: at once, unless the engine is using the caller's own memory."""
        self._queue.stop(self, reason)

    def give_up(self) -> bool:
        """For a caller that leaves. False while the engine has its inputs and `out` buffers."""
        return self._queue.give_up(self)

    def finish(self, outcome: Outcome) -> None:
        del self.dispatcher, self.request
        self.outcome, self.control, self.turn, self.finished = outcome, None, None, True

    def result(self) -> RunResults:
        """The outcome of a finished ticket, which lets go of it."""
        outcome, self.outcome = self.outcome, None
        if type(outcome) is RunResults:
            return outcome
        try:
            raise outcome  # type: ignore[misc]
        finally:
            del outcome  # or the error and this frame would hold each other


def signals_of(tickets: Iterable[Ticket]) -> dict[Bell, list[Reflected]]:
    """By bell, since a task that is woken early takes the GIL before the others are woken."""
    signals: dict[Bell, list[Reflected]] = collections.defaultdict(list)
    for ticket in tickets:
        signals[ticket.bell].append(ticket.signal)
    return signals


def wake(signals: dict[Bell, list[Reflected]]) -> None:
    while signals:
        bell, waiting = signals.popitem()
        bell.ring(waiting)


class _ThreadBell:
    @staticmethod
    def ring(signals: list[Queue[None]]) -> None:
        for signal in signals:
            signal.put(None)


class BlockingTicket(Ticket):
    """The ticket of a thread."""

    __slots__ = ()

    def __init__(
        self, queue: RunQueue, dispatcher: Dispatcher, request: Request, control: RunControl | None
    ) -> None:
        Ticket.__init__(self, queue, dispatcher, request, control, _ThreadBell, Queue())

    def wait(self) -> None:
        timeout = POLL_SECONDS if get_ident() == process.main_thread else None
        while True:
            try:
                self.signal.get(timeout=timeout)
                return
            except Empty:
                pass

    def abandon(self) -> None:
        """For a caller that is interrupted."""
        while True:
            with contextlib.suppress(BaseException):
                if self.give_up():
                    return
                self.signal.get(timeout=POLL_SECONDS)


class Turn(Protocol):
    """What a worker does for some tickets. All but `serve` is called under the queue's lock."""

    tickets: list[Ticket]

    def serve(self) -> Sequence[Outcome]:
        """An outcome for each ticket. It raises nothing."""

    def withdraw(self, ticket: Ticket, reason: type[BaseException]) -> bool:
        """Stop working for a ticket. True if its caller need not wait for the engine."""

    def end(self) -> None:
        """Nothing can stop it from here on."""


_idle_controls: list[RunControl] = []  # making one would add a twentieth to a run of Silero VAD


class Alone:
    """The turn of one request, run as its caller gave it."""

    def __init__(self, ticket: Ticket) -> None:
        self.tickets, self._borrowed = [ticket], ticket.control is None
        try:
            self._control = ticket.control or _idle_controls.pop()
        except IndexError:
            self._control = RunControl.unlimited()

    def serve(self) -> list[Outcome]:
        return [attempt(self.tickets[0].dispatcher, self.tickets[0].request, self._control)]

    def withdraw(self, ticket: Ticket, reason: type[BaseException]) -> bool:
        self._control.stop(reason)
        return False

    def end(self) -> None:
        if self._borrowed and not self._control.reason:
            _idle_controls.append(self._control)


def attempt(dispatcher: Dispatcher, request: Request, control: RunControl) -> Outcome:
    try:
        return dispatcher.serve(request, control)
    except BaseException as error:
        return detached(error)


def detached(error: BaseException) -> BaseException:
    """An error for another thread, without the worker's frames and the models that they hold."""
    clear_our_frames(error)
    if isinstance(error, OnnxRuntimeError | SystemExit | KeyboardInterrupt):
        error.__traceback__ = error.__context__ = None
    return error
