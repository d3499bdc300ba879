"""A model as nodes, graphs and functions. `reading.read_model` makes one from a file.

Nothing here changes once it is made. To edit a graph, make a new one with `attrs.evolve` and
`Node.replace`. Whatever was read from a file keeps its message as `source`, so that a writer can
pass it through unread.
"""

from collections.abc import Iterator, Mapping
from typing import TypeAlias, TypeVar

import attrs
import numpy as np

from managed_ort._cached import cached_property
from managed_ort.errors import InvalidModelError, printable
from managed_ort.graph.tensors import Tensor
from managed_ort.metadata.node import NodeMetadata
from managed_ort.model_file import tags
from managed_ort.model_file.declarations import value_of
from managed_ort.model_file.wire import Blob, parts

_Item = TypeVar("_Item")


@attrs.frozen
class Reference:
    """In a function's body, stands for the attribute of this name that the caller gives."""

    name: str


@attrs.frozen
class Undecoded:
    """An attribute of a kind that no rule reads: a type, or a list of tensors or graphs."""


Attribute: TypeAlias = (
    "int | float | str | Tensor | Graph | Reference | Undecoded"
    " | tuple[int, ...] | tuple[float, ...] | tuple[str, ...]"
)

# The attributes in which a Constant node may hold plain numbers or text, and their dtypes.
_CONSTANT_DTYPES = {
    "value_float": "float32",
    "value_floats": "float32",
    "value_int": "int64",
    "value_ints": "int64",
    "value_string": "object",
    "value_strings": "object",
}


@attrs.frozen(eq=False)
class Node:
    """One use of an operator. An optional input or output that is left out has an empty name."""

    op_type: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, Attribute] = attrs.field(factory=dict, repr=False)
    """Those of a node from a file are decoded one by one, when they are first asked for."""
    domain: str = ""
    """Empty for the standard domain, however the file spells that."""
    name: str = ""
    overload: str = ""
    """Tells apart the model's functions that have the same name."""
    subgraph_names: tuple[str, ...] = attrs.field(default=(), repr=False)
    """The attributes that hold a graph."""
    source: Blob | None = attrs.field(default=None, repr=False)
    """Its NodeProto in the file, or None for a node that is new or changed."""

    @property
    def operator(self) -> str:
        """`Add` in the standard domain, and `ai.onnx.ml.ZipMap` in another."""
        return f"{self.domain}.{self.op_type}" if self.domain else self.op_type

    @property
    def subgraphs(self) -> list["Graph"]:
        return [self.graph(name) for name in self.subgraph_names]

    def __str__(self) -> str:
        """How a message names this node. Many exporters leave nodes without a name."""
        if self.name:
            return printable(f"{self.op_type} node {self.name!r}")
        first_output = next(filter(None, self.outputs), "")
        return printable(f"the {self.op_type} node that computes {first_output!r}")

    def input(self, position: int) -> str:
        """The name of an input, which is empty if it is left out."""
        return self.inputs[position] if position < len(self.inputs) else ""

    def replace(
        self,
        *,
        inputs: tuple[str, ...] | None = None,
        outputs: tuple[str, ...] | None = None,
        attributes: Mapping[str, Attribute] | None = None,
    ) -> "Node":
        """A changed copy, which has no `source`."""
        return attrs.evolve(
            self,
            inputs=self.inputs if inputs is None else inputs,
            outputs=self.outputs if outputs is None else outputs,
            attributes=self.attributes if attributes is None else attributes,
            source=None,
        )

    def reads(self) -> Iterator[str]:
        """Its inputs, and then the names that its subgraphs take from the graphs around them."""
        yield from filter(None, self.inputs)
        for subgraph in self.subgraphs:
            yield from subgraph.outer_names

    def constant(self) -> Tensor | None:
        """The value of a Constant node, under the name of its output. None for any other node."""
        if self.operator != "Constant" or len(self.attributes) != 1 or len(self.outputs) != 1:
            return None
        [(kind, value)] = self.attributes.items()
        if isinstance(value, Tensor):
            return attrs.evolve(value, name=self.outputs[0])
        if kind in _CONSTANT_DTYPES and isinstance(value, int | float | str | tuple):
            return Tensor.of(self.outputs[0], np.array(value, _CONSTANT_DTYPES[kind]))
        return None

    # Each of these gives an attribute, or else the default. They raise InvalidModelError for an
    # attribute of another kind, and for one that is missing and has no default.

    def integer(self, name: str, default: int | None = None) -> int:
        return self._attribute(name, int, default)

    def real(self, name: str, default: float | None = None) -> float:
        return self._attribute(name, float, default)

    def text(self, name: str, default: str | None = None) -> str:
        return self._attribute(name, str, default)

    def tensor(self, name: str) -> Tensor:
        return self._attribute(name, Tensor, None)

    def graph(self, name: str) -> "Graph":
        return self._attribute(name, Graph, None)

    # Each of these gives a list, or None if the attribute is missing.

    def integers(self, name: str) -> tuple[int, ...] | None:
        return self._list(name, int) if name in self.attributes else None

    def reals(self, name: str) -> tuple[float, ...] | None:
        return self._list(name, float) if name in self.attributes else None

    def texts(self, name: str) -> tuple[str, ...] | None:
        return self._list(name, str) if name in self.attributes else None

    def _attribute(self, name: str, kind: type[_Item], default: _Item | None) -> _Item:
        value = self.attributes.get(name, default)
        if not isinstance(value, kind):
            raise InvalidModelError(f"{self} has no attribute {name!r} of the right type")
        return value

    def _list(self, name: str, kind: type[_Item]) -> tuple[_Item, ...]:
        items = self.attributes[name]
        if not isinstance(items, tuple) or (items and not isinstance(items[0], kind)):
            raise InvalidModelError(f"{self} has no attribute {name!r} of the right type")
        return tuple(item for item in items if isinstance(item, kind))


@attrs.frozen(eq=False, slots=False)
class Graph:
    """The main graph, or a subgraph. Its nodes are in the file's order, which may not be sorted."""

    nodes: tuple[Node, ...]
    inputs: tuple[NodeMetadata, ...]
    """An input that has an initializer of the same name is one that a run may override."""
    outputs: tuple[NodeMetadata, ...]
    initializers: Mapping[str, Tensor]
    source: tuple[Blob, ...] = attrs.field(default=(), repr=False)
    """The GraphProtos that it was read from. Protobuf merges a graph that is given twice.

    A copy from `attrs.evolve` keeps them, for the fields that are not modelled here.
    """

    @cached_property
    def constants(self) -> Mapping[str, Tensor]:
        """The values of its Constant nodes, and the initializers that no input overrides."""
        inputs = {each.name for each in self.inputs}
        found = {name: tensor for name, tensor in self.initializers.items() if name not in inputs}
        for node in self.nodes:
            if node.op_type == "Constant" and (tensor := node.constant()):
                found[tensor.name] = tensor
        return found

    @cached_property
    def declarations(self) -> Mapping[str, list[NodeMetadata]]:
        """What it says of each tensor among its inputs, its outputs and its `value_info`."""
        inner = (value_of(each) for part in self.source for each in parts(part, tags.GRAPH_VALUE))
        found: dict[str, list[NodeMetadata]] = {}
        for declared in *self.inputs, *self.outputs, *inner:
            found.setdefault(declared.name, []).append(declared)
        return found

    @cached_property
    def producers(self) -> Mapping[str, Node]:
        """The node that computes each tensor."""
        return {name: node for node in self.nodes for name in node.outputs if name}

    @cached_property
    def readers(self) -> Mapping[str, list[Node]]:
        """The nodes that read each tensor, once for each use. A subgraph counts as its node."""
        found: dict[str, list[Node]] = {}
        for node in self.nodes:
            for name in node.reads():
                found.setdefault(name, []).append(node)
        return found

    @cached_property
    def outer_names(self) -> tuple[str, ...]:
        """The tensors that a subgraph takes from the graphs around it."""
        own = {*self.producers, *self.initializers, *(each.name for each in self.inputs)}
        used = dict.fromkeys([*self.readers, *(each.name for each in self.outputs)])
        return tuple(name for name in used if name not in own)

    @cached_property
    def sorted_nodes(self) -> tuple[Node, ...]:
        """The nodes, each after those that it reads from. Any that are in a cycle come last."""
        done: dict[Node, None] = {}
        missing = {}  # for each node that came too early, how many of its reads are still to come
        waiting: dict[Node, list[Node]] = {}
        for node in self.nodes:
            sources = [self.producers[name] for name in node.reads() if name in self.producers]
            sources = [source for source in sources if source not in done]
            missing[node] = len(sources)
            for source in sources:
                waiting.setdefault(source, []).append(node)
            ready = [] if sources else [node]
            while ready:
                source = ready.pop()
                done[source] = None
                for reader in waiting.pop(source, ()):
                    missing[reader] -= 1
                    if not missing[reader]:
                        ready.append(reader)
        return (*done, *(node for node in self.nodes if node not in done))

    def walk(self) -> Iterator["Graph"]:
        """This graph and all the graphs within it."""
        yield self
        for node in self.nodes:
            for subgraph in node.subgraphs:
                yield from subgraph.walk()


@attrs.frozen(eq=False)
class Function:
    """An operator that the model itself defines. The inputs and outputs of `body` have no type."""

    body: Graph
    defaults: Mapping[str, Attribute]
    opsets: Mapping[str, int]


@attrs.frozen(eq=False)
class Model:
    """Its tensors and attributes can be read for as long as its file stays open."""

    graph: Graph
    opsets: Mapping[str, int]
    """The version of each domain, with "" for the standard one."""
    functions: Mapping[tuple[str, str], Function]
    """By the `operator` and the `overload` of the nodes that call them."""
    ir_version: int
    source: Blob = attrs.field(repr=False)
    """The whole ModelProto."""
