"""The graph that a rule looks at and changes.

A rule builds a replacement with `add`, and then calls `replace` for a tensor of the graph. The
tensor keeps its name, so its readers, its shape and its place among the outputs stay as they were.
Whatever nothing reads any longer is removed.
"""

import itertools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

import attrs
import numpy as np

from managed_ort._untyped import Array
from managed_ort.errors import InvalidModelError
from managed_ort.graph.model import Attribute, Graph, Node
from managed_ort.graph.tensors import Tensor
from managed_ort.graph.values import Value
from managed_ort.metadata.element_types import TensorElementType
from managed_ort.metadata.node import NodeMetadata, OnnxValueType
from managed_ort.rewrites.catalog import Target

Shape = tuple[int | None, ...]  # None stands for a size that only a run decides
Operand = str | Array  # the name of a tensor, or the value of a new constant

PREFIX = "rewritten/"  # of the name of each new tensor
_OPSET_WITH_AXES_AS_INPUT = 13


@attrs.frozen
class Context:
    """What all the graphs of one model share."""

    opset: int
    target: Target
    replaceable: Collection[str]
    """Constants whose elements the session replaces."""
    numbers: Iterator[int] = attrs.field(factory=itertools.count)

    def new_name(self, hint: str) -> str:
        return f"{PREFIX}{hint}_{next(self.numbers)}"


class Builder:
    """Collects new nodes, and the constants that they read."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self._new_nodes: list[Node] = []
        self._new_constants: dict[str, Tensor] = {}

    def add(self, operator: str, *operands: Operand, **attributes: Attribute) -> str:
        """Add a node, such as a `Relu` or a `com.microsoft.Gelu`. Returns its output."""
        return self.add_with_outputs(1, operator, operands, attributes)[0]

    def add_with_outputs(
        self,
        count: int,
        operator: str,
        operands: Sequence[Operand],
        attributes: Mapping[str, Attribute],
    ) -> tuple[str, ...]:
        domain, _, op_type = operator.rpartition(".")
        node = Node(
            op_type=op_type,
            inputs=tuple(map(self._name_of, operands)),
            outputs=tuple(self.context.new_name(op_type) for _ in range(count)),
            attributes=attributes,
            domain=domain,
            subgraph_names=tuple(
                name for name, value in attributes.items() if isinstance(value, Graph)
            ),
        )
        self._new_nodes.append(node)
        return node.outputs

    def add_like(self, node: Node, *operands: Operand) -> str:
        """Add a node with the operator and the attributes of another, which has one output."""
        return self.add_with_outputs(1, node.operator, operands, node.attributes)[0]

    def squeeze(self, tensor: str, axis: int) -> str:
        return self._with_axis("Squeeze", tensor, axis)

    def unsqueeze(self, tensor: str, axis: int) -> str:
        return self._with_axis("Unsqueeze", tensor, axis)

    def reshape(self, tensor: str, *sizes: int) -> str:
        return self.add("Reshape", tensor, integers(*sizes))

    def as_branch(self, result: str) -> Graph:
        """The nodes as a branch of an `If`, whose one output is a float32 tensor."""
        output = NodeMetadata(result, OnnxValueType.TENSOR, TensorElementType.FLOAT)
        return Graph(tuple(self._new_nodes), (), (output,), self._new_constants)

    def _with_axis(self, operator: str, tensor: str, axis: int) -> str:
        if self.context.opset >= _OPSET_WITH_AXES_AS_INPUT:
            return self.add(operator, tensor, integers(axis))
        return self.add(operator, tensor, axes=(axis,))

    def _name_of(self, operand: Operand) -> str:
        if isinstance(operand, str):
            return operand
        name = self.context.new_name("constant")
        self._new_constants[name] = Tensor.of(name, operand)
        return name


def integers(*values: int) -> Array:
    return np.array(values, np.int64)


class Editor(Builder):
    """One graph, as the rules so far have left it. A subgraph has an editor of its own."""

    def __init__(
        self,
        graph: Graph,
        context: Context,
        analysed: Callable[[str], Value | None],
        outer: "Editor | None" = None,
    ) -> None:
        super().__init__(context)
        self.is_changed = False
        self._graph = graph
        self._analysed = analysed
        self._outer = outer
        self._inputs = {each.name for each in graph.inputs}
        self._outputs = {each.name for each in graph.outputs}
        self._producers = dict(graph.producers)
        self._readers = {name: list(nodes) for name, nodes in graph.readers.items()}
        self._initializers = dict(graph.initializers)
        # For each node that is gone, the nodes that stand in its place.
        self._successors: dict[Node, Sequence[Node]] = {}
        self._constants: dict[str, Tensor | None] = {}
        self._values: dict[Tensor, Array | None] = {}

    # Looking at the graph

    def nodes(self, *operators: str) -> Iterator[Node]:
        """The nodes with these operators, in order. One that is removed meanwhile is left out."""
        for node in list(self._current(self._graph.nodes)):
            if node.operator in operators and node not in self._successors:
                yield node

    def producer(self, tensor: str, *operators: str) -> Node | None:
        """The node of this graph that computes the tensor, if it has one of these operators."""
        node = self._producers.get(tensor)
        return node if node and node.operator in operators else None

    def readers(self, tensor: str) -> list[Node]:
        """Each node that reads the tensor, once. A subgraph counts as its node."""
        return list(dict.fromkeys(self._readers.get(tensor, ())))

    def only_reader(self, tensor: str) -> Node | None:
        """The node that reads the tensor, unless another does too, or it is an output."""
        readers = self._readers.get(tensor, ())
        return readers[0] if len(readers) == 1 and tensor not in self._outputs else None

    def shape(self, tensor: str) -> Shape | None:
        """The shape that the tensor has in every run. The first call analyses the whole model."""
        if constant := self.constant(tensor):
            return constant.shape
        value = self._analysed(tensor)
        if value is None or value.shape is None:
            return None
        return tuple(size if isinstance(size, int) else None for size in value.shape)

    def have_the_same_size(self, axis: int, *tensors: str) -> bool:
        """Whether they are equal along this axis in every run, although the size may vary."""
        values = map(self._analysed, tensors)
        sizes = [value.shape[axis] if value and value.shape else None for value in values]
        return all(size is not None and size == sizes[0] for size in sizes)

    def is_float32(self, tensor: str) -> bool:
        value = self._analysed(tensor)
        return value is not None and value.element_type is TensorElementType.FLOAT

    def has_rank_of_at_least(self, tensor: str, rank: int) -> bool:
        """The node that computes the tensor mostly shows this, which spares the analysis."""
        node = self.producer(tensor, "Conv", "BatchNormalization", "Add", "Mul")
        constants = filter(None, map(self.constant, node.inputs if node else ()))
        if rank == 0 or any(len(constant.shape) >= rank for constant in constants):
            return True
        return len(self.shape(tensor) or ()) >= rank

    def defines(self, tensor: str) -> bool:
        """Whether this graph, or one around it, has a tensor of this name."""
        if tensor in self._inputs or tensor in self._producers or tensor in self._initializers:
            return True
        return self._outer is not None and self._outer.defines(tensor)

    def constant(self, tensor: str) -> Tensor | None:
        """The stored value of a tensor that nothing can replace, with its elements unread."""
        if tensor not in self._constants:
            self._constants[tensor] = None  # which ends a cycle of Identity nodes
            self._constants[tensor] = self._find_constant(tensor)
        return self._constants[tensor]

    def values(self, tensor: str) -> Array | None:
        """The elements of a constant, unless they are in another file."""
        if (constant := self.constant(tensor)) is None:
            return None
        if constant not in self._values:
            try:
                self._values[constant] = constant.read()
            except InvalidModelError:
                self._values[constant] = None
        return self._values[constant]

    def floats(self, tensor: str) -> Array | None:
        """The elements of a float32 constant, if they are all finite."""
        constant = self.constant(tensor)
        if constant is None or constant.element_type is not TensorElementType.FLOAT:
            return None
        values = self.values(tensor)
        return values if values is not None and np.isfinite(values).all() else None

    def scalar(self, tensor: str) -> float | None:
        """The one element of a float32 constant, whatever its rank, if it is finite."""
        constant = self.constant(tensor)
        values = self.floats(tensor) if constant and constant.size == 1 else None
        return None if values is None else float(values.item())

    def _find_constant(self, tensor: str) -> Tensor | None:
        if tensor in self._inputs or tensor in self.context.replaceable:
            return None
        if node := self._producers.get(tensor):
            # PyTorch stores equal weights once, and gives them their other names with Identity.
            found = self.constant(node.input(0)) if node.operator == "Identity" else node.constant()
        elif tensor in self._initializers:
            # If a graph around this one has the name too, the runtime may read either tensor.
            is_ambiguous = self._outer is not None and self._outer.defines(tensor)
            found = None if is_ambiguous else self._initializers[tensor]
        else:
            found = self._outer.constant(tensor) if self._outer else None
        return None if found is None or found.is_sparse else found

    # Changing it

    def replace(self, tensor: str, replacement: str) -> None:
        """Compute a tensor with the nodes that were added since the last replacement.

        The tensor must be the only output of its node, and the new nodes must not depend on it.
        """
        if not self._new_nodes or self._new_nodes[-1].outputs != (replacement,):
            self.add("Identity", replacement)
        old = self._producers[tensor]
        *earlier, last = self._new_nodes
        nodes = [*earlier, last.replace(outputs=(tensor,))]
        if old.name:  # so that a profile or an error still shows where in the model they are
            nodes = [
                attrs.evolve(node, name=f"{old.name}/{self.context.new_name(node.op_type)}")
                for node in nodes
            ]
        self._initializers |= self._new_constants
        self._new_nodes = []
        self._new_constants = {}
        self.substitute(old, nodes)

    def substitute(self, old: Node, nodes: Sequence[Node]) -> None:
        """Put nodes in the place of another. They must compute all of its outputs."""
        self.is_changed = True
        for node in nodes:
            self._producers |= dict.fromkeys(filter(None, node.outputs), node)
            for name in node.reads():
                self._readers.setdefault(name, []).append(node)
        self._successors[old] = nodes
        self._remove_unread(old)

    def finish(self) -> Graph:
        nodes = tuple(self._current(self._graph.nodes))
        return attrs.evolve(self._graph, nodes=nodes, initializers=self._initializers)

    def _remove_unread(self, removed: Node) -> None:
        """Remove whatever only this node needed."""
        waiting = [removed]
        while waiting:
            node = waiting.pop()
            for name in node.reads():
                self._readers[name].remove(node)
                if self._is_needed(name):
                    continue
                self._initializers.pop(name, None)
                producer = self._producers.get(name)
                if producer is None or producer in self._successors:
                    continue
                if not any(map(self._is_needed, producer.outputs)):
                    self._successors[producer] = ()
                    waiting.append(producer)

    def _is_needed(self, tensor: str) -> bool:
        return bool(self._readers.get(tensor)) or tensor in self._outputs or tensor in self._inputs

    def _current(self, nodes: Sequence[Node]) -> Iterator[Node]:
        for node in nodes:
            if node in self._successors:
                yield from self._current(self._successors[node])
            else:
                yield node
