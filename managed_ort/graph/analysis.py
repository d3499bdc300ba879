"""The one analysis of a graph: element types, shapes, small values and the batch axis.

It goes through the nodes in order, and through subgraphs and functions, and asks the table of
operators for each node's outputs. Of the shapes that a file declares, only those of the main
graph's inputs are trusted, because the runtime checks no others. Its optimiser does believe the
others, so a proof ends at a tensor that they misdescribe.
"""

import collections
from collections.abc import Collection, Mapping, MutableMapping, Sequence

import attrs

from managed_ort._untyped import Array
from managed_ort.errors import InvalidModelError, printable
from managed_ort.graph.call import Call
from managed_ort.graph.model import Attribute, Function, Graph, Model, Node, Reference
from managed_ort.graph.operators import NEWEST_OPSETS, OPERATORS
from managed_ort.graph.sizes import Shape, UnknownError
from managed_ort.graph.solver import Solver, unknown_size
from managed_ort.graph.tensors import Tensor
from managed_ort.graph.values import Problem, Value, constant_value
from managed_ort.metadata.element_types import TensorElementType
from managed_ort.metadata.node import NodeMetadata, OnnxValueType

# Functions that call functions can stand for far more nodes than the file has.
_MOST_NODES = 100_000
_DEEPEST_SCOPE = 64
_LARGEST_USUAL_SIZE = 2**31 - 1

Values = Mapping[str, Value]


def infer(
    model: Model,
    *,
    shapes: Mapping[str, Sequence[int | None]] | None = None,
    fixed: Mapping[str, Array] | None = None,
    replaceable: Collection[str] = (),
) -> Mapping[Graph, Values]:
    """What is known of each tensor in every run, by graph and then by name.

    A subgraph's entry includes the tensors around it. A branch that is never taken has no entry,
    and neither has anything in a function. The sizes hold for runs that succeed, and in which no
    tensor is empty or has an axis of 2**31 elements.

    Args:
        model: The model.
        shapes: Sizes that the inputs are promised to have, beyond the declared ones.
        fixed: Inputs that are promised to have these values.
        replaceable: Initializers whose elements may be replaced.
    """
    inputs = {}
    for declared in model.graph.inputs:
        if fixed and declared.name in fixed:
            inputs[declared.name] = constant_value(Tensor.of(declared.name, fixed[declared.name]))
        else:
            inputs[declared.name] = declared_value(declared, (shapes or {}).get(declared.name))
    analysis = Analysis(model, Solver(), replaceable, checks_declarations=False)
    analysis.run(inputs)
    return analysis.values


def declared_value(declared: NodeMetadata, promised: Sequence[int | None] | None = None) -> Value:
    """Each free size gets its own symbol, since the runtime lets sizes with one name differ."""
    if declared.value_type is not OnnxValueType.TENSOR:
        return _unknown(printable(f"the input {declared.name!r} is not a tensor"))
    element_type = declared.element_type or TensorElementType.UNDEFINED
    sizes: Sequence[int | str | None] | None = declared.shape if promised is None else promised
    if sizes is None:
        return Value(element_type)
    if declared.shape is not None and len(declared.shape) == len(sizes):
        pairs = zip(declared.shape, sizes, strict=True)
        sizes = [own if isinstance(own, int) else other for own, other in pairs]
    shape = (size if isinstance(size, int) else unknown_size(_LARGEST_USUAL_SIZE) for size in sizes)
    return Value(element_type, tuple(shape))


class Analysis:
    """One pass over a model."""

    def __init__(
        self,
        model: Model,
        solver: Solver,
        replaceable: Collection[str],
        *,
        checks_declarations: bool = True,
    ) -> None:
        self.model = model
        self.solver = solver
        self.replaceable = replaceable
        self.checks_declarations = checks_declarations
        self.values: dict[Graph, Values] = {}
        self.nodes_left = _MOST_NODES

    def run(self, inputs: Values) -> Values:
        """All the main graph's tensors. An input that is left out has its initializer's value."""
        scope = _Scope(self, self.model.opsets, {}, attributes=None, depth=0)
        scope.run(self.model.graph, inputs)
        return scope.values


@attrs.define
class _Scope:
    """The main graph, a subgraph, or one call of a function."""

    analysis: Analysis
    opsets: Mapping[str, int]
    values: MutableMapping[str, Value]
    attributes: Mapping[str, Attribute] | None
    """Within a function, the attributes that it was called with."""
    depth: int

    @property
    def solver(self) -> Solver:
        return self.analysis.solver

    def version_of(self, domain: str) -> int:
        return self.opsets.get(domain, 0)

    def run(self, graph: Graph, inputs: Values) -> None:
        self.analysis.nodes_left -= len(graph.nodes)
        if self.depth and (self.depth > _DEEPEST_SCOPE or self.analysis.nodes_left < 0):
            raise UnknownError("stands for too many nodes to follow")
        for name, tensor in graph.initializers.items():
            value = constant_value(tensor)
            is_replaceable = name in self.analysis.replaceable
            self.values[name] = Value(value.element_type, value.shape) if is_replaceable else value
        self.values.update(inputs)
        for declared in graph.inputs:
            self._check_declarations(graph, declared.name)
        if self.depth:
            for name in graph.outer_names:
                self._check_declarations(graph, name)
        for node in graph.sorted_nodes:
            for name, value in zip(node.outputs, self._outputs_of(node), strict=False):
                if name:
                    self.values[name] = value
                    self._check_declarations(graph, name)
        if self.attributes is None:
            self.analysis.values[graph] = self.values

    def _check_declarations(self, graph: Graph, name: str) -> None:
        """Gives a tensor a problem if the graph declares a size for it that it may not have.

        A model that was exported for one row, and had only its inputs made dynamic, still declares
        a 1 everywhere else. The runtime folds that 1 into each Shape that reads such a tensor.
        """
        if not self.analysis.checks_declarations or name not in graph.declarations:
            return
        value = self.find(name)
        is_used = self.depth > 0 or name in graph.readers
        if value.problem or value.shape is None or not is_used:
            return
        for declared in graph.declarations[name]:
            if not self._has_fixed_sizes(value.shape, declared.shape or ()):
                reason = f"the model declares a shape for {name!r} that does not fit every batch"
                self.values[name] = attrs.evolve(value, problem=Problem(printable(reason)))

    def _has_fixed_sizes(self, shape: Shape, declared: Sequence[int | str | None]) -> bool:
        return all(
            len(shape) == len(declared) and self.solver.equal(shape[axis], size)
            for axis, size in enumerate(declared)
            if isinstance(size, int)
        )

    def run_subgraph(self, graph: Graph, inputs: Sequence[Value]) -> list[Value]:
        if any(name in self.values for name in graph.initializers):
            # Which of the two the runtime reads depends on how it has optimised the graph.
            raise UnknownError("has an initializer with the name of a tensor outside it")
        values = collections.ChainMap({}, self.values)
        inner = _Scope(self.analysis, self.opsets, values, self.attributes, self.depth + 1)
        names = [each.name for each in graph.inputs]
        inner.run(graph, dict(zip(names, inputs, strict=False)))
        return [inner.find(each.name) for each in graph.outputs]

    def find(self, name: str) -> Value:
        return self.values.get(name) or _unknown(printable(f"nothing gives the tensor {name!r}"))

    def _outputs_of(self, node: Node) -> Sequence[Value]:
        if self.attributes is not None:
            node = self._with_callers_attributes(node, self.attributes)
        inputs = [self.find(name) if name else None for name in node.inputs]
        call = Call(node, inputs, self)
        try:
            outputs = self._apply(call)
            if any(node.outputs[len(outputs) :]):
                raise UnknownError("has an output that no rule covers")
            return call.checked(outputs[: len(node.outputs)])
        except UnknownError as error:
            call.refuse(str(error))
        except (InvalidModelError, LookupError, ValueError, ArithmeticError):
            # Rules index shapes and attributes as the specification has them, without checking.
            call.refuse("does not fit its inputs")
        for subgraph in node.subgraphs:  # whose first pass may not speak for the others
            for graph in subgraph.walk():
                self.analysis.values.pop(graph, None)
        return [Value(problem=call.problem)] * len(node.outputs)

    def _apply(self, call: Call) -> Sequence[Value]:
        node = call.node
        if function := self.analysis.model.functions.get((node.operator, node.overload)):
            if node.domain in NEWEST_OPSETS:
                raise UnknownError("may be the model's function or the runtime's own operator")
            return self._call_function(call, function)
        operator = OPERATORS.get(node.operator)
        if operator is None or operator.rule is None:
            raise UnknownError("has no rule that says how it treats rows")
        if call.opset > NEWEST_OPSETS[node.domain]:
            raise UnknownError("is from an opset that is newer than its rule")
        outputs = operator.rule(call)
        return [outputs] if isinstance(outputs, Value) else outputs

    def _call_function(self, call: Call, function: Function) -> Sequence[Value]:
        body = function.body
        call.places_rows()
        given = {
            body.inputs[position].name: call.unchecked(position) for position in call.positions
        }
        left_out = {each.name for each in body.inputs} - given.keys()
        if left_out:
            body = attrs.evolve(body, nodes=tuple(_without(node, left_out) for node in body.nodes))
        attributes = {**function.defaults, **call.node.attributes}
        if call.node.subgraph_names:
            raise UnknownError("passes a graph to a function")
        # The runtime puts the body in the caller's place, under the model's opsets.
        opsets = {**function.opsets, **self.opsets}
        inner = _Scope(self.analysis, opsets, {}, attributes, self.depth + 1)
        inner.run(body, given)
        return [inner.find(each.name) for each in body.outputs]

    @staticmethod
    def _with_callers_attributes(node: Node, given: Mapping[str, Attribute]) -> Node:
        attributes: dict[str, Attribute] = {}
        for name, value in node.attributes.items():
            if not isinstance(value, Reference):
                attributes[name] = value
            elif value.name in given:
                attributes[name] = given[value.name]
        return node.replace(attributes=attributes)


def _without(node: Node, left_out: Collection[str]) -> Node:
    return node.replace(inputs=tuple("" if name in left_out else name for name in node.inputs))


def _unknown(reason: str) -> Value:
    return Value(problem=Problem(reason))
