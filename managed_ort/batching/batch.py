"""The turn of several requests: one merged run, or smaller ones if that fails."""

import math
import time
from collections.abc import Sequence

from managed_ort.batching.forms import MergeKey, Sizes
from managed_ort.batching.merged_run import MergedRun, Outcome, RunAlone
from managed_ort.errors import RunCancelledError
from managed_ort.execution.control import RunControl, error_for
from managed_ort.execution.execute import execute_to_results
from managed_ort.execution.job_queue import (
    AnyJob,
    detached,
    outcome_of,
)
from managed_ort.execution.request import Request
from managed_ort.execution.runner import Runner
from managed_ort.values.results import RunResults

FAILS_MERGED = "a batch failed where each of its requests succeeded alone"


class Batch:
    """A ticket that is stopped leaves at once. The others get their answers all the same.

    A request is known by its place among the tickets.
    """

    def __init__(self, runner: Runner, tickets: list[AnyJob], keys: Sequence[MergeKey]) -> None:
        self.jobs, self.keys = tickets, keys
        self.requests, self.runner = [each.argument for each in tickets], runner
        first = tickets[0].control
        self._adapters = first.adapters if first else ()
        self._running: tuple[RunControl, Sequence[int]] | None = None
        self._gone: dict[int, type[BaseException]] = {}  # with why each was stopped
        self.singles: dict[int, Outcome] = {}
        self.runs = 0  # of the engine
        self.merged: list[int] = []  # the number of requests in each merged run that stood
        self.ran_alone: dict[int, str] = {}  # with the reason
        self.failure: BaseException | None = None  # of a merged run, through no request's fault

    def cancel(self, job: AnyJob, reason: type[BaseException]) -> bool:
        at = self.jobs.index(job)
        self._gone.setdefault(at, reason)  # first, so that a run that starts now sees it
        if (running := self._running) and at in running[1] and self._is_unwanted(running[1]):
            running[0].cancel(RunCancelledError)
        return len(self._gone) < len(self.jobs)  # the last waits, so no run outlives its callers

    def end(self) -> None:
        self._running = None

    def run(self) -> Sequence[Outcome]:
        outcomes = self._answer(range(len(self.jobs)))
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
            self.singles[at] = self.run_once(self.requests[at], [at], self.keys[at].sizes)
        return self.singles[at]

    def run_once(self, request: Request, members: Sequence[int], sizes: Sizes) -> Outcome:
        control = RunControl()
        control.adapters = self._adapters
        if self._adapters:
            request = request.with_adapters(self._adapters)
        self._running = control, members
        if self._gone and self._is_unwanted(members):
            return error_for(RunCancelledError)
        self.runs, started = self.runs + 1, time.perf_counter()
        outcome = outcome_of(execute_to_results, request, control)
        if isinstance(outcome, RunResults):
            self.keys[0].form.costs.note(math.prod(sizes), time.perf_counter() - started)
        return outcome

    def _is_unwanted(self, members: Sequence[int]) -> bool:
        """In a graph with loops, one that has left may be what keeps the run from ending."""
        gone = [at in self._gone for at in members]
        return any(gone) if self.runner.session.facts.loops else all(gone)
