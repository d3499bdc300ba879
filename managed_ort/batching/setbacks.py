"""Smaller batches for a while, after one that failed although its requests were good.

The cause may pass, as a lack of memory does, or be a shape that some operator takes only singly.
"""

import math

_FIRST_WAIT, _LONGEST_WAIT = 32, 32_768  # turns
_MOST_CLASSES = 1024


class Setbacks:
    def __init__(self) -> None:
        # By size class: the most requests to merge, the turns that this has left, and those it had.
        self._limits: dict[object, list[int]] = {}

    def __bool__(self) -> bool:
        return bool(self._limits)

    def note(self, size_class: object, most_requests: int) -> None:
        """The wait doubles each time."""
        earlier = self._limits.get(size_class)
        wait = min(2 * earlier[2], _LONGEST_WAIT) if earlier else _FIRST_WAIT
        if len(self._limits) >= _MOST_CLASSES:
            self._limits = {}
        self._limits[size_class] = [most_requests, wait, wait]

    def take_turn(self, size_class: object) -> float:
        """The most requests that this turn may merge."""
        limit = self._limits.get(size_class)
        if not (limit and limit[1]):
            return math.inf
        limit[1] -= 1
        return limit[0]
