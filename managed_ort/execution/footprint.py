"""Finding buffers that overlap. A language model binds hundreds, so we sort them by address."""

import bisect
import itertools
from collections.abc import Mapping

from numpy import ndarray

from managed_ort._native.memory import address_of
from managed_ort.values.kinds.device_memory import is_on_cuda
from managed_ort.values.kinds.payload import NativeValue


class Footprint:
    """The memory that some contiguous arrays and native values occupy."""

    def __init__(self, buffers: Mapping[int, object]) -> None:
        """Each buffer has a number, by which `overlapping_pair` reports it."""
        self._spans: list[tuple[int, int, int]] = []  # start, end and number, in order
        for number, buffer in buffers.items():
            if span := span_of(buffer):
                bisect.insort(self._spans, (*span, number))

    def overlapping_pair(self) -> tuple[int, int] | None:
        """The numbers of two of these buffers that overlap, if any do."""
        for (_, end, first), (start, _, second) in itertools.pairwise(self._spans):
            if start < end:
                return first, second
        return None

    def overlaps(self, buffer: object) -> bool:
        """Whether another buffer overlaps one of these, given that they do not overlap."""
        span = span_of(buffer)
        if span is None:
            return False
        start, end = span
        # Of the spans that start before the buffer ends, the last one reaches furthest.
        earlier = bisect.bisect_left(self._spans, (end,))
        return earlier > 0 and self._spans[earlier - 1][1] > start


def span_of(buffer: object) -> tuple[int, int] | None:
    """The addresses at which a buffer starts and ends, or None if it takes no memory."""
    if isinstance(buffer, ndarray) and buffer.size:
        start = address_of(buffer)
        return start, start + buffer.nbytes
    if is_on_cuda(buffer):  # CUDA's addresses are distinct from the host's
        return (buffer.address, buffer.address + buffer.byte_count) if buffer.byte_count else None
    if isinstance(buffer, NativeValue):
        # Any other native value can overlap only itself, so its Python object stands for it.
        return id(buffer), id(buffer) + 1
    return None
