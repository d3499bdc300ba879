"""The turn of several requests: one merged run, or smaller ones if that fails."""

import math
import time
from collections.abc import Sequence

from managed_ort.batching.forms import MergeKey, Sizes
from managed_ort.batching.merged_run import MergedRun, RunAlone
from managed_ort.errors import RunCancelledError
from managed_ort.execution.control import RunControl, error_for
from managed_ort.execution.request import Request
from managed_ort.execution.tickets import Outcome, Ticket, attempt, detached
from managed_ort.values.results import RunResults

FAILS_MERGED = "a batch failed where each of its requests succeeded alone"


class Batch:
    """A ticket that is stopped leaves at once. The others get their answers all the same.

    A request is known by its place among the tickets.
    """

    def __init__(self, tickets: list[Ticket], keys: Sequence[MergeKey]) -> None:
        self.tickets, self.keys = tickets, keys
        self.requests, self.dispatcher = [each.request for each in tickets], tickets[0].dispatcher
        first = tickets[0].control
        self._adapters = (first.adapters, first.serials) if first else ((), ())
        self._running: tuple[RunControl, Sequence[int]] | None = None
        self._gone: dict[int, type[BaseException]] = {}  # with why each was stopped
        self.singles: dict[int, Outcome] = {}
        self.runs = 0  # of the engine
        self.merged: list[int] = []  # the number of requests in each merged run that stood
        self.ran_alone: dict[int, str] = {}  # with the reason
        self.failure: BaseException | None = None  # of a merged run, through no request's fault

    def withdraw(self, ticket: Ticket, reason: type[BaseException]) -> bool:
        at = self.tickets.index(ticket)
        self._gone.setdefault(at, reason)  # first, so that a run that starts now sees it
        if (running := self._running) and at in running[1] and self._is_unwanted(running[1]):
            running[0].stop(RunCancelledError)
        return len(self._gone) < len(self.tickets)  # the last waits, so no run outlives its callers

    def end(self) -> None:
        self._running = None

    def serve(self) -> Sequence[Outcome]:
        outcomes = self._answer(range(len(self.tickets)))
        if self.failure and all(isinstance(outcome, RunResults) for outcome in outcomes):
            self.ran_alone = dict.fromkeys(self.ran_alone, FAILS_MERGED)
            self.keys[0].form.setbacks.note(self.keys[0].size_class, max(self.merged, default=1))
        else:
            self.failure = None
        for at, reason in self._gone.copy().items():
            outcomes[at] = error_for(reason)
        return outcomes

    def _answer(self, members: range) -> list[Outcome]:
        reason = "a request of their batch failed, or was stopped"
        try:
            if len(members) > 1:
                answers = MergedRun(self, members).answers()
                if not isinstance(answers, BaseException):
                    self.merged.append(len(members))
                    return answers
                if not isinstance(answers, RunCancelledError):
                    self.failure = answers
                half = len(members) // 2  # so that one bad request costs the others few runs
                return self._answer(members[:half]) + self._answer(members[half:])
        except RunAlone as refusal:
            reason = str(refusal)
        except Exception as error:  # such as no memory for the merged inputs
            reason = f"merging failed with {type(detached(error)).__name__}"
        self.ran_alone |= dict.fromkeys(members, reason)
        return [self.single(at) for at in members]

    def single(self, at: int) -> Outcome:
        if at not in self.singles:
            self.singles[at] = self.run(self.requests[at], [at], self.keys[at].sizes)
        return self.singles[at]

    def run(self, request: Request, members: Sequence[int], sizes: Sizes) -> Outcome:
        control = RunControl()
        control.adapters, control.serials = self._adapters
        self._running = control, members
        if self._gone and self._is_unwanted(members):
            return error_for(RunCancelledError)
        self.runs, started = self.runs + 1, time.perf_counter()
        outcome = attempt(self.dispatcher, request, control)
        if isinstance(outcome, RunResults):
            self.keys[0].form.costs.note(math.prod(sizes), time.perf_counter() - started)
        return outcome

    def _is_unwanted(self, members: Sequence[int]) -> bool:
        """In a graph with loops, one that has left may be what keeps the run from ending."""
        gone = [at in self._gone for at in members]
        return any(gone) if self.dispatcher.model.facts.loops else all(gone)
