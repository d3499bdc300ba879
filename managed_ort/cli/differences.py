"""How far apart two results are."""

from typing import NamedTuple

import numpy as np

from managed_ort._untyped import Array, UserData
from managed_ort.cli.output_files import storable

_BLOCK = 1 << 20  # elements at a time, so that float64 copies of a large tensor stay small


class Tolerance(NamedTuple):
    absolute: float
    relative: float


class Difference(NamedTuple):
    absolute: float = 0.0  # the largest of each
    relative: float = 0.0
    outside: int = 0  # how many elements are beyond the tolerance
    total: int = 0
    mismatch: str = ""  # why the two cannot be compared at all

    @property
    def matters(self) -> bool:
        return bool(self.outside or self.mismatch)

    def __str__(self) -> str:
        if self.mismatch:
            return f"DIFFERS: {self.mismatch}"
        verdict = f"DIFFERS in {self.outside:,} of {self.total:,}" if self.outside else "agrees"
        if self.outside and not self.absolute:  # strings
            return verdict
        return f"{verdict}, absolute {self.absolute:.3g}, relative {self.relative:.3g}"


def between(a: UserData, b: UserData, tolerance: Tolerance) -> Difference:
    """For two values as `to_python()` gives them. Relative differences are taken against `a`."""
    a, b = (each.toarray() if hasattr(each, "toarray") else each for each in (a, b))  # if sparse
    if type(a) is not type(b) or _layout(a) != _layout(b):
        return Difference(mismatch=f"{_layout(a)} against {_layout(b)}")
    if isinstance(a, np.ndarray):
        a, b = a.reshape(-1), b.reshape(-1)
        blocks = (slice(start, start + _BLOCK) for start in range(0, a.size, _BLOCK))
        return _largest([_of_arrays(a[block], b[block], tolerance) for block in blocks])
    if isinstance(a, dict):
        if a.keys() != b.keys():
            return Difference(mismatch="the maps have other keys")
        return between(_values_of(a), _values_of(b), tolerance)
    return _largest([between(*pair, tolerance) for pair in zip(a or (), b or (), strict=True)])


def _layout(value: UserData) -> str:
    """What must be equal. Numbers of different types can be compared."""
    if isinstance(value, np.ndarray):
        return f"{'strings' if value.dtype == object else 'numbers'} {list(value.shape)}"
    if value is None:
        return "an empty optional"
    return f"a {'map' if isinstance(value, dict) else 'sequence'} of {len(value)}"


def _values_of(mapping: dict[UserData, UserData]) -> Array:
    values = list(mapping.values())
    return np.array(values, object if values and isinstance(values[0], str) else None)


def _of_arrays(a: Array, b: Array, tolerance: Tolerance) -> Difference:
    if a.dtype == object:
        return Difference(outside=int(np.count_nonzero(a != b)), total=a.size)
    a, b = storable(a), storable(b)
    unequal = (a != b) & ((a == a) | (b == b))  # two NaNs agree
    first, second = a[unequal].astype(np.float64), b[unequal].astype(np.float64)
    whole = a.dtype.kind != "f" and b.dtype.kind != "f"
    with np.errstate(all="ignore"):
        gap = np.maximum(abs(first - second), whole)  # float64 may round two integers to one
        gap[np.isnan(gap)] = np.inf
        relative = np.where(np.isinf(gap), np.inf, gap / abs(first))
        # An id or a label that is 0.01% off is another one.
        allowed = tolerance.absolute + (0 if whole else tolerance.relative * abs(first))
    outside = int(np.count_nonzero(np.isinf(gap) | (gap > allowed)))
    return Difference(gap.max(initial=0), relative.max(initial=0), outside, a.size)


def _largest(parts: list[Difference]) -> Difference:
    absolute, relative, outside, total, mismatches = zip(Difference(), *parts, strict=True)
    mismatch = next(filter(None, mismatches), "")
    return Difference(max(absolute), max(relative), sum(outside), sum(total), mismatch)
