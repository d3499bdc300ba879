"""What the analysis knows about one tensor."""

import contextlib
from collections.abc import Sequence
from typing import NamedTuple

import attrs
import numpy as np

from managed_ort._untyped import Array
from managed_ort.errors import InvalidModelError
from managed_ort.graph.sizes import Shape, Size, UnknownError, has_rows
from managed_ort.graph.tensors import Tensor
from managed_ort.metadata.element_types import TensorElementType

MOST_ELEMENTS = 64
"""The elements of larger tensors are not followed. Shapes, axes and pads are all smaller."""

INTEGER_RANGES = {
    TensorElementType.BOOL: (0, 1),
    TensorElementType.INT32: (-(2**31), 2**31 - 1),
    TensorElementType.INT64: (-(2**63), 2**63 - 1),
}
FLOAT_RANGES = {  # within which every whole number is exact
    TensorElementType.FLOAT: (-(2**24), 2**24),
    TensorElementType.DOUBLE: (-(2**53), 2**53),
}


class Problem(NamedTuple):
    """Why a tensor's rows are not proved to be independent."""

    reason: str
    wants_numbers: bool = False
    """Whether plain numbers in place of the inputs' symbols might remove it."""


class Bounds(NamedTuple):
    """The least and the most that any element of an int64 tensor is, before any `RowOffset`."""

    least: Size
    most: Size


class RowOffset(NamedTuple):
    """Each element has `step` times its row's number added, as an index into the batch does."""

    step: Size


class RowFirst:
    """Each vector along the last axis starts with its row's number, as indices of GatherND may."""


class RowPlace:
    """The elements depend in some other way on their row's number. Only the shape is of use."""


class Padded(NamedTuple):
    """Each row is filled up to the length of the longest."""

    texts: frozenset[str]
    """The strings that a row may have or lack because of the other rows."""


@attrs.frozen(eq=False)
class Value:
    """A tensor is *batched* if a size in its shape is a multiple of the number of rows.

    The analysis keeps one promise about each tensor that has no `problem` and no `tie`. If it is
    batched, the part that belongs to a row is what a run of that row alone would give. If it is
    not, it is *shared*: the same in every run, apart from any `elements` that count the rows.
    """

    element_type: TensorElementType = TensorElementType.UNDEFINED
    shape: Shape | None = None
    """None if not even the rank is known."""
    elements: Array | None = None
    """The elements of a small tensor, if they are known, as an array of numbers and formulas."""
    bounds: Bounds | None = None
    outer: Size = 1
    """How many times the batch axis goes through all the rows.

    Reshaping `[time, rows, width]` to `[time * rows, width]` makes this `time`.
    """
    tie: RowOffset | RowFirst | RowPlace | Padded | None = None
    """A known way in which the elements depend on the batch, which a later node may undo."""
    problem: Problem | None = None
    axis: int | None = attrs.field(init=False)
    """The batch axis, if it has one."""

    @axis.default
    def _find_axis(self) -> int | None:
        for axis, size in enumerate(self.shape or ()):
            if has_rows(size):
                return axis
        return None

    @property
    def sizes(self) -> Shape:
        """The shape, for a rule that cannot do without it."""
        if self.shape is None:
            raise UnknownError("reads a tensor of unknown rank")
        return self.shape

    @property
    def rank(self) -> int:
        return len(self.sizes)

    @property
    def counts_rows(self) -> bool:
        """Whether the number of rows is among its elements, as in the result of Shape."""
        return self.elements is not None and any(map(has_rows, self.elements.flat))

    def known_bounds(self) -> Bounds | None:
        """Its `bounds`, or those that its elements show."""
        if self.element_type is not TensorElementType.INT64 or self.counts_rows:
            return None
        if self.bounds or self.elements is None or not self.elements.size:
            return self.bounds
        items = list(self.elements.flat)
        if len(items) == 1 or all(isinstance(item, int) for item in items):
            return Bounds(min(items), max(items))
        return None


def array_of(items: Sequence[Size | float], shape: Shape | None = None) -> Array | None:
    """An array for `Value.elements`, or None if there are too many."""
    if len(items) > MOST_ELEMENTS:
        return None
    array = np.empty(len(items), object)
    array[:] = items
    return array if shape is None else array.reshape(plain(shape))


def plain(shape: Shape) -> tuple[int, ...]:
    """The shape of a tensor whose elements are followed, which has no formulas."""
    numbers = tuple(size for size in shape if isinstance(size, int))
    if len(numbers) < len(shape):
        raise UnknownError("needs a size that is not known")
    return numbers


def is_small(shape: Shape) -> bool:
    """Whether the elements of a tensor of this shape can be followed."""
    count = 1
    for size in shape:
        if not isinstance(size, int):
            return False
        count *= max(size, 1)
    return count <= MOST_ELEMENTS


def constant_value(tensor: Tensor) -> Value:
    elements = None
    is_number = tensor.element_type in INTEGER_RANGES or tensor.element_type in FLOAT_RANGES
    if is_number and is_small(tensor.shape):
        with contextlib.suppress(InvalidModelError):  # its data may be external
            elements = tensor.read().astype(object)
    return Value(tensor.element_type, tensor.shape, elements)
