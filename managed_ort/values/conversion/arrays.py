"""Recognising arrays, however the user holds them."""

import contextlib
import sys
from collections.abc import Iterator

import numpy as np

from managed_ort._native.memory import Shape
from managed_ort._untyped import Array, UserData
from managed_ort.errors import InvalidArgumentError, InvalidTypeError, OnnxRuntimeError
from managed_ort.metadata.element_types import (
    TensorElementType,
    element_type_of,
    is_numpys_own,
    is_viewable,
)
from managed_ort.values.conversion import dlpack

MASKED = "ONNX has no masked elements; give them a value with filled()"
_ARRAY_PROTOCOLS = ("__array__", "__array_interface__", "__array_struct__")


def as_array(data: UserData, *, in_place: bool = False) -> Array | None:
    """`data` as a numpy array, or None if it is not an array of any library.

    Lists and Python numbers are not arrays. With `in_place`, the result is never a copy.
    """
    if type(data) is np.ndarray:
        return data
    if isinstance(data, list | tuple) or type(data) in (float, int, bool):
        return None
    if isinstance(data, np.ndarray):
        if np.any(getattr(data, "_mask", False)):
            raise InvalidArgumentError(MASKED)
        return np.asarray(data)
    has_dlpack = hasattr(data, "__dlpack__")
    has_numpy_protocol = any(hasattr(data, name) for name in _ARRAY_PROTOCOLS)
    with _readable(data):
        # DLPack makes up for two limits of PyTorch's `__array__`: it cannot promise not to copy,
        # and it raises TypeError for bfloat16.
        if has_numpy_protocol and not (has_dlpack and in_place):
            try:
                return np.asarray(data, copy=False if in_place else None)
            except TypeError:
                if not has_dlpack:
                    raise
        if has_dlpack:
            return dlpack.to_array(data)
        try:
            buffer = memoryview(data)
        except TypeError:
            return None
        return np.asarray(buffer)


def from_lists(data: UserData, dtype: type | None = None) -> Array:
    try:
        return np.array(data, dtype)
    except UserWarning:  # numpy's warning about masked elements, if warnings are errors
        raise InvalidArgumentError(MASKED) from None
    except (RuntimeError, TypeError, ValueError) as error:
        raise InvalidArgumentError(f"the lists do not form a tensor: {error}") from None


def from_dlpack(producer: object) -> Array:
    with _readable(producer):
        return dlpack.to_array(producer)


@contextlib.contextmanager
def _readable(data: object) -> Iterator[None]:
    """Turn another library's refusal to give out its data into an error of ours."""
    try:
        yield
    except OnnxRuntimeError:
        raise
    except (AttributeError, BufferError, RuntimeError, TypeError, ValueError) as error:
        raise InvalidArgumentError(
            f"cannot use this {type(data).__name__} as a host array: {error}"
        ) from error


def require_type(array: Array, expected: TensorElementType, given: object = None) -> None:
    """Refuse an array of another element type. `given` is the object that it was read from."""
    if element_type_of(array.dtype) is not expected:
        raise InvalidTypeError(
            f"expected {expected} elements, got {array.dtype.name}. Nothing is cast silently: "
            f"convert it with {_how_to_cast(array if given is None else given, expected)}"
        )


def _how_to_cast(given: object, expected: TensorElementType) -> str:
    """The call that converts this kind of object to an element type."""
    torch = sys.modules.get("torch")
    if torch and isinstance(given, torch.Tensor) and is_viewable(expected):
        return f".to(torch.{expected})"
    if expected is TensorElementType.STRING:
        dtype = "str"
    else:
        dtype = f"np.{expected}" if is_numpys_own(expected) else f"ml_dtypes.{expected}"
    return f".astype({dtype})" if hasattr(given, "astype") else f"np.asarray(...).astype({dtype})"


def obstacle_to_sharing(array: Array) -> str | None:
    """Why the runtime cannot use an array's memory as it is, or None if it can."""
    if not is_viewable(element_type_of(array.dtype)):
        return f"the runtime lays out {array.dtype.name} elements in another way"
    flags = array.flags
    if not flags.c_contiguous:
        return "it is not C-contiguous"
    if not flags.aligned:
        return "it is not aligned"
    if not array.dtype.isnative:
        return "it is not in the machine's byte order"
    return None


def index_text(flat_index: int, shape: Shape) -> str:
    """An element's position for a message, such as ` at index [1, 2]`. A scalar has none."""
    return f" at index {[int(n) for n in np.unravel_index(flat_index, shape)]}" if shape else ""
