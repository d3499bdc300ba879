"""Operators that run subgraphs."""

from collections.abc import Sequence

from managed_ort.graph.call import ALONG_BATCH, COUNTS_ROWS, Call, axis_in
from managed_ort.graph.operators.family import MICROSOFT, Family, Operator
from managed_ort.graph.sizes import Shape, Size, UnknownError, has_rows
from managed_ort.graph.solver import unknown_size
from managed_ort.graph.values import Value, array_of
from managed_ort.metadata.element_types import TensorElementType

_REPEATS = Operator(rule=None, sized_by=None, repeats=True)
_MOST_TURNS = 2**31 - 1
_SEARCHES = "BeamSearch", "GreedySearch", "Sampling", "WhisperBeamSearch"

FAMILY = Family({"SequenceMap": _REPEATS} | {f"{MICROSOFT}.{name}": _REPEATS for name in _SEARCHES})


@FAMILY.rule("If", sized_by=(0,))
def _if(call: Call) -> Sequence[Value]:
    condition = call.shared(0)
    call.require(not condition.counts_rows, COUNTS_ROWS)
    call.places_rows()
    is_false = (
        None if condition.elements is None else call.solver.equal(condition.elements.item(), 0)
    )
    if is_false is not None:
        branch = call.node.graph("else_branch" if is_false else "then_branch")
        return call.scope.run_subgraph(branch, [])
    first = call.scope.run_subgraph(call.node.graph("then_branch"), [])
    second = call.scope.run_subgraph(call.node.graph("else_branch"), [])
    return [_either(call, one, other) for one, other in zip(first, second, strict=True)]


def _either(call: Call, one: Value, other: Value) -> Value:
    """What holds for a tensor that is one of these two."""
    _passes_on(call, one)
    _passes_on(call, other)
    if one.shape is None or other.shape is None or one.rank != other.rank:
        call.refuse("may give tensors of different ranks", wants_numbers=True)
        return Value(one.element_type)
    shape = []
    for size, other_size in zip(one.shape, other.shape, strict=True):
        if call.solver.equal(size, other_size):
            shape.append(size)
        else:
            call.refuse("may give tensors of different shapes", wants_numbers=True)
            shape.append(unknown_size())
    call.require(
        one.axis == other.axis and one.outer == other.outer, "may order the rows in two ways"
    )
    return Value(one.element_type, tuple(shape), outer=one.outer)


def _passes_on(call: Call, value: Value) -> None:
    """The node passes this tensor on, and keeps no more than its type and shape."""
    call.problem = call.problem or value.problem
    if value.tie is not None or value.counts_rows:
        call.refuse("passes on values that depend on the batch")


def _first_state(call: Call, position: int) -> Value:
    value = call.regroups(position)
    return Value(value.element_type, value.shape, outer=value.outer)


def _last_states(call: Call, before: Sequence[Value], after: Sequence[Value]) -> list[Value]:
    """One pass over a body speaks for all its passes only if it leaves the states' shapes alone."""
    for old, new in zip(before, after, strict=True):
        if _either(call, old, new).shape != old.shape or old.shape is None:
            raise UnknownError("changes the shape of what it carries")
    return list(before)


def _stacked(call: Call, part: Value, axis: int, count: Size) -> Value:
    _passes_on(call, part)
    place = axis_in(part.rank + 1, axis)
    shape = (*part.sizes[:place], count, *part.sizes[place:])
    return Value(part.element_type, shape, outer=part.outer)


@FAMILY.rule("Scan", sized_by=None, repeats=True)
def _scan(call: Call) -> Sequence[Value]:
    if call.opset < 9:
        raise UnknownError("is from an opset that is older than its rule")
    scanned = call.node.integer("num_scan_inputs")
    carried = len(call.node.inputs) - scanned
    if carried < 0:
        raise UnknownError("does not fit its inputs")
    states = [_first_state(call, position) for position in range(carried)]
    slices = []
    counts = []
    for number, axis in enumerate(call.node.integers("scan_input_axes") or [0] * scanned):
        whole = call.regroups(carried + number)
        shape = list(whole.sizes)
        counts.append(shape.pop(axis))
        if has_rows(counts[-1]):
            raise UnknownError(ALONG_BATCH)
        slices.append(Value(whole.element_type, tuple(shape), outer=whole.outer))
    results = call.scope.run_subgraph(call.node.graph("body"), states + slices)
    parts = results[carried:]
    axes = call.node.integers("scan_output_axes") or [0] * len(parts)
    stacks = [_stacked(call, part, axis, counts[0]) for part, axis in zip(parts, axes, strict=True)]
    return _last_states(call, states, results[:carried]) + stacks


@FAMILY.rule("Loop", sized_by=None, repeats=True)
def _loop(call: Call) -> Sequence[Value]:
    states = [_first_state(call, position) for position in range(2, len(call.node.inputs))]
    for position in 0, 1:
        call.require(not (call.has(position) and call.shared(position).counts_rows), COUNTS_ROWS)
    call.places_rows()
    body = call.node.graph("body")
    turn = Value(TensorElementType.INT64, _one_element(body.inputs[0].shape))
    condition = body.inputs[1]
    given = call.shared(1).shape if call.has(1) else None
    shape = _one_element(given if condition.shape is None else condition.shape)
    is_running = Value(TensorElementType.BOOL, shape, array_of([1], shape))
    goes_on, *results = call.scope.run_subgraph(body, [turn, is_running, *states])
    is_read = condition.name in [*body.readers, *(each.name for each in body.outputs)]
    if is_read and goes_on.shape != shape:  # which the next turn gets as its condition
        raise UnknownError("changes the shape of its condition")
    _passes_on(call, goes_on)
    call.require(goes_on.axis is None, "lets the rows decide when it ends")
    parts = results[len(states) :]
    count = _turns(call, goes_on) if parts else 0
    stacks = [_stacked(call, part, 0, count) for part in parts]
    return _last_states(call, states, results[: len(states)]) + stacks


def _one_element(declared: Sequence[object] | None) -> Shape:
    """The runtime gives a body its turn and its condition as vectors, unless they are scalars."""
    return (1,) if declared else ()


def _turns(call: Call, goes_on: Value) -> Size:
    """How often a Loop runs. Without any turn, what it stacks would have no shape."""
    if call.has(0) and (not call.has(1) or _is_true(call.shared(1))):
        [most] = call.sizes(0)
        if call.solver.at_most(1, most) and _is_true(goes_on):
            return most
        # It may end early, but at the same turn for any rows. Keras writes its layers like this.
        if call.solver.at_most(1, most) and call.solver.at_most(most, _MOST_TURNS):
            return 1 + unknown_size(_MOST_TURNS - 1)
    raise UnknownError("runs a number of times that is not known")


def _is_true(condition: Value) -> bool:
    return condition.elements is not None and condition.elements.item() == 1
