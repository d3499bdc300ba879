"""Reading and changing the element type in a DLPack capsule."""

import ctypes
import struct

# Where `dl_tensor.dtype.code` lies in DLManagedTensor and in DLManagedTensorVersioned.
_IN_TENSOR = struct.calcsize("Piii")
_VERSIONED = b"dltensor_versioned"
_CODE_OFFSETS = {b"dltensor": _IN_TENSOR, _VERSIONED: struct.calcsize("IIPPQ") + _IN_TENSOR}

_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def recode(capsule: object, replacements: dict[int, int]) -> int:
    """Replace the DLDataTypeCode of an unconsumed capsule if it is listed; return the old one."""
    name = _name(capsule)
    if name not in _CODE_OFFSETS:
        raise BufferError(f"{name!r} is not an unused DLPack capsule")
    start = _pointer(capsule, name)
    # The version comes first. Another major version may lay the rest out differently.
    if name == _VERSIONED and (major := ctypes.c_uint32.from_address(start).value) != 1:
        raise BufferError(f"it uses DLPack {major}, and only version 1 is supported")
    field = ctypes.c_uint8.from_address(start + _CODE_OFFSETS[name])
    code = field.value
    field.value = replacements.get(code, code)
    return code
