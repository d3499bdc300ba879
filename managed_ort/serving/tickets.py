"""A caller's place in a queue, and the turn in which it is served."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Protocol

from managed_ort.errors import OnnxRuntimeError, clear_our_frames
from managed_ort.execution.control import RunControl
from managed_ort.execution.dispatcher import Dispatcher
from managed_ort.execution.request import Request
from managed_ort.values.results import RunResults

Outcome = RunResults | BaseException


class Ticket:
    """One request, until it has an outcome. Its queue's lock guards every change."""

    __slots__ = (
        *("__weakref__", "_stop", "control", "dispatcher", "finished"),
        *("outcome", "request", "turn", "wake"),
    )

    def __init__(
        self,
        stop: Callable[[Ticket, type[BaseException]], None],
        dispatcher: Dispatcher,
        request: Request,
        control: RunControl | None,
        wake: Callable[[], object],
    ) -> None:
        self._stop, self.wake = stop, wake
        self.dispatcher, self.request, self.control = dispatcher, request, control
        self.turn: Turn | None = None
        self.outcome: Outcome | None = None
        self.finished = False

    def stop(self, reason: type[BaseException]) -> None:
        """Finish with an error: at once, unless the engine is using the caller's own memory."""
        self._stop(self, reason)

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


class Turn(Protocol):
    """What a worker does for some tickets. All but `serve` is called under the queue's lock."""

    tickets: list[Ticket]

    def serve(self) -> Sequence[Outcome]:
        """An outcome for each ticket. It raises nothing."""

    def releases(self, ticket: Ticket, reason: type[BaseException]) -> bool:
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

    def releases(self, ticket: Ticket, reason: type[BaseException]) -> bool:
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
