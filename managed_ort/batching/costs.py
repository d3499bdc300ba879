"""How much padding is worth a run saved.

A run takes a fixed time, and a time for each *position*: a row, at one place along its lengths.
Merging a request saves the first, and its padding costs the second. For MiniLM on a CPU the fixed
time is worth 16 tokens, and on a GPU it is worth thousands, so their ratio is measured.
"""

import math
from collections.abc import Sequence

_LEAST_OVERHEAD = 8  # positions; until runs of different sizes have been timed
_LARGEST = 32  # times the overhead. A larger batch gains under 3%, and falls out of the caches


class Costs:
    def __init__(self) -> None:
        # The least times, since a busy machine only ever adds to them.
        self._per_position = math.inf
        self._fastest_run = math.inf, 0  # its seconds and its positions

    def note(self, positions: int, seconds: float) -> None:
        self._per_position = min(self._per_position, seconds / positions)
        self._fastest_run = min(self._fastest_run, (seconds, positions))

    def overhead(self) -> float:
        """The fixed time of a run, in positions."""
        seconds, positions = self._fastest_run
        timed = positions and self._per_position
        return max(seconds / self._per_position - positions if timed else 0, _LEAST_OVERHEAD)

    def choose(
        self, sizes: Sequence[tuple[int, ...]], most_rows: int, most_requests: int
    ) -> list[int]:
        """Which of some requests to merge: the first, and those whose lengths are nearest to it."""
        overhead, extents = self.overhead(), [math.prod(each[1:]) for each in sizes]
        chosen, (rows, *longest) = [0], sizes[0]
        for at in sorted(range(1, len(sizes)), key=lambda at: abs(extents[at] - extents[0])):
            if len(chosen) >= most_requests or rows >= most_rows:
                break
            more_rows, *lengths = sizes[at]
            longer = list(map(max, longest, lengths))
            grown = (rows + more_rows) * math.prod(longer)
            padding = grown - rows * math.prod(longest) - more_rows * extents[at]
            too_large = len(chosen) > 1 and grown > _LARGEST * overhead
            if rows + more_rows <= most_rows and padding <= overhead and not too_large:
                chosen.append(at)
                rows, longest = rows + more_rows, longer
        return chosen
