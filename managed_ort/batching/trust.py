"""The evidence that a form of batch gives each request the answer that it would get alone."""

import math
from collections.abc import Collection, Iterable, Sequence

import numpy as np

from managed_ort._untyped import Array
from managed_ort.batching.axes import BatchedInput
from managed_ort.batching.layouts import MOST_CONTEXTS, Layout

# Something in which the requests of a batch can differ: an input's values, or a length, by its
# place in the sizes.
Aspect = BatchedInput | int
_CHECKS_NEEDED = 3  # batches that pass whole, for each aspect
_TRIAL_REQUESTS = 4  # in a batch, until then, since each runs twice
_BETWEEN_CHECKS = 32  # batches
# A float64 output may have been computed in float32.
_ROUNDING, _COARSE_ROUNDING = {"float64": 1e-4, "float32": 1e-4, "float16": 1e-2}, 3e-2
_LEAST_MASK = 5e3  # the smallest in use is -1e4, to which the value is added


class Trust:
    """Lanes share it. A race between them can lose evidence, but cannot make any up."""

    def __init__(self, inputs: Sequence[BatchedInput], length_count: int) -> None:
        self.refusal: str | None = None  # why its requests run alone from now on
        self.layouts: dict[str, Layout] = {}  # by output
        self.on_trial = True
        self._checks_left: dict[Aspect, int] = dict.fromkeys(
            [*inputs, *range(1, 1 + length_count)], _CHECKS_NEEDED
        )
        # What has passed: the least of each size in a request, and the most in a batch.
        self._smallest: Sequence[float] = [math.inf] * (1 + length_count)
        self._largest: Sequence[int] = [0] * (1 + length_count)
        self._shown: dict[object, set[Aspect]] = {}  # by context, in which the model may be another
        self._batches = 0
        self._magnitudes: dict[str, list[float]] = {}  # of each output, in the last checks

    @property
    def most_requests(self) -> float:
        return _TRIAL_REQUESTS if self.on_trial else math.inf

    def in_doubt(self, context: object) -> list[Aspect]:
        shown = self._shown.get(context, ())
        return [each for each, left in self._checks_left.items() if left > 0 or each not in shown]

    def unproven(self, aspects: Iterable[Aspect]) -> list[Aspect]:
        """Those for which a whole batch must be checked, in whatever context."""
        return [aspect for aspect in aspects if self._checks_left[aspect] > 0]

    def knows(self, context: object) -> bool:
        return context in self._shown

    def spot_checks(self, sizes: Sequence[tuple[int, ...]], total: tuple[int, ...]) -> set[int]:
        """Which requests of a trusted batch to run alone too: what is new, and now and then any."""
        self._batches += 1
        chosen = set()
        for at, column in enumerate(zip(*sizes, strict=True)):
            if min(column) < self._smallest[at]:  # padding may hide that it is too short
                chosen |= {each for each, size in enumerate(column) if size < self._smallest[at]}
            if total[at] > self._largest[at]:  # the one that the batch is least like
                chosen.add(column.index(min(column)))
        if self._batches % _BETWEEN_CHECKS == 0:
            chosen.add(self._batches // _BETWEEN_CHECKS % len(sizes))
        return chosen

    def has_passed_as_small_as(self, sizes: tuple[int, ...]) -> bool:
        """Whether requests as small as this one have passed."""
        return all(size >= least for size, least in zip(sizes, self._smallest, strict=True))

    def passed(
        self,
        aspects: Collection[Aspect],
        sizes: Sequence[tuple[int, ...]],
        total: tuple[int, ...],
    ) -> None:
        for aspect in aspects:
            self._checks_left[aspect] -= 1
            if isinstance(aspect, BatchedInput) and self._checks_left[aspect] <= 0:
                self.on_trial = False
        self._smallest = list(map(min, self._smallest, *sizes))
        self._largest = list(map(max, self._largest, total))

    def passed_in(self, context: object, aspects: Iterable[Aspect]) -> None:
        if len(self._shown) >= MOST_CONTEXTS:
            self._shown.clear()
        self._shown.setdefault(context, set()).update(aspects)

    def agree(self, output: str, pairs: Sequence[tuple[Array, Array]], least_error: float) -> bool:
        """Whether each (merged, single) pair is equal within the rounding of its type."""
        dtype = pairs[0][1].dtype
        if "float" not in dtype.name:
            return all(np.array_equal(*pair) for pair in pairs)
        pairs = [(merged.astype(float), single.astype(float)) for merged, single in pairs]
        # Rounding errors go with the size of the terms, not of their sum, which may be near 0.
        magnitudes = [_magnitude(*pair) for pair in pairs]
        self._magnitudes[output] = recent = (self._magnitudes.get(output, []) + magnitudes)[-64:]
        usual = sorted(recent)[(len(recent) - 1) // 2]
        error = max(_ROUNDING.get(dtype.name, _COARSE_ROUNDING), least_error)
        return all(
            (
                np.isclose(merged, single, rtol=0, atol=error * max(own, usual), equal_nan=True)
                | np.isclose(merged, single, rtol=error, atol=0)  # for masks
            ).all()
            for (merged, single), own in zip(pairs, magnitudes, strict=True)
        )


def _magnitude(merged: Array, single: Array) -> float:
    """The largest value, apart from masks such as -1e9, beside which any error would look small."""
    sizes = np.abs(single)
    counts = np.isfinite(sizes) & ((sizes < _LEAST_MASK) | ((single > 0) & (merged != single)))
    return float(sizes.max(initial=0, where=counts))
