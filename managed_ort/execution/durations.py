"""What earlier runs tell about how long the next one will take.

Two decisions depend on that.

- A run under 20 µs is *brief*. It keeps the GIL, because handing the GIL to another thread and back
  would take as long as the run. Nothing can interrupt such a run, so the graph must prove that its
  cost is fixed by the input shapes.
- A run that is estimated to take under 5 ms stays on the main thread, although the application has
  a SIGINT handler of its own. A wrong guess only delays that handler, so no proof is needed.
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
_MAIN_THREAD_NANOSECONDS = 5_000_000  # above this, moving to a worker thread costs under 1%
_MOST_BRIEF_KEYS = 4096


class Durations:
    """The record of one signature's runs. Threads share it, and a race only loses an entry."""

    def __init__(self, steering_slots: Sequence[int] | None, has_loops: bool) -> None:
        """`steering_slots` is None unless the graph proves that the cost is fixed."""
        self.steering_slots = steering_slots
        self.brief_keys: set[CostKey] = set()
        self._has_loops = has_loops
        self._main_thread_size = -1  # the most input elements with which a run may stay there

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

    def may_stay_on_main_thread(self, inputs: Sequence[Present]) -> bool:
        """Whether inputs at least this large have run quickly enough for that."""
        return _size_of(inputs) <= self._main_thread_size

    def note_for_estimate(self, inputs: Sequence[Present], nanoseconds: int) -> None:
        size = _size_of(inputs)
        if nanoseconds > _MAIN_THREAD_NANOSECONDS or self._has_loops:
            self._main_thread_size = min(self._main_thread_size, size - 1)
        else:
            self._main_thread_size = max(self._main_thread_size, size)


def _size_of(inputs: Sequence[Present]) -> int:
    size = 0
    for value in inputs:
        size += value.size if isinstance(value, ndarray) else math.prod(value.shape or ())
    return size
