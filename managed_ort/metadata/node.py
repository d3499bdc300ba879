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
    """What a model declares about one of its inputs, outputs or initializers.

    Attributes:
        name: The value's name. It is empty in a `contained` description.
        value_type: Tensor, sequence, map, optional, sparse tensor or opaque.
        element_type: A tensor's element type; None for other kinds.
        shape: For each dimension of a tensor, its size, its name, or None if it has neither.
            The shape itself is None if the rank is unknown.
        key_type: The type of a map's keys; None for other kinds.
        contained: The description of a sequence's elements, a map's values, or an optional's
            contents; None for other kinds.

    Example:
        >>> with InferenceSession("model.onnx") as session:
        ...     x = session.input_metadata["x"]
        >>> print(x)
        x: float32[batch, 4]
        >>> x.shape
        ('batch', 4)
    """

    name: str
    value_type: OnnxValueType
    element_type: TensorElementType | None = None
    shape: tuple[int | str | None, ...] | None = None
    key_type: TensorElementType | None = None
    contained: "NodeMetadata | None" = None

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


# attrs wrote `__init__` before the class had a name, so `typing.get_type_hints` could not find it.
NodeMetadata.__init__.__annotations__["contained"] = NodeMetadata | None
