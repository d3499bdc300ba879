"""Values as arrays whose rows can be joined and cut, and back."""

from numpy import ndarray

from managed_ort._untyped import Array
from managed_ort.values.conversion import user_data
from managed_ort.values.kinds.payload import NativeTensor, Payload, to_numpy
from managed_ort.values.kinds.score_table import ScoreTable
from managed_ort.values.kinds.strings import StringTensor


def array_of(value: Payload) -> Array:
    """The elements of a tensor, or a classifier's scores. Strings come as bytes."""
    if type(value) is ndarray:
        return value
    if isinstance(value, ScoreTable):
        return value.rows
    return value.to_bytes() if isinstance(value, StringTensor) else to_numpy(value)


def value_like(original: Payload, array: Array) -> Payload:
    """The reverse of `array_of`, for a part of the original's array."""
    if isinstance(original, ScoreTable):
        return ScoreTable(original.zip_map, array)
    if isinstance(original, NativeTensor):
        return user_data.to_tensor(array, original.element_type)
    return array
