"""Where a session runs."""

import collections
from collections.abc import Mapping

import attrs

from managed_ort.errors import printable

_MOST_OPERATORS = 8  # that the summary names for each provider


@attrs.frozen
class NodePlacement:
    """One node of the graph, and the provider that runs it.

    Attributes:
        name: The node's name, which may be empty.
        operator: The node's operator. Its domain comes first, unless that is the standard one.
        provider: The provider's full name.
    """

    name: str
    operator: str
    provider: str


@attrs.frozen(repr=False)
class Placement:
    """Which provider runs each node, and where the inputs and outputs are. `str()` summarises it.

    Attributes:
        nodes: The nodes as they were when the providers chose among them, before any fusion.
            There are none for a `.ort` file.
        inputs: For each input, the memory that the runtime reads it from: `"cpu"`, or a device
            such as `"gpu:0"`.
        outputs: For each output, the memory that the runtime writes it to.
        partial: Whether `nodes` may be incomplete. Runtimes before 1.31 leave out WebGPU's nodes.
    """

    nodes: tuple[NodePlacement, ...]
    inputs: Mapping[str, str]
    outputs: Mapping[str, str]
    partial: bool = False

    def __str__(self) -> str:
        operators = collections.defaultdict[str, collections.Counter[str]](collections.Counter)
        for node in self.nodes:
            operators[node.provider][node.operator] += 1
        lines = []
        for provider, counts in operators.items():
            named = [f"{count:,} {name}" for name, count in counts.most_common(_MOST_OPERATORS)]
            if len(counts) > _MOST_OPERATORS:
                named.append("...")
            share = f"{counts.total():,} of {len(self.nodes):,} nodes"
            lines.append(f"{provider}: {share} ({', '.join(named)})")
        if self.partial:
            lines.append("This runtime may have left nodes out. From 1.31 it lists them all.")
        lines += [f"input {name}: {place}" for name, place in self.inputs.items()]
        lines += [f"output {name}: {place}" for name, place in self.outputs.items()]
        return "\n".join(map(printable, lines))

    def __repr__(self) -> str:
        return f"<Placement of {len(self.nodes):,} nodes>"
