"""The description of one input, output or initializer."""

import enum

import attrs

from managed_ort._untyped import DType
from managed_ort.errors import printable
from managed_ort.metadata.element_types import TensorElementType


class OnnxValueType(enum.IntEnum):
    """The kind of an ONNX value."""

    UNKNOWN = 0
    TENSOR = 1
    SEQUENCE = 2
    MAP = 3
    OPAQUE = 4
    SPARSE_TENSOR = 5
    OPTIONAL = 6

    def __str__(self) -> str:
        return self.name.lower()

    def __repr__(self) -> str:
        return f"OnnxValueType.{self.name}"


@attrs.frozen(repr=False)
class NodeMetadata:
    """What a model declares about one value. It prints as `pixels: float32[batch, 3, 224, 224]`."""

    name: str
    """The value's name; empty for a nested description."""
    value_type: OnnxValueType
    """Tensor, sequence, map, optional, sparse tensor or opaque."""
    element_type: TensorElementType | None = None
    """A tensor's element type; None for other kinds."""
    shape: tuple[int | str | None, ...] | None = None
    """A size, a name or None for each dimension; None itself when the rank is unknown."""
    key_type: TensorElementType | None = None
    """The type of a map's keys."""
    contained: "NodeMetadata | None" = None
    """A sequence's elements, a map's values, or what an optional holds."""

    @property
    def dtype(self) -> DType | None:
        """The numpy dtype of a tensor's elements; None for other kinds."""
        return self.element_type.dtype if self.element_type else None

    @property
    def type_name(self) -> str:
        """The type as text, such as `sequence<map<int64, float32[]>>`."""
        if self.contained:
            key = f"{self.key_type}, " if self.key_type else ""
            return f"{self.value_type!s}<{key}{self.contained.type_name}>"
        if self.element_type is None:
            return str(self.value_type)
        sizes = ["..."] if self.shape is None else ["?" if n is None else n for n in self.shape]
        sparse = "sparse " if self.value_type is OnnxValueType.SPARSE_TENSOR else ""
        return printable(f"{sparse}{self.element_type}[{', '.join(map(str, sizes))}]")

    def __str__(self) -> str:
        return f"{printable(self.name)}: {self.type_name}" if self.name else self.type_name

    def __repr__(self) -> str:
        return f"<NodeMetadata {self}>"
