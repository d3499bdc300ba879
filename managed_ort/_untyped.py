"""Every `Any` in the package, each with its reason. mypy refuses one anywhere else."""

# mypy: allow-any-explicit

from typing import Any, TypeAlias

import numpy as np

# An element type is known only once a model is open. `OrtValueTensor` is the typed form.
Array: TypeAlias = np.ndarray[tuple[Any, ...], np.dtype[Any]]
DType: TypeAlias = np.dtype[Any]

# What a caller passes or gets, whose type follows from the model: arrays, lists, dicts, frames,
# tensors of other libraries. It is checked at run time.
UserData: TypeAlias = Any

# ctypes makes its types and functions at run time. tests/native/test_header.py checks them.
CData: TypeAlias = Any
CFunction: TypeAlias = Any

# What attrs, json, pickle and DLPack hand over, whose own signatures say no more.
Reflected: TypeAlias = Any

# What an owner's one field holds. A union there would cost the hot path a test for each read.
Held: TypeAlias = Any
