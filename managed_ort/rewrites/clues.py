"""Quick signs that a rule could match, which decode only a few of a model's nodes.

A clue may promise too much, which costs some time while opening. If it misses a match, the model
may stay as it is. No result depends on a clue.
"""

import io
import math
from collections.abc import Callable

from managed_ort._cached import cached_property
from managed_ort.model_file import tags
from managed_ort.model_file.reader import ModelFile, Node, stored
from managed_ort.model_file.writer import field

_ARITHMETIC = "Mul", "Div", "Add", "Sub"
_LARGE_SHARE = 0.25
_MANY_POSITIONS = 1000


class Outline:
    """A model without its weights, whose nodes are decoded by operator when they are asked for."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._nodes: dict[str, list[Node]] = {}
        self._found: dict[Clue, bool] = {}

    def has(self, clue: "Clue") -> bool:
        if clue not in self._found:
            self._found[clue] = clue(self)
        return self._found[clue]

    def may_have(self, operator: str) -> bool:
        return field(tags.NODE_OPERATOR, operator.encode()) in self._data

    def nodes(self, operator: str) -> list[Node]:
        """Those of the main graph and of its subgraphs."""
        if not self.may_have(operator):
            return []
        if operator not in self._nodes:
            name = operator.encode()
            found = self._model.graph.walk(field(tags.NODE_OPERATOR, name))
            self._nodes[operator] = [
                part for part in found if isinstance(part, Node) and part.operator == name
            ]
        return self._nodes[operator]

    @cached_property
    def stored_shapes(self) -> dict[bytes, tuple[int, ...]]:
        """The shape of each initializer, and of each tensor in a Constant node."""
        graphs = [self._model.graph]
        for operator in "If", "Loop", "Scan":
            graphs += [graph for node in self.nodes(operator) for graph in node.subgraphs]
        shapes = {tensor.name: tensor.shape for graph in graphs for tensor in graph.initializers()}
        for node in self.nodes("Constant"):
            for name in node.outputs:
                shapes[name] = stored(node.tensors[0]).shape if node.tensors else ()
        return shapes

    @cached_property
    def _model(self) -> ModelFile:
        return ModelFile(io.BytesIO(self._data))


Clue = Callable[[Outline], bool]


def chain(*chains: str) -> Clue:
    """One of these chains of operators, in which each node reads the one before it."""
    return lambda outline: any(_has_chain(outline, each.split()) for each in chains)


def _has_chain(outline: Outline, operators: list[str]) -> bool:
    if not all(map(outline.may_have, operators)):
        return False
    first, *others = operators
    nodes = outline.nodes(first)
    for operator in others:
        tensors = {name for node in nodes for name in node.outputs}
        if not tensors:
            return False
        nodes = [node for node in outline.nodes(operator) if not tensors.isdisjoint(node.inputs)]
    return bool(nodes)


def mostly_1d_convolutions(outline: Outline) -> bool:
    """Whether such layers have a large share of the weights, and so of the time.

    The two at the front of a speech transformer would not repay copying the model. Keras writes a
    1-D layer with a second axis of size 1.
    """
    if not outline.may_have("Conv"):
        return False
    shapes = outline.stored_shapes
    sizes = {
        name: math.prod(shape)
        for name, shape in shapes.items()
        if len(shape) == 3 or (shape[3:] == (1,) and shape[2] > 1)
    }
    large = _LARGE_SHARE * sum(map(math.prod, shapes.values()))
    if sum(sizes.values()) <= large:  # which spares decoding the layers of a 2-D network
        return False
    weights = {name for node in outline.nodes("Conv") for name in node.inputs[1:2]}
    return sum(sizes.get(name, 0) for name in weights) > large


def attention_with_many_positions(outline: Outline) -> bool:
    """An encoder for a fixed length shows it in the table of positions that it adds."""
    if not chain("MatMul Softmax", "MatMul Mul Softmax", "MatMul Div Softmax")(outline):
        return False
    shapes = (
        outline.stored_shapes.get(x, ()) for node in outline.nodes("Add") for x in node.inputs
    )
    return any(len(shape) in (2, 3) and shape[-2] >= _MANY_POSITIONS for shape in shapes)


def arithmetic_beside_a_convolution(outline: Outline) -> bool:
    """With a stored operand. What the runtime folds by itself counts as part of the convolution."""
    if not (outline.may_have("Conv") or outline.may_have("ConvTranspose")):
        return False
    folded = []
    others = []
    for operator in _ARITHMETIC:
        for node in outline.nodes(operator):
            shapes = [outline.stored_shapes[x] for x in node.inputs if x in outline.stored_shapes]
            if shapes and operator in ("Mul", "Add") and math.prod(shapes[0]) > 1:
                folded.append(node)
            elif shapes:
                others.append(node)
    if not others:
        return False
    layers = outline.nodes("Conv") + outline.nodes("ConvTranspose")
    ends = {name for node in layers for name in node.inputs[:1] + node.outputs}
    for node in outline.nodes("BatchNormalization") + folded:
        if not ends.isdisjoint(node.inputs):
            ends.update(node.outputs)
    return any(not ends.isdisjoint(node.inputs + node.outputs) for node in others)
