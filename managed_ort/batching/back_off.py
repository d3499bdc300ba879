"""Smaller batches for a while, after one that failed although each of its requests was good.

The cause may pass, as a lack of memory does. It may also last, so each new failure doubles the
time until a large batch is tried again.
"""

import math

_FIRST_DURATION = 32  # in batches
_LONGEST_DURATION = 32_768


class BackOff:
    """The lock of the batcher's queue guards it."""

    def __init__(self) -> None:
        self._most_work = math.inf
        self._batches_left = 0
        self._next_duration = _FIRST_DURATION

    def start(self, most_work: float) -> None:
        self._most_work = most_work
        self._batches_left = self._next_duration
        self._next_duration = min(2 * self._next_duration, _LONGEST_DURATION)

    def limit_for_next_batch(self) -> float:
        """The most work that the next batch may be. Each call counts as one batch."""
        if not self._batches_left:
            return math.inf
        self._batches_left -= 1
        return self._most_work
