"""The description of a whole model."""

from collections.abc import Mapping
from typing import NamedTuple

import attrs

from managed_ort.errors import printable
from managed_ort.metadata.frozen_map import FrozenMap
from managed_ort.metadata.node import NodeMetadata

NO_VERSION = 2**63 - 1  # what the runtime reports for a model that has no version
Labels = tuple[int | str, ...]  # the labels of a classifier's classes, all of one type


@attrs.frozen
class ModelMetadata:
    """What a model says about itself. `str()` gives a line for each field that is filled in.

    Attributes:
        producer_name: The tool that wrote the model.
        graph_name: The name of the main graph.
        domain: The model's namespace.
        description: The model's doc string.
        graph_description: The main graph's doc string.
        version: The model's own version. The runtime reports 2**63 - 1 for a model that has none.
        custom_metadata: The model's free-form properties, read-only and sorted by key.

    Example:
        >>> with InferenceSession("model.onnx") as session:
        ...     session.model_metadata.graph_name
        'double_it'
    """

    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata: Mapping[str, str]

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
    # The labels of each output whose final ZipMap was lifted out of the graph. The runtime gives
    # such an output as a matrix of scores, and we present it as a sequence of maps.
    lifted: Mapping[str, Labels] = FrozenMap()
    rewrites: Mapping[str, int] = FrozenMap()  # how often each rule was applied
    # The inputs that the options have made constants. A run may give them, or leave them out.
    fixed_inputs: Mapping[str, NodeMetadata] = FrozenMap()
