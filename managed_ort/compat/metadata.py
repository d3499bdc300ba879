"""A model's description, in the official module's terms."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import managed_ort


class NodeArg:
    """An input, output or initializer, with its `name`, `type` and `shape`."""

    def __init__(self, node: managed_ort.NodeMetadata) -> None:
        self.name, self.type = node.name, _type_text(node)
        inner = node.contained if self.type.startswith("optional") else None
        self._shape = (inner or node).shape or ()

    @property
    def shape(self) -> list[int | str | None]:
        """A new list each time, since programs fill in the free dimensions of the one they get."""
        return list(self._shape)

    def __repr__(self) -> str:
        return f"NodeArg(name={self.name!r}, type={self.type!r}, shape={self.shape})"


class ModelMetadata:
    """What a model says about itself."""

    def __init__(self, model: managed_ort.ModelMetadata) -> None:
        self.producer_name, self.graph_name = model.producer_name, model.graph_name
        self.description, self.graph_description = model.description, model.graph_description
        self.domain, self.version = model.domain, model.version
        self._custom = model.custom_metadata

    @property
    def custom_metadata_map(self) -> dict[str, str]:
        """The model's free-form properties, in a new dict each time."""
        return dict(self._custom)


def _type_text(node: managed_ort.NodeMetadata) -> str:
    """As ONNX spells it: `seq(map(int64,tensor(float)))`."""
    parts = [kind.name.lower() for kind in (node.key_type, node.element_type) if kind is not None]
    if node.contained:
        parts.append(_type_text(node.contained))
    return f"{str(node.value_type).replace('sequence', 'seq')}({','.join(parts)})"
