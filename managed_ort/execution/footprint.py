"""Whether buffers overlap, without comparing every pair: a language model binds hundreds."""

import bisect
import itertools
from collections.abc import Iterable

import numpy as np

from managed_ort._native.memory import address_of
from managed_ort.values.payload import NativeValue


class Footprint:
    """The memory of some contiguous arrays and native values."""

    def __init__(self, buffers: Iterable[object]) -> None:
        spans = ((_span(buffer), index) for index, buffer in enumerate(buffers))
        self._spans = sorted((*span, index) for span, index in spans if span)

    def clash(self) -> tuple[int, int] | None:
        """The indices of two buffers that overlap."""
        for (_, end, first), (start, _, second) in itertools.pairwise(self._spans):
            if start < end:
                return first, second
        return None

    def touches(self, buffer: object) -> bool:
        """Whether another buffer overlaps one of these, which must not clash."""
        if not (span := _span(buffer)):
            return False
        before_its_end = bisect.bisect_left(self._spans, (span[1],))
        return before_its_end > 0 and self._spans[before_its_end - 1][1] > span[0]


def _span(buffer: object) -> tuple[int, int] | None:
    if isinstance(buffer, np.ndarray) and buffer.size:
        return (start := address_of(buffer)), start + buffer.nbytes
    if isinstance(buffer, NativeValue):  # which overlaps only itself
        return id(buffer), id(buffer) + 1
    return None
