"""Whether buffers overlap, without comparing every pair: a language model binds hundreds."""

import bisect
import itertools
from collections.abc import Mapping

from numpy import ndarray

from managed_ort._native.memory import address_of
from managed_ort.values.kinds.payload import NativeValue


class Footprint:
    """The memory of some contiguous arrays and native values, each of which has a number."""

    def __init__(self, buffers: Mapping[int, object]) -> None:
        self._spans: list[tuple[int, int, int]] = []
        for number, buffer in buffers.items():
            if span := span_of(buffer):
                bisect.insort(self._spans, (*span, number))

    def clash(self) -> tuple[int, int] | None:
        """The numbers of two buffers that overlap."""
        for (_, end, first), (start, _, second) in itertools.pairwise(self._spans):
            if start < end:
                return first, second
        return None

    def touches(self, buffer: object) -> bool:
        """Whether another buffer overlaps one of these, which must not clash."""
        if not (span := span_of(buffer)):
            return False
        before_its_end = bisect.bisect_left(self._spans, (span[1],))
        return before_its_end > 0 and self._spans[before_its_end - 1][1] > span[0]


def span_of(buffer: object) -> tuple[int, int] | None:
    """Where a buffer starts and ends, if it takes any room."""
    if isinstance(buffer, ndarray):
        return ((start := address_of(buffer)), start + buffer.nbytes) if buffer.size else None
    if isinstance(buffer, NativeValue):  # which overlaps only itself
        return id(buffer), id(buffer) + 1
    return None
