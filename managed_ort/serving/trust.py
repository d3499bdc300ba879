"""The evidence that a form of batch gives each request the answer that it would get alone."""

import math
from collections.abc import Collection, Sequence

import numpy as np

from managed_ort._untyped import Array
from managed_ort.serving.layouts import Layout

# Something in which the requests of a batch can differ: an input's values, by its name, or a
# length, by its place in the sizes.
Aspect = str | int
_CHECKS_NEEDED = 3  # batches that pass whole, for each aspect
_TRIAL_REQUESTS = 4  # in a batch, until then, since each runs twice
_BETWEEN_CHECKS = 32  # batches
_MOST_SHAPES = 1024


class Trust:
    """Lanes share it. A race between them can lose evidence, but cannot make any up."""

    def __init__(self, inputs: Sequence[str], length_count: int) -> None:
        self.refusal: str | None = None  # why its requests run alone from now on
        self.layouts: dict[str, Layout] = {}  # by output
        self.on_trial = True
        self._checks_left: dict[Aspect, int] = dict.fromkeys(
            [*inputs, *range(1, 1 + length_count)], _CHECKS_NEEDED
        )
        # What has passed: the smallest of each size, the most rows, and the unpadded shapes.
        self._smallest: Sequence[float] = [math.inf] * (1 + length_count)
        self._most_rows = 0
        self._shapes: set[object] = set()
        self._batches = 0
        self._magnitudes: dict[str, list[float]] = {}  # of each output, in the last checks

    @property
    def most_requests(self) -> float:
        return _TRIAL_REQUESTS if self.on_trial else math.inf

    def unproven(self) -> list[Aspect]:
        return [aspect for aspect, left in self._checks_left.items() if left > 0]

    def spot_checks(
        self, sizes: Sequence[tuple[int, ...]], rows: int, unpadded: object
    ) -> set[int]:
        """Which requests of a trusted batch to run alone too: what is new, and now and then any."""
        self._batches += 1
        chosen = set()
        for smallest, column in zip(self._smallest, zip(*sizes, strict=True), strict=True):
            if min(column) < smallest:  # padding may hide that it is too short for the model
                chosen |= {at for at, size in enumerate(column) if size < smallest}
        if rows > self._most_rows or unpadded not in self._shapes:
            chosen.add(len(sizes) - 1)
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
        rows: int,
        unpadded: object,
    ) -> None:
        for aspect in aspects:
            self._checks_left[aspect] -= 1
            if isinstance(aspect, str) and self._checks_left[aspect] <= 0:
                self.on_trial = False
        self._smallest = list(map(min, self._smallest, *sizes))
        self._most_rows = max(self._most_rows, rows)
        if len(self._shapes) >= _MOST_SHAPES:
            self._shapes.clear()
        self._shapes.add(unpadded)

    def agree(self, output: str, pairs: Sequence[tuple[Array, Array]], least_error: float) -> bool:
        """Whether each (merged, single) pair is equal within the rounding of its type."""
        dtype = pairs[0][1].dtype
        if "float" not in dtype.name:
            return all(np.array_equal(*pair) for pair in pairs)
        # Rounding errors go with the size of the terms, not of their sum, which may be near 0.
        magnitudes = [_magnitude(single) for _, single in pairs]
        self._magnitudes[output] = recent = (self._magnitudes.get(output, []) + magnitudes)[-64:]
        usual = sorted(recent)[(len(recent) - 1) // 2]
        error = max(_ROUNDING.get(dtype.name, _COARSE_ROUNDING), least_error)
        return all(
            np.allclose(
                merged.astype(float), single.astype(float), 0, error * max(own, usual), True
            )
            for (merged, single), own in zip(pairs, magnitudes, strict=True)
        )


# A float64 output may have been computed in float32.
_ROUNDING = {"float64": 1e-4, "float32": 1e-4, "float16": 1e-2}
_COARSE_ROUNDING = 3e-2


def _magnitude(array: Array) -> float:
    values = np.abs(array.astype(float))
    return float(values.max(initial=0, where=np.isfinite(values)))
