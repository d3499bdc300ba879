"""Reading and changing the element type and the device in a DLPack capsule."""

import ctypes
import struct

HOST = (1, 0)  # the DLDevice of kDLCPU
CUDA = 2  # kDLCUDA

# Where the DLTensor lies in DLManagedTensor and in DLManagedTensorVersioned.
_VERSIONED = b"dltensor_versioned"
_TENSOR_OFFSETS = {b"dltensor": 0, _VERSIONED: struct.calcsize("IIPPQ")}
# Where `device` and `dtype.code` lie in a DLTensor.
_DEVICE_OFFSET = struct.calcsize("P")
_CODE_OFFSET = struct.calcsize("Piii")

_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def recode(capsule: object, replacements: dict[int, int]) -> int:
    """Replace the DLDataTypeCode of an unconsumed capsule if it is listed; return the old one."""
    field = ctypes.c_uint8.from_address(_tensor_in(capsule) + _CODE_OFFSET)
    code = field.value
    field.value = replacements.get(code, code)
    return code


def set_device(capsule: object, device: tuple[int, int]) -> None:
    """Replace the DLDevice of an unconsumed capsule."""
    (ctypes.c_int32 * 2).from_address(_tensor_in(capsule) + _DEVICE_OFFSET)[:] = list(device)


def is_versioned(capsule: object) -> bool:
    """Whether an unconsumed capsule is of DLPack 1.0 or later."""
    return bool(_name(capsule) == _VERSIONED)


def _tensor_in(capsule: object) -> int:
    """The address of an unconsumed capsule's DLTensor."""
    name = _name(capsule)
    if name not in _TENSOR_OFFSETS:
        raise BufferError(f"{name!r} is not an unused DLPack capsule")
    start: int = _pointer(capsule, name)
    # The version comes first. Another major version may lay the rest out differently.
    if name == _VERSIONED and (major := ctypes.c_uint32.from_address(start).value) != 1:
        raise BufferError(f"it uses DLPack {major}, and only version 1 is supported")
    return start + _TENSOR_OFFSETS[name]
