"""The turn of several requests: one merged run, and whatever single runs it takes to trust it."""

import time
from collections.abc import Collection, Iterable, Sequence
from math import prod

import numpy as np
from numpy import ndarray

from managed_ort._untyped import Array
from managed_ort.errors import RunCancelledError
from managed_ort.execution.control import RunControl, error_for
from managed_ort.execution.request import Request
from managed_ort.serving.forms import MergeKey, Sizes, total_of
from managed_ort.serving.layouts import Layout
from managed_ort.serving.rows import array_of, has_rows, part_like
from managed_ort.serving.tickets import Outcome, Ticket, attempt, detached
from managed_ort.serving.trust import Aspect
from managed_ort.values.base import held_by
from managed_ort.values.payload import summary
from managed_ort.values.results import RunResults, payloads_of, results_of

_DEVICE_ROUNDING = 1e-2  # an accelerator may pick kernels of half precision by the batch's size


class _RunAlone(Exception):
    """The requests get the answers of single runs, for the reason in the message."""


class Batch:
    """A ticket that is stopped leaves at once. The others get their answers all the same."""

    def __init__(self, tickets: list[Ticket], keys: Sequence[MergeKey]) -> None:
        self.tickets, self._requests = tickets, [ticket.request for ticket in tickets]
        self._dispatcher, self._outputs = (
            tickets[0].dispatcher,
            self._requests[0].signature.positions,
        )
        self._form, self._unpadded, _ = keys[0]
        self._trust, self._sizes = self._form.trust, [key.sizes for key in keys]
        self._adapters = tickets[0].control.adapters if tickets[0].control else ()
        self._total = total_of(self._sizes)
        self._running: tuple[RunControl, list[Ticket]] | None = None
        self._gone: dict[Ticket, type[BaseException]] = {}  # with why each was stopped
        self._singles: dict[int, Outcome] = {}
        self.runs = 0  # of the engine
        self.why_alone: str | None = None  # if its requests got no merged answers

    def withdraw(self, ticket: Ticket, reason: type[BaseException]) -> bool:
        self._gone.setdefault(ticket, reason)  # first, so that a run that starts now sees it
        if (running := self._running) and ticket in running[1]:
            control, members = running
            # In a graph with loops, this may be the very request that keeps the run from ending.
            if self._dispatcher.model.facts.loops or self._gone.keys() >= {*members}:
                control.stop(RunCancelledError)
        return len(self._gone) < len(self.tickets)  # the last waits, so no run outlives its callers

    def end(self) -> None:
        self._running = None

    def serve(self) -> Sequence[Outcome]:
        outcomes = list(self._outcomes())
        for ticket, reason in self._gone.copy().items():
            outcomes[self.tickets.index(ticket)] = error_for(reason)
        return outcomes

    def _outcomes(self) -> Sequence[Outcome]:
        try:
            return self._merged_answers()
        except _RunAlone as reason:
            self.why_alone = str(reason)
        except Exception as error:  # such as no memory for the merged inputs
            self.why_alone = f"merging failed with {type(detached(error)).__name__}"
        return [self._single(at) for at in range(len(self.tickets))]

    def _merged_answers(self) -> Sequence[Outcome]:
        trust, everyone = self._trust, range(len(self.tickets))
        feed = self._form.merge(self._requests, self._sizes)
        aspects = [aspect for aspect in trust.unproven() if self._differ_in(aspect, feed)]
        if trust.on_trial and not aspects:
            raise _RunAlone("equal requests cannot show that merging is safe")
        merged = self._dispatcher.accept(feed, self._requests[0].signature.output_names)
        results = self._run(merged, self.tickets, self._total)
        if not isinstance(results, RunResults):
            raise self._after_a_failure(results)
        payloads = list(payloads_of(results).values())
        for name, payload in zip(self._outputs, payloads, strict=True):
            if not has_rows(payload):
                raise self._ban_form(
                    f"output {name!r} is {summary(payload)}, which cannot be split"
                )
        arrays = dict(zip(self._outputs, map(array_of, payloads), strict=True))
        parts = None if aspects else self._split(arrays)
        if parts is None:
            self._check(arrays, everyone, aspects)
        elif suspects := trust.spot_checks(self._sizes, self._total[0], self._unpadded):
            self._check(arrays, suspects, ())
        if trust.refusal:
            raise self._ban_form(trust.refusal)
        if parts is None:
            return [self._single(at) for at in everyone]
        for at, payload in enumerate(payloads):
            if type(payload) is not ndarray:
                parts[at] = [part_like(payload, part) for part in parts[at]]  # type: ignore[misc]
        answers: list[Outcome] = [
            results_of(self._outputs, each) for each in zip(*parts, strict=True)
        ]
        for at, single in self._singles.items():
            answers[at] = single
        return answers

    def _differ_in(self, aspect: Aspect, feed: dict[str, Array]) -> bool:
        if isinstance(aspect, int):
            return len({sizes[aspect] for sizes in self._sizes}) > 1
        _, slot, axes, _ = next(each for each in self._form.merged if each.name == aspect)
        if (feed[aspect] == feed[aspect].take([0], axes.batch)).all():
            return False
        first, *others = (array_of(request.inputs[slot]) for request in self._requests)
        return not all(np.array_equal(first, other) for other in others)

    def _split(self, arrays: dict[str, Array]) -> list[Sequence[Array]] | None:
        """For each output, each request's part."""
        parts = []
        for name, array in arrays.items():
            layout = self._trust.layouts.get(name)
            if not layout or not (views := layout.split(array, self._total, self._sizes)):
                return None
            parts.append(views)
        return parts

    def _check(
        self, arrays: dict[str, Array], suspects: Iterable[int], aspects: Collection[Aspect]
    ) -> None:
        """Run some requests alone too, and then trust the form more, or not at all."""
        trust, singles = self._trust, dict[int, RunResults]()
        for at in suspects:
            if isinstance(single := self._single(at), RunResults):
                singles[at] = single
            elif self.tickets[at] not in self._gone and trust.has_passed_as_small_as(
                self._sizes[at]
            ):
                raise self._ban_form("a request that fails alone did not fail in a batch")
        if not singles:
            return
        least_error = 0 if self._dispatcher.model.is_cpu_only else _DEVICE_ROUNDING
        for name, array in arrays.items():
            wanted = {at: array_of(held_by(each[name])) for at, each in singles.items()}
            batch = self._total, array.shape
            layout = trust.layouts.setdefault(name, Layout(batch))
            if fault := layout.learn(batch, [(self._sizes[at], wanted[at].shape) for at in wanted]):
                raise self._ban_form(f"output {name!r} {fault}")
            parts = layout.split(array, self._total, self._sizes)
            if not (
                parts and trust.agree(name, [(parts[at], wanted[at]) for at in wanted], least_error)
            ):
                cause = "the model mixes rows"
                if len(self._total) > 1:
                    cause += ", or a pad value is wrong"
                raise self._ban_form(f"output {name!r} differs from a single run's: {cause}")
        whole = len(singles) == len(self.tickets)
        sizes = [self._sizes[at] for at in singles]
        trust.passed(aspects if whole else (), sizes, self._total[0], self._unpadded)

    def _after_a_failure(self, error: BaseException) -> _RunAlone:
        singles = [self._single(at) for at in range(len(self.tickets))]
        if not isinstance(error, RunCancelledError) and all(
            isinstance(single, RunResults) for single in singles
        ):
            return self._ban_form("a batch failed where each of its requests succeeded alone")
        return _RunAlone("a request of their batch failed, or was stopped")

    def _ban_form(self, reason: str) -> _RunAlone:
        """For this batch, and every later one of its form."""
        self._trust.refusal = reason
        return _RunAlone(reason)

    def _single(self, at: int) -> Outcome:
        if at not in self._singles:
            self._singles[at] = self._run(self._requests[at], [self.tickets[at]], self._sizes[at])
        return self._singles[at]

    def _run(self, request: Request, members: list[Ticket], sizes: Sizes) -> Outcome:
        control = RunControl()
        control.adapters, self._running = self._adapters, (control, members)
        gone = [ticket in self._gone for ticket in members]
        if all(gone) or (any(gone) and self._dispatcher.model.facts.loops):
            return error_for(RunCancelledError)
        self.runs, started = self.runs + 1, time.perf_counter()
        outcome = attempt(self._dispatcher, request, control)
        if isinstance(outcome, RunResults):
            self._form.costs.note(prod(sizes), time.perf_counter() - started)
        return outcome
