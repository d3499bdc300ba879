"""Measuring two sides in turns, so that a noisy machine disturbs both alike."""

import statistics
import time
from typing import NamedTuple

import numpy as np


class Row(NamedTuple):
    name: str
    ours: float
    theirs: float
    ratio: float  # above 1 is in our favour
    unit: str = "s"


def require_agreement(ours, theirs, tolerance=0):
    """`tolerance` is a share of the largest value, by which a rewritten model may differ too."""
    if isinstance(theirs, list | tuple):
        for pair in zip(ours, theirs, strict=True):
            require_agreement(*pair, tolerance)
    elif isinstance(theirs, dict) or np.asarray(theirs).dtype == object:
        np.testing.assert_equal(ours, theirs)
    else:
        margin = tolerance and tolerance * np.abs(theirs).max()
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5 + margin)


def in_turns(name, ours, theirs, rounds, unit="s"):
    """Each side is a function that returns one measurement. The ratio is the rounds' median."""
    samples = []
    for turn in range(rounds):
        step = 1 if turn % 2 else -1
        samples.append([side() for side in (ours, theirs)[::step]][::step])
    medians = [statistics.median(side) for side in zip(*samples, strict=True)]
    return Row(name, *medians, statistics.median(b / a for a, b in samples), unit)


def race(name, ours, theirs, *, rounds=21, seconds=0.03, rest=0.0, per=1, warm_up=5, tolerance=0):
    """Time two calls that must give the same result. `rest` lets spinning workers fall asleep."""
    for _ in range(warm_up):
        require_agreement(ours(), theirs(), tolerance)
    calls = max(1, round(seconds / _time(theirs, min(3, warm_up))))

    def side(call):
        def measure():
            if rest:
                time.sleep(rest)
                call()
            return _time(call, calls) / per

        return measure

    return in_turns(name, side(ours), side(theirs), rounds)


def _time(call, count):
    started = time.perf_counter()
    for _ in range(count):
        call()
    return (time.perf_counter() - started) / count
