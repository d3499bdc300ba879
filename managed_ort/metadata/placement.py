"""Where a session runs."""

import collections
from collections.abc import Mapping

import attrs

from managed_ort.errors import printable

_MOST_OPERATORS = 8


@attrs.frozen
class NodePlacement:
    """One node of the graph, and the provider that took it."""

    name: str
    """The node's name, which may be empty."""
    operator: str
    """Its operator, after its domain if that is not the standard one."""
    provider: str
    """The provider's full name."""


@attrs.frozen(repr=False)
class Placement:
    """Which provider took each node, and where each input and output lives. It prints a summary."""

    nodes: tuple[NodePlacement, ...]
    """The nodes when the providers chose, before any fusing. Empty for a `.ort` file."""
    inputs: Mapping[str, str]
    """The memory that the engine reads each input from: `"cpu"`, or such as `"gpu:0"`."""
    outputs: Mapping[str, str]
    """The memory that the engine writes each output to."""
    partial: bool = False
    """Whether the runtime may have left nodes out, as those before 1.31 do with WebGPU's."""

    def __str__(self) -> str:
        operators = collections.defaultdict[str, collections.Counter[str]](collections.Counter)
        for node in self.nodes:
            operators[node.provider][node.operator] += 1
        lines = []
        for provider, counts in operators.items():
            named = [f"{count:,} {name}" for name, count in counts.most_common(_MOST_OPERATORS)]
            named += ["..."] * (len(counts) > _MOST_OPERATORS)
            share = f"{counts.total():,} of {len(self.nodes):,} nodes"
            lines.append(f"{provider}: {share} ({', '.join(named)})")
        if self.partial:
            lines.append("This runtime may have left nodes out. From 1.31 it lists them all.")
        for kind, places in ("input", self.inputs), ("output", self.outputs):
            lines += [f"{kind} {name}: {place}" for name, place in places.items()]
        return "\n".join(map(printable, lines))

    def __repr__(self) -> str:
        return f"<Placement of {len(self.nodes):,} nodes>"
