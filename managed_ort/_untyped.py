"""Every `Any` in the package, each with its reason. mypy refuses one anywhere else."""

# mypy: allow-any-explicit

from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

# An element type is known only once a model is open. `OrtValueTensor` is the typed form.
Array: TypeAlias = np.ndarray[tuple[Any, ...], np.dtype[Any]]
DType: TypeAlias = np.dtype[Any]
if TYPE_CHECKING:
    Span: TypeAlias = memoryview[Any]
    Slice: TypeAlias = slice[int | None]
else:  # in Python 3.11, these classes take no subscript at run time
    Span = memoryview
    Slice = slice

# What a caller passes or gets, whose type follows from the model: arrays, lists, dicts, frames,
# tensors of other libraries. It is checked at run time.
UserData: TypeAlias = Any

# ctypes makes its types and functions at run time. tests/native/test_header.py checks them.
CData: TypeAlias = Any
CFunction: TypeAlias = Any

# What attrs, json, pickle and DLPack hand over, whose own signatures say no more.
Reflected: TypeAlias = Any

# What an owner's `_held` field contains. With a union type, mypy would demand a check of the
# type at every read, and those reads happen in every run.
Held: TypeAlias = Any
