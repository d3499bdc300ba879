"""Initializers that several sessions use, and the pre-packed forms that they share."""

import weakref
from collections.abc import Mapping
from typing import Any

from managed_ort._native.api import api
from managed_ort._native.handles import Handle
from managed_ort._native.memory import address_of
from managed_ort.errors import InvalidArgumentError, unknown_name
from managed_ort.loading import scan
from managed_ort.loading.source import Source
from managed_ort.metadata.element_types import TensorElementType, element_type_of
from managed_ort.values.payload import handle_of, summary

_C_CODES = {24: 26, 25: 24, 26: 25}  # where the file format and the C API number types differently

# One container for each set of arrays, for as long as a session keeps it. A single container
# would hold every model's packed weights until the last such session closed.
_containers: weakref.WeakValueDictionary[frozenset[int], Handle] = weakref.WeakValueDictionary()


def check(arrays: Mapping[str, Any], source: Source) -> None:
    """The runtime would ignore a misspelt name, and plan its work on the model's own shape."""
    with source.contents() as model:
        known = scan.tensor_types(model)
    for name, array in arrays.items():
        if name not in known:
            raise InvalidArgumentError(unknown_name("shared initializer", name, known))
        code, shape = known[name]
        stored = TensorElementType(_C_CODES.get(code, code))
        if (stored, shape) != (element_type_of(array.dtype), array.shape):
            raise InvalidArgumentError(
                f"shared initializer {name!r} is {stored}{list(shape)} in the model, "
                f"not {summary(array)}"
            )


def add(native: Handle, arrays: Mapping[str, Any]) -> tuple[Handle, list[Handle]]:
    """Add arrays to an OrtSessionOptions. The session must keep the container and the tensors."""
    tensors = [handle_of(array) for array in arrays.values()]
    for name, tensor in zip(arrays, tensors, strict=True):
        api.AddInitializer(native, name, tensor)
    key = frozenset(map(address_of, arrays.values()))
    return _containers.setdefault(key, api.CreatePrepackedWeightsContainer()), tensors
