"""What earlier runs tell about how long the next one will take.

Two decisions depend on that.

- A *brief* run keeps the GIL, because handing the GIL to another thread and back would take as
  long as the run. Nothing can interrupt such a run, so the graph must prove that its cost is fixed
  by the input shapes.
- A run that is *expected to be short* stays on the main thread, although the application has a
  SIGINT handler of its own. A wrong guess only delays that handler, so an estimate is enough.
"""

import math
from collections.abc import Sequence

from numpy import ndarray

from managed_ort.values.kinds.payload import Present

# The shapes of a run's inputs, followed by the bytes of its steering inputs. An input *steers* if
# its values decide a shape or a branch, as a sample rate does. Runs with equal keys do equal work.
CostKey = tuple[object, ...]

MOST_STEERING_ELEMENTS = 8
_BRIEF_NANOSECONDS = 20_000
_SHORT_NANOSECONDS = 5_000_000  # above this, moving a run to a worker thread costs under 1%
_MOST_BRIEF_KEYS = 4096


class Durations:
    """The record of one signature's runs. Threads share it, and a race only loses an entry."""

    def __init__(self, steering_slots: Sequence[int] | None, has_loops: bool) -> None:
        """`steering_slots` is None unless the graph proves that the cost is fixed."""
        self.steering_slots = steering_slots
        self.brief_keys: set[CostKey] = set()
        self._has_loops = has_loops
        self._largest_short_size = -1  # in elements, over all inputs

    def cost_key(self, inputs: Sequence[Present]) -> CostKey | None:
        """What decides the cost of a run on these inputs, or None if that is not proved."""
        if self.steering_slots is None:
            return None
        key: CostKey = ()
        for value in inputs:
            key += (value.shape,)
        for slot in self.steering_slots:
            value = inputs[slot]
            if not isinstance(value, ndarray) or value.size > MOST_STEERING_ELEMENTS:
                return None
            key += (value.tobytes(),)
        return key

    def note(self, key: CostKey | None, nanoseconds: int) -> bool:
        """Record a run, and return whether runs with its key are brief."""
        if key is not None and nanoseconds < _BRIEF_NANOSECONDS:
            if len(self.brief_keys) >= _MOST_BRIEF_KEYS:
                self.brief_keys = set()
            self.brief_keys.add(key)
        return key in self.brief_keys

    def is_expected_short(self, inputs: Sequence[Present]) -> bool:
        """Whether inputs at least this large have given a short run."""
        return _size_of(inputs) <= self._largest_short_size

    def note_for_estimate(self, inputs: Sequence[Present], nanoseconds: int) -> None:
        size = _size_of(inputs)
        if nanoseconds > _SHORT_NANOSECONDS or self._has_loops:
            self._largest_short_size = min(self._largest_short_size, size - 1)
        else:
            self._largest_short_size = max(self._largest_short_size, size)


def _size_of(inputs: Sequence[Present]) -> int:
    size = 0
    for value in inputs:
        size += value.size if isinstance(value, ndarray) else math.prod(value.shape or ())
    return size
