"""A model's description, in the official module's terms."""

import managed_ort


class NodeArg:
    """An input, output or initializer, with its `name`, `type` and `shape`."""

    def __init__(self, node: managed_ort.NodeMetadata) -> None:
        self.name = node.name
        self.type = _type_text(node)
        if node.value_type is managed_ort.OnnxValueType.OPTIONAL and node.contained is not None:
            node = node.contained
        self._shape = node.shape or ()

    @property
    def shape(self) -> list[int | str | None]:
        """The dimensions, in a new list each time, because programs write sizes into it."""
        return list(self._shape)

    def __repr__(self) -> str:
        return f"NodeArg(name={self.name!r}, type={self.type!r}, shape={self.shape})"


class ModelMetadata:
    """What a model says about itself."""

    def __init__(self, model: managed_ort.ModelMetadata) -> None:
        self.producer_name = model.producer_name
        self.graph_name = model.graph_name
        self.description = model.description
        self.graph_description = model.graph_description
        self.domain = model.domain
        self.version = model.version
        self._custom = model.custom_metadata

    @property
    def custom_metadata_map(self) -> dict[str, str]:
        """The model's free-form properties, in a new dict each time."""
        return dict(self._custom)


def _type_text(node: managed_ort.NodeMetadata) -> str:
    """A type as ONNX spells it, such as `seq(map(int64,tensor(float)))`."""
    parts = []
    if node.key_type is not None:
        parts.append(node.key_type.name.lower())
    if node.element_type is not None:
        parts.append(node.element_type.name.lower())
    if node.contained is not None:
        parts.append(_type_text(node.contained))
    kind = str(node.value_type).replace("sequence", "seq")
    return f"{kind}({','.join(parts)})"
