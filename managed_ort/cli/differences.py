"""Measures how far apart two results are."""

import math
from collections.abc import Iterable

import attrs
import numpy as np

from managed_ort import SparseArray
from managed_ort._untyped import Array, UserData
from managed_ort.cli.npz_files import widened

# Arrays are compared this many elements at a time, so that their float64 copies stay small.
_BLOCK_SIZE = 1 << 20


@attrs.frozen
class Tolerance:
    absolute: float
    relative: float


@attrs.frozen(kw_only=True)
class Difference:
    """The result of comparing two values, `a` and `b`."""

    largest_absolute: float = 0.0
    largest_relative: float = 0.0
    elements: int = 0
    elements_outside_tolerance: int = 0
    # The three sums that the cosine similarity needs. They are zero for integers and strings.
    sum_ab: float = 0.0
    sum_aa: float = 0.0
    sum_bb: float = 0.0
    # Why the values cannot be compared element by element, if they cannot.
    mismatch: str = ""

    @property
    def agrees(self) -> bool:
        return not self.elements_outside_tolerance and not self.mismatch

    @property
    def cosine(self) -> float | None:
        """The cosine similarity, or None where it is undefined, as for a tensor of zeros."""
        norms = math.sqrt(self.sum_aa) * math.sqrt(self.sum_bb)
        return self.sum_ab / norms if 0 < norms < math.inf else None

    def __str__(self) -> str:
        if self.mismatch:
            return f"DIFFERS: {self.mismatch}"
        verdict = "agrees"
        if not self.agrees:
            verdict = f"DIFFERS in {self.elements_outside_tolerance:,} of {self.elements:,}"
            if not self.largest_absolute:  # Strings differ without a distance.
                return verdict
        text = (
            f"{verdict}, absolute {self.largest_absolute:.3g}, relative {self.largest_relative:.3g}"
        )
        return text if self.cosine is None else f"{text}, cosine {self.cosine:.6f}"


def between(a: UserData, b: UserData, tolerance: Tolerance) -> Difference:
    """Compare two values as `to_python()` gives them. Relative differences are relative to `a`."""
    if isinstance(a, SparseArray):
        a = a.toarray()
    if isinstance(b, SparseArray):
        b = b.toarray()
    if _structure(a) != _structure(b):
        return Difference(mismatch=f"{_structure(a)} against {_structure(b)}")
    if a is None:
        return Difference()
    if isinstance(a, np.ndarray):
        flat_a = a.reshape(-1)
        flat_b = b.reshape(-1)
        blocks = (slice(start, start + _BLOCK_SIZE) for start in range(0, a.size, _BLOCK_SIZE))
        return _combined(_between_arrays(flat_a[at], flat_b[at], tolerance) for at in blocks)
    if isinstance(a, dict):
        if a.keys() != b.keys():
            return Difference(mismatch="the maps have other keys")
        return between(_values_at(a, a), _values_at(a, b), tolerance)
    return _combined(between(*pair, tolerance) for pair in zip(a, b, strict=True))


def _structure(value: UserData) -> str:
    """What two values must share to be comparable. Their numeric types may differ."""
    if isinstance(value, np.ndarray):
        return f"{'strings' if value.dtype == object else 'numbers'} {list(value.shape)}"
    if value is None:
        return "an empty optional"
    return f"a {'map' if isinstance(value, dict) else 'sequence'} of {len(value)}"


def _values_at(keys: Iterable[UserData], mapping: dict[UserData, UserData]) -> Array:
    values = [mapping[key] for key in keys]
    return np.array(values, object if values and isinstance(values[0], str) else None)


def _between_arrays(a: Array, b: Array, tolerance: Tolerance) -> Difference:
    if a.dtype == object:
        return Difference(elements=a.size, elements_outside_tolerance=int(np.count_nonzero(a != b)))
    a = widened(a)
    b = widened(b)
    are_integers = a.dtype.kind != "f" and b.dtype.kind != "f"
    unequal = (a != b) & ~(np.isnan(a) & np.isnan(b))
    unequal_a = a[unequal].astype(np.float64)
    unequal_b = b[unequal].astype(np.float64)
    with np.errstate(all="ignore"):
        gap = abs(unequal_a - unequal_b)
        gap[np.isnan(gap)] = np.inf
        allowed: UserData = tolerance.absolute
        if are_integers:
            # float64 can round two large integers to the same number. There is no relative
            # tolerance, because an id that is 0.01% off is another id.
            gap = np.maximum(gap, 1)
        else:
            allowed += tolerance.relative * abs(unequal_a)
        relative_gap = np.where(np.isinf(gap), np.inf, gap / abs(unequal_a))
        difference = Difference(
            largest_absolute=gap.max(initial=0),
            largest_relative=relative_gap.max(initial=0),
            elements=a.size,
            elements_outside_tolerance=int(np.count_nonzero(np.isinf(gap) | (gap > allowed))),
        )
        if are_integers:
            return difference
        # Infinities and NaNs that both sides have, such as masked logits, are left out.
        counted = unequal | np.isfinite(a)
        a = a[counted].astype(np.float64)
        b = b[counted].astype(np.float64)
        return attrs.evolve(
            difference, sum_ab=float(a @ b), sum_aa=float(a @ a), sum_bb=float(b @ b)
        )


def _combined(differences: Iterable[Difference]) -> Difference:
    parts = list(differences)
    return Difference(
        largest_absolute=max((part.largest_absolute for part in parts), default=0),
        largest_relative=max((part.largest_relative for part in parts), default=0),
        elements=sum(part.elements for part in parts),
        elements_outside_tolerance=sum(part.elements_outside_tolerance for part in parts),
        sum_ab=sum(part.sum_ab for part in parts),
        sum_aa=sum(part.sum_aa for part in parts),
        sum_bb=sum(part.sum_bb for part in parts),
        mismatch=next((part.mismatch for part in parts if part.mismatch), ""),
    )
