"""Python scalars and nested lists, which take the declared type unless that changes them."""

import math
import numbers
import sys
from collections.abc import Sequence

import numpy as np

from managed_ort._untyped import Array, DType, UserData
from managed_ort.errors import InvalidArgumentError, InvalidTypeError
from managed_ort.metadata.element_types import TensorElementType
from managed_ort.values.conversion.arrays import as_array, from_lists, index_text, require_type

_NUMBER = (numbers.Number, np.bool_)
_FLOAT4_MAX = 6.0
_FLOAT32 = np.dtype(np.float32)
_FEW = 128  # up to this many numbers, Python checks them faster than numpy does


def to_array(data: UserData, element_type: TensorElementType) -> Array:
    """Convert numbers to an element type. Rounding a float is the only change that is allowed."""
    given = from_lists(data)  # with the type that numpy guesses
    dtype = element_type.dtype
    _check_nested_arrays(data, given.ndim, element_type)
    if dtype is _FLOAT32 and _are_few_and_ordinary(given):
        return given.astype(dtype)
    if given.dtype.kind == "f" and "numpy.ma" in sys.modules and np.isnan(given).any():
        _refuse_masked(data)  # numpy turns a masked element in a list into NaN
    if given.dtype is dtype:
        return given
    wants_integers = dtype.kind in "biu" or "INT" in element_type.name
    if given.dtype.kind not in ("biu" if wants_integers else "biuf"):
        given = from_lists(data, object)  # numpy's guess may have rounded large integers
        _check_numbers(given)
    with np.errstate(all="ignore"):
        convert = _to_integers if wants_integers else _to_floats
        array, changed = convert(given, dtype)
    if changed is not None and changed.any():
        index = int(changed.argmax())
        raise InvalidArgumentError(
            f"{given.flat[index]!s:.60}{index_text(index, given.shape)} does not fit {element_type}"
        )
    return array


def _are_few_and_ordinary(given: Array) -> bool:
    """Whether these are a few float64 or int64 numbers, none of which is NaN or huge.

    Such numbers always fit float32. For a row or two, the general check takes ten times as long.
    """
    if given.dtype.char not in "dlq" or given.size > _FEW:
        return False
    return math.hypot(*given.ravel().tolist()) < 2**53


def _check_nested_arrays(data: UserData, rank: int, element_type: TensorElementType) -> None:
    """Refuse a list that contains an array of another type, since arrays are never cast."""
    if rank < 2 or (rank == 2 and set(map(type, data)) == {list}):
        return
    for row in data:
        array = as_array(row)
        if array is not None:
            require_type(array, element_type, row)
        else:
            _check_nested_arrays(row, rank - 1, element_type)


def _refuse_masked(data: object) -> None:
    if isinstance(data, np.ndarray):
        as_array(data)  # which raises if an element is masked
    elif isinstance(data, Sequence) and not set(map(type, data)) <= {float, int}:
        for item in data:
            _refuse_masked(item)


def _check_numbers(items: Array) -> None:
    for index, item in enumerate(items.flat):
        if not _is_real_number(item):
            place = index_text(index, items.shape)
            raise InvalidTypeError(f"expected an array or real numbers, got {item!r:.60}{place}")


def _is_real_number(item: UserData) -> bool:
    if isinstance(item, np.timedelta64):  # numpy counts it as an integer, and would drop its unit
        return False
    if (
        isinstance(item, np.generic) and item.dtype.kind in "fV"
    ):  # which includes ml_dtypes' scalars
        return True
    return isinstance(item, _NUMBER) and not isinstance(item, complex | np.complexfloating)


def _to_integers(given: Array, dtype: DType) -> tuple[Array, Array]:
    """The converted array, and a mask of the elements that the conversion changed."""
    if given.dtype == object:
        given = np.fromiter(map(_exact, given.flat), object).reshape(given.shape)
        # numpy raises for a Python number that is out of range. So such a number is replaced by 0,
        # which the comparison below reports as a change.
        wide = np.dtype(np.uint64 if dtype == np.uint64 else np.int64)
        limits = np.iinfo(wide)
        fits = np.asarray((given >= limits.min) & (given <= limits.max))
        array = np.where(fits, given, 0).astype(wide).astype(dtype)
    else:
        array = given.astype(dtype)
    comparable = array if dtype.kind in "biu" else array.astype(np.int8)  # 4 or 2 bits
    return array, np.asarray(comparable != given)


def _exact(number: object) -> object:
    """A Python number, whose comparisons do not round as those of numpy's scalars do."""
    return number.item() if isinstance(number, np.generic) else number


def _to_floats(given: Array, dtype: DType) -> tuple[Array, Array | None]:
    """The converted array, and a mask of the elements that did not fit, or None if all did."""
    try:
        wide = given.astype(np.float64, copy=False)
    except OverflowError:
        raise InvalidArgumentError(f"an integer is too large for {dtype.name}") from None
    array = wide.astype(dtype)
    # In numpy's own types, a number that does not fit becomes infinite. Some float8 types have no
    # infinity, so for the types of ml_dtypes we compare the numbers before and after.
    if dtype.type.__module__ == "numpy" and np.count_nonzero(np.isfinite(array)) == array.size:
        return array, None
    back = array.astype(np.float64)
    changed = (np.isnan(back) != np.isnan(wide)) | (np.isinf(back) != np.isinf(wide))
    changed |= np.isinf(wide) & (given != wide)  # a Decimal may be past the largest float64
    if dtype.name == "float4_e2m1fn":  # it has no infinity to overflow into
        changed |= abs(wide) > _FLOAT4_MAX
    return array, np.asarray(changed)
