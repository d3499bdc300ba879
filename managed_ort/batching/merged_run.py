"""One run for several requests, and whatever single runs it takes to trust its answers."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING

from numpy import ndarray

from managed_ort._untyped import Array
from managed_ort.batching.forms import total_of
from managed_ort.batching.layouts import Layout, Sample
from managed_ort.batching.rows import are_equal, array_of, has_rows, part_like
from managed_ort.batching.trust import Aspect
from managed_ort.errors import OnnxRuntimeError, RunCancelledError
from managed_ort.values.kinds.payload import summary
from managed_ort.values.results import RunResults, payloads_of, results_of

if TYPE_CHECKING:
    from managed_ort.batching.batch import Batch

Outcome = RunResults | BaseException
_DEVICE_ROUNDING = 1e-2  # an accelerator may pick kernels of half precision by the batch's size


class RunAlone(Exception):
    """The requests get the answers of single runs, for the reason in the message."""


class MergedRun:
    def __init__(self, batch: Batch, members: range) -> None:
        self._batch, self._members = batch, members
        self._requests = batch.requests[members.start : members.stop]
        self._sizes = [key.sizes for key in batch.keys[members.start : members.stop]]
        self._total, key = total_of(self._sizes), batch.keys[0]
        self._form, self._trust, self._context = key.form, key.form.trust, key.context
        self._feed = key.shared | key.form.merge(self._requests, self._total)
        # For each aspect in doubt in which the requests differ, one that shows it.
        self._witnesses = {
            aspect: at
            for aspect in self._trust.in_doubt(self._context)
            if (at := self._odd_one(aspect)) is not None
        }

    def answers(self) -> list[Outcome] | BaseException:
        """Each request's outcome, or the merged run's failure. It may raise `RunAlone`."""
        batch, trust, signature = self._batch, self._trust, self._requests[0].signature
        aspects = trust.unproven(self._witnesses)
        # Equal requests prove nothing, neither of a form nor of a context that is new to it.
        untried = not aspects if trust.on_trial else not trust.knows(self._context)
        if untried and all(self._odd_one(given) is None for given in self._form.inputs):
            raise RunAlone("equal requests cannot show that merging is safe")
        request = batch.runner.check(self._feed, signature.output_names)
        if not isinstance(
            results := batch.run_once(request, self._members, self._total), RunResults
        ):
            return results
        payloads = payloads_of(results)
        for name, payload in payloads.items():
            if not has_rows(payload):
                raise self._ban_form(
                    f"output {name!r} is {summary(payload)}, which cannot be split"
                )
        arrays = {name: array_of(payload) for name, payload in payloads.items()}
        parts = None if aspects else self._split(arrays)
        if parts is None:
            self._check(arrays, range(len(self._members)), aspects)
        elif suspects := trust.spot_checks(self._sizes, self._total) | self._showing():
            self._check(arrays, suspects, ())
        if trust.refusal:  # from another lane
            raise RunAlone(trust.refusal)
        if parts is None:
            return [batch.single(at) for at in self._members]
        columns = [
            each if type(payload) is ndarray else [part_like(payload, part) for part in each]
            for payload, each in zip(payloads.values(), parts, strict=True)
        ]
        answers: list[Outcome] = [
            results_of(signature.positions, row) for row in zip(*columns, strict=True)
        ]
        for at in batch.singles.keys() & self._members if batch.singles else ():
            answers[at - self._members.start] = batch.singles[at]
        return answers

    def _odd_one(self, aspect: Aspect) -> int | None:
        """If the requests differ in it: the shortest, or one whose values are not the first's."""
        if isinstance(aspect, int):
            lengths = [sizes[aspect] for sizes in self._sizes]
            return lengths.index(least) if (least := min(lengths)) < self._total[aspect] else None
        joined = self._feed[aspect.name]
        if are_equal(joined, joined.take([0], aspect.batch_axis)):  # every row is the same
            return None
        arrays = (array_of(request.inputs[aspect.slot]) for request in self._requests)
        first = next(arrays)
        for at, each in enumerate(arrays, 1):
            if first.shape != each.shape or not are_equal(first, each):
                return at
        return None

    def _showing(self) -> set[int]:
        """With the first too, since a maximum over the batch leaves one request as it is."""
        return {0, *self._witnesses.values()} if self._witnesses else set()

    def _split(self, arrays: dict[str, Array]) -> list[Sequence[Array]] | None:
        """For each output, each request's part."""
        parts = []
        for name, array in arrays.items():
            layout = self._trust.layouts.get(name)
            if not layout or not (
                views := layout.split(array, self._total, self._sizes, self._context)
            ):
                return None
            parts.append(views)
        return parts

    def _check(
        self, arrays: dict[str, Array], suspects: Iterable[int], aspects: Collection[Aspect]
    ) -> None:
        """Run some requests alone too, and then trust the form more, or not at all."""
        trust, singles = self._trust, dict[int, dict[str, Array]]()
        for at in suspects:
            if isinstance(single := self._batch.single(self._members[at]), RunResults):
                singles[at] = {name: array_of(each) for name, each in payloads_of(single).items()}
            elif _is_its_own_fault(single) and trust.has_passed_as_small_as(self._sizes[at]):
                raise self._ban_form("a request that fails alone did not fail in a batch")
        if not singles:
            return
        for name, array in arrays.items():
            self._compare(name, array, {at: outputs[name] for at, outputs in singles.items()})
        sizes = [self._sizes[at] for at in singles]
        whole = len(singles) == len(self._members)
        trust.passed(aspects if whole else (), sizes, self._total)
        if self._witnesses and singles.keys() >= self._showing():
            trust.passed_in(self._context, self._witnesses)

    def _compare(self, name: str, array: Array, singles: dict[int, Array]) -> None:
        batch = Sample(self._total, array.shape)
        layout = self._trust.layouts.setdefault(name, Layout(batch))
        samples = [Sample(self._sizes[at], single.shape) for at, single in singles.items()]
        if fault := layout.learn(batch, samples, self._context):
            raise self._ban_form(f"output {name!r} {fault}")
        parts = layout.split(array, self._total, self._sizes, self._context)
        pairs = [(parts[at], single) for at, single in singles.items()] if parts else []
        least_error = 0 if self._batch.runner.session.is_cpu_only else _DEVICE_ROUNDING
        if not (pairs and self._trust.agree(name, pairs, least_error)):
            cause = "the model mixes rows"
            if len(self._total) > 1:
                cause += ", or a pad value is wrong"
            raise self._ban_form(f"output {name!r} differs from a single run's: {cause}")

    def _ban_form(self, reason: str) -> RunAlone:
        self._trust.refusal = reason
        return RunAlone(reason)


def _is_its_own_fault(failure: BaseException) -> bool:
    return isinstance(failure, OnnxRuntimeError) and not isinstance(
        failure, RunCancelledError | MemoryError
    )
