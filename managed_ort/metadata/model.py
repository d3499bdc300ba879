"""The description of a whole model."""

from collections.abc import Mapping
from typing import NamedTuple

import attrs

from managed_ort.errors import printable
from managed_ort.metadata.frozen_map import FrozenMap
from managed_ort.metadata.node import NodeMetadata

NO_VERSION = 2**63 - 1
Labels = tuple[int | str, ...]  # a classifier's, which are all of one type


@attrs.frozen
class ModelMetadata:
    """What a model says about itself. It prints one filled-in field to a line."""

    producer_name: str
    """The tool that wrote the model."""
    graph_name: str
    """The name of the main graph."""
    domain: str
    """The model's namespace."""
    description: str
    """The model's doc string."""
    graph_description: str
    """The main graph's doc string."""
    version: int
    """The model's own version. The runtime reports 2**63 - 1 for a model that has none."""
    custom_metadata: Mapping[str, str]
    """The model's free-form properties, read-only and sorted by key."""

    def __str__(self) -> str:
        fields = attrs.asdict(self, recurse=False)
        custom = fields.pop("custom_metadata")
        if self.version == NO_VERSION:
            del fields["version"]
        lines = [f"{name}: {value}" for name, value in fields.items() if value]
        lines += [f"custom_metadata[{key!r}]: {value}" for key, value in custom.items()]
        return "\n".join(map(printable, lines))


class Description(NamedTuple):
    """Everything that a session reports about its model."""

    inputs: Mapping[str, NodeMetadata]
    outputs: Mapping[str, NodeMetadata]
    initializers: Mapping[str, NodeMetadata]
    model: ModelMetadata
    # The outputs whose ZipMap was lifted, which the engine gives as scores, with their labels.
    lifted: Mapping[str, Labels] = FrozenMap()
