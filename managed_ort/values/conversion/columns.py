"""One column of a table as an input's tensor. It reads pandas, polars and Arrow without imports."""

import math
import sys

import numpy as np

from managed_ort._untyped import Array, UserData
from managed_ort.errors import InvalidArgumentError, InvalidTypeError
from managed_ort.metadata.element_types import TensorElementType, element_type_of, is_float
from managed_ort.metadata.node import NodeMetadata, OnnxValueType
from managed_ort.values.conversion import lists
from managed_ort.values.kinds.payload import Tensor
from managed_ort.values.kinds.strings import StringTensor

# numpy's letters for the kinds of array that a column may be. An object array may hold anything.
_TEXT_KINDS = "OUST"
_NUMBER_KINDS = "Obiuf"


def to_tensor(column: object, node: NodeMetadata) -> Tensor:
    """A list, an array or a library's column, with the type and the rank that `node` declares."""
    if node.value_type is OnnxValueType.OPTIONAL and node.contained:
        node = node.contained
    wanted = node.element_type
    if node.value_type is not OnnxValueType.TENSOR or not wanted:
        raise InvalidTypeError(f"a column cannot be {node.type_name}")
    try:
        values = _read(column)
    except Exception as error:  # each library has error classes of its own
        raise InvalidTypeError(f"it cannot be read as an array: {error}") from error
    _require_one_dimension(values)
    # Exporters declare a column as [rows] or as [rows, 1].
    shape = (len(values),) + (1,) * (len(node.shape or ()) - 1)
    if not len(values):  # a library may give an empty column any type
        return np.empty(shape, wanted.dtype)
    if wanted is TensorElementType.STRING:
        return _to_strings(values, shape)
    return _to_numbers(values, wanted).reshape(shape)


def is_gap(value: object) -> bool:
    """Whether a Python object marks a missing value: None, NaN or pandas' NA."""
    if isinstance(value, float | np.floating):
        return math.isnan(value)
    return value is None or value is getattr(sys.modules.get("pandas"), "NA", None)


def _read(column: UserData) -> Array:
    """A column as an array. A gap is NaN in an array of floats, or an object that `is_gap`."""
    if type(column) is np.ndarray:
        return column
    if isinstance(column, list | tuple):
        return np.fromiter(column, object, len(column))
    if callable(getattr(type(column), "null_count", None)):  # polars, whose `__array__` is slower
        return np.asarray(column.to_numpy())
    if hasattr(getattr(column, "dtype", None), "pyarrow_dtype"):  # pandas, with Arrow inside
        held = column.array if hasattr(column, "array") else column  # a Series, or what it holds
        column = held.__arrow_array__()
    if hasattr(getattr(column, "type", None), "index_type"):
        # An Arrow dictionary. Unless it is decoded first, a null among its values turns integers
        # into floats, which rounds large ones, even if no row has that null.
        column = column.cast(column.type.value_type)
    return np.asarray(column)


def _to_strings(values: Array, shape: tuple[int, ...]) -> StringTensor:
    try:
        if values.dtype.kind not in _TEXT_KINDS:
            raise InvalidTypeError(f"expected string values, got {values.dtype.name}")
        return StringTensor.of(values.reshape(shape))
    except InvalidTypeError as error:
        # A gap has a clearer message. Looking for one only now saves a pass over every column.
        raise _missing_value(values) or error from None


def _to_numbers(values: Array, wanted: TensorElementType) -> Array:
    """Convert by the rule for Python numbers. In an input of floats, a gap becomes NaN."""
    if values.dtype is wanted.dtype:
        return values
    kind = values.dtype.kind
    if kind not in _NUMBER_KINDS and element_type_of(values.dtype) is not wanted:
        raise InvalidTypeError(f"expected {wanted} values, got {values.dtype.name}")
    if kind == "O":
        return _objects_to_numbers(values, wanted)
    if kind == "f" and not is_float(wanted):
        _refuse_gaps(values)
        if _are_whole(values):  # `to_array` would find that out too, but one float at a time
            values = values.astype(np.int64)
    return lists.to_array(values, wanted)


def _objects_to_numbers(values: Array, wanted: TensorElementType) -> Array:
    items = values.tolist()  # numpy converts a list of numbers faster than an array of objects
    types = set(map(type, items))
    if not is_float(wanted):
        if not types <= {int, bool}:
            _refuse_gaps(values)
    elif not types <= {float, int, bool}:
        items = [math.nan if is_gap(item) else item for item in items]
    array = lists.to_array(items, wanted)
    _require_one_dimension(array)
    return array


def _require_one_dimension(values: Array) -> None:
    if values.ndim != 1:
        shape = list(values.shape)
        raise InvalidTypeError(f"expected one value in each row, got the shape {shape}")


def _refuse_gaps(values: Array) -> None:
    if error := _missing_value(values):
        raise error


def _missing_value(values: Array) -> InvalidArgumentError | None:
    """The error for a column's first gap, or None if it has no gap."""
    if values.dtype.kind == "f":
        gaps = np.isnan(values)
    elif values.dtype.kind == "O":
        gaps = np.fromiter(map(is_gap, values), bool, len(values))
    else:
        return None
    if not gaps.any():
        return None
    return InvalidArgumentError(f"the value at position {gaps.argmax()} is missing. Fill it in")


def _are_whole(floats: Array) -> bool:
    """Whether every float is an integer that int64 can hold."""
    return bool(((abs(floats) < np.float64(2**63)) & (floats == np.trunc(floats))).all())
