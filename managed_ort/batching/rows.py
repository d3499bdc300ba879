"""Values as arrays whose rows can be joined and cut, and back."""

from numpy import ndarray

from managed_ort._untyped import Array
from managed_ort.values.conversion import user_data
from managed_ort.values.kinds.payload import NativeTensor, Payload, to_numpy
from managed_ort.values.kinds.score_table import ScoreTable
from managed_ort.values.kinds.strings import StringTensor


def has_rows(value: Payload) -> bool:
    return type(value) is ndarray or (
        isinstance(value, NativeTensor | ScoreTable) and value.device is None
    )


def array_of(value: Payload) -> Array:
    if type(value) is ndarray:
        return value
    if isinstance(value, ScoreTable):
        return value.rows
    return value.to_bytes() if isinstance(value, StringTensor) else to_numpy(value)


def part_like(value: Payload, part: Array) -> Payload:
    """A value of the same kind as one that is no array, from a part of its array."""
    if isinstance(value, ScoreTable):
        return ScoreTable(value.zip_map, part)
    assert isinstance(value, NativeTensor)
    return user_data.to_tensor(part, value.element_type)


def are_equal(first: Array, second: Array) -> bool:
    """Element by element, with NaN equal to itself."""
    same = first == second
    return bool(same.all() or (same | ((first != first) & (second != second))).all())
