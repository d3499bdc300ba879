"""The one table of tensor element types."""

import enum
import functools
import importlib
from typing import Self

import numpy as np

from managed_ort._cached import cached_property
from managed_ort._untyped import DType, UserData
from managed_ort.errors import InvalidTypeError


class TensorElementType(enum.IntEnum):
    """The type of a tensor's elements.

    The numbers are the C API's, which differ from the ONNX file format's above 23. So compare
    a type with one of `onnx.TensorProto`'s by name.

    Attributes:
        bits: The width of one element in native memory; 0 for strings.

    Example:
        >>> print(TensorElementType.FLOAT, TensorElementType.FLOAT.bits)
        float32 32
    """

    bits: int
    _dtype_name: str

    def __new__(cls, code: int, dtype_name: str = "", bits: int = 0) -> Self:
        member = int.__new__(cls, code)
        member._value_ = code
        member._dtype_name = dtype_name
        member.bits = bits
        return member

    UNDEFINED = 0, "undefined"
    FLOAT = 1, "float32", 32
    UINT8 = 2, "uint8", 8
    INT8 = 3, "int8", 8
    UINT16 = 4, "uint16", 16
    INT16 = 5, "int16", 16
    INT32 = 6, "int32", 32
    INT64 = 7, "int64", 64
    STRING = 8, "object"
    BOOL = 9, "bool", 8
    FLOAT16 = 10, "float16", 16
    DOUBLE = 11, "float64", 64
    UINT32 = 12, "uint32", 32
    UINT64 = 13, "uint64", 64
    COMPLEX64 = 14, "complex64", 64
    COMPLEX128 = 15, "complex128", 128
    BFLOAT16 = 16, "bfloat16", 16
    FLOAT8E4M3FN = 17, "float8_e4m3fn", 8
    FLOAT8E4M3FNUZ = 18, "float8_e4m3fnuz", 8
    FLOAT8E5M2 = 19, "float8_e5m2", 8
    FLOAT8E5M2FNUZ = 20, "float8_e5m2fnuz", 8
    UINT4 = 21, "uint4", 4
    INT4 = 22, "int4", 4
    FLOAT4E2M1 = 23, "float4_e2m1fn", 4
    UINT2 = 24, "uint2", 2
    INT2 = 25, "int2", 2
    FLOAT8E8M0 = 26, "float8_e8m0fnu", 8

    @classmethod
    def _missing_(cls, value: object) -> "TensorElementType | None":
        """Take an unknown number, which a later runtime may report, as `UNDEFINED`."""
        return cls.UNDEFINED if isinstance(value, int) else None

    @cached_property
    def dtype(self) -> DType:
        """The numpy dtype: `object` for strings, and one from `ml_dtypes` where numpy has none."""
        if self is TensorElementType.UNDEFINED:
            raise InvalidTypeError("this element type is unknown to managed_ort")
        if is_numpys_own(self):
            return np.dtype(self._dtype_name)
        ml_dtypes = importlib.import_module("ml_dtypes")  # slow to import, and seldom needed
        dtype: DType = np.dtype(getattr(ml_dtypes, self._dtype_name))
        return dtype

    def bytes_for(self, count: int) -> int:
        """The size of a number of elements in native memory, where 4 and 2 bits are packed.

        Args:
            count: The number of elements.

        Returns:
            Their size in bytes, rounded up.

        Example:
            >>> TensorElementType.INT4.bytes_for(5)
            3
        """
        return (count * self.bits + 7) // 8

    def __str__(self) -> str:
        return "string" if self is TensorElementType.STRING else self._dtype_name

    def __format__(self, specification: str) -> str:
        return format(str(self), specification)

    def __repr__(self) -> str:
        return f"TensorElementType.{self.name}"


_BY_DTYPE_NAME = {member._dtype_name: member for member in TensorElementType}


def is_viewable(element_type: TensorElementType) -> bool:
    """Whether numpy lays these elements out as the runtime does, so that an array can view them.

    It does not for strings, nor for the 4-bit and 2-bit types, which the runtime packs.
    """
    return element_type.bits >= 8


def is_float(element_type: TensorElementType) -> bool:
    """Whether the elements are real floating-point numbers, of any width."""
    return "float" in element_type._dtype_name


def is_numpys_own(element_type: TensorElementType) -> bool:
    """Whether numpy has this type itself. The others come from `ml_dtypes`."""
    return element_type < TensorElementType.BFLOAT16


@functools.lru_cache(maxsize=128)
def element_type_of(dtype: DType) -> TensorElementType:
    """The element type that arrays of a dtype hold, in either byte order."""
    if dtype.kind in "OUST":
        return TensorElementType.STRING
    return _BY_DTYPE_NAME.get(dtype.name, TensorElementType.UNDEFINED)


@functools.lru_cache(maxsize=128)
def shareable_type(dtype: DType) -> TensorElementType | None:
    """The element type of a dtype whose arrays the runtime can read in place, or else None."""
    element_type = element_type_of(dtype)
    return element_type if is_viewable(element_type) and dtype.isnative else None


def element_type_named(dtype: UserData) -> TensorElementType:
    """The element type that a user means by a dtype, a scalar type or a type's name."""
    if isinstance(dtype, TensorElementType):
        return dtype
    if isinstance(dtype, str) and dtype in _BY_DTYPE_NAME:
        return _BY_DTYPE_NAME[dtype]
    try:
        element_type = element_type_of(np.dtype(dtype))
    except TypeError:
        element_type = TensorElementType.UNDEFINED
    if dtype is None or element_type is TensorElementType.UNDEFINED:
        raise InvalidTypeError(f"{dtype!r} is not an ONNX element type")
    return element_type
