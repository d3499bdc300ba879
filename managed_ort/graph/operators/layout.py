"""Operators that rearrange, repeat, cut or join tensors, and leave the elements as they are."""

import itertools
from collections.abc import Callable, Sequence

import attrs
import numpy as np

from managed_ort._untyped import Array
from managed_ort.graph.call import ALONG_BATCH, COUNTS_ROWS, Call, axis_in
from managed_ort.graph.operators.family import MICROSOFT, Family
from managed_ort.graph.operators.generators import count_of_steps
from managed_ort.graph.sizes import (
    ROWS,
    Shape,
    Size,
    UnknownError,
    exact_quotient,
    has_rows,
    per_row,
    product,
)
from managed_ort.graph.solver import unknown_size
from managed_ort.graph.values import Bounds, Padded, RowFirst, RowOffset, Value, is_small, plain

FAMILY = Family()

_OPEN_ENDS = 2**31 - 1, 2**63 - 1  # how exporters write a slice that has no end


def _take(call: Call) -> Value:
    """The first input. A `RowOffset` stays true wherever its elements move within their row."""
    return call.data(0, may_be_tied=isinstance(call.shared(0).tie, RowOffset))


def _moved(x: Value, shape: Shape, move: Callable[[Array], Array] | None = None) -> Value:
    """The elements of `x` in another shape. `move` arranges them, if a reshape does not."""
    elements = None
    if x.elements is not None and is_small(shape):
        elements = np.reshape(move(x.elements) if move else x.elements, plain(shape))
    bounds = x.known_bounds() if elements is None else None
    return Value(x.element_type, shape, elements, bounds, tie=x.tie)


@FAMILY.rule("Transpose")
def _transpose(call: Call) -> Value:
    x = _take(call)
    order = call.node.integers("perm") or tuple(reversed(range(x.rank)))
    if sorted(order) != list(range(x.rank)):
        raise UnknownError("does not fit its inputs")
    return _moved(x, tuple(x.sizes[axis] for axis in order), lambda array: array.transpose(order))


@FAMILY.rule("Unsqueeze", sized_by=(1,))
def _unsqueeze(call: Call) -> Value:
    x = _take(call)
    axes = call.integers(1, "axes") or []
    shape = list(x.sizes)
    for axis in sorted(axis_in(x.rank + len(axes), axis) for axis in axes):
        shape.insert(axis, 1)
    return _moved(x, tuple(shape))


@FAMILY.rule("Squeeze", sized_by=(1,))
def _squeeze(call: Call) -> Value:
    x = _take(call)
    axes = [axis_in(x.rank, axis) for axis in call.integers(1, "axes") or []]
    if not axes:
        are_ones = [call.solver.equal(size, 1) for size in x.sizes]
        if None in are_ones:
            raise UnknownError("drops an axis or not, as with the batch axis of a single row")
        axes = [axis for axis, is_one in enumerate(are_ones) if is_one]
    call.works_along(x, axes)
    return _moved(x, tuple(size for axis, size in enumerate(x.sizes) if axis not in axes))


@FAMILY.rule("Flatten")
def _flatten(call: Call) -> Value:
    x = call.shared(0)
    axis = call.node.integer("axis", 1)
    shape = (product(x.sizes[:axis]), product(x.sizes[axis:]))
    if isinstance(x.tie, Padded) and x.rank > 1 and shape == (x.sizes[0], x.sizes[-1]):
        return _moved(call.data(0, may_be_tied=True), shape)  # each row keeps its padding last
    return _reshaped(call, shape)


@FAMILY.rule("Reshape", sized_by=(1,))
def _reshape(call: Call) -> Value:
    x = call.shared(0)
    shape = call.sizes(1, may_count_rows=True)
    if call.shared(1).elements is None:
        return Value(x.element_type, tuple(unknown_size() for _ in shape))
    free_axis = None
    for axis, size in enumerate(shape):
        if call.solver.expects(call.solver.at_most(1, size)):
            continue
        number = call.solver.number(size)
        if number == -1:
            free_axis = axis
        elif call.node.integer("allowzero", 0):
            shape[axis] = number
        else:
            shape[axis] = unknown_size() if x.shape is None else x.sizes[axis]
    if free_axis is not None:
        others = shape[:free_axis] + shape[free_axis + 1 :]
        shape[free_axis] = unknown_size() if x.shape is None else _rest(call, x.sizes, others)
    elif x.shape is not None:
        call.same_size(product(x.sizes), product(shape))
    return _reshaped(call, tuple(shape))


def _rest(call: Call, whole: Sequence[Size], taken: Sequence[Size]) -> Size:
    """The size that is left of one product when another is taken out of it."""
    if not call.solver.expects(call.solver.at_most(1, product(taken))):
        raise UnknownError("divides an empty tensor")
    remaining = list(whole)
    divisors = []
    for size in taken:
        if size in remaining:
            remaining.remove(size)
        else:
            divisors.append(size)
    dividend = product(remaining)
    divisor = product(divisors)
    if (exact := exact_quotient(dividend, divisor)) is not None:
        return exact
    rows: Size = 1
    if (multiple := per_row(dividend)) is not None:
        rows = 1 if has_rows(divisor) else ROWS
        dividend = multiple
        divisor = per_row(divisor) or divisor
    quotient = dividend // divisor
    if not call.solver.expects(call.solver.equal(quotient * divisor, dividend)):
        raise UnknownError("cuts its tensor across the rows")
    return quotient * rows


def _reshaped(call: Call, shape: Shape) -> Value:
    """The same elements in the same order. The batch axis may join its neighbours, or leave them.

    In memory, the rows take turns a number of times: once for each index of the axes before the
    batch axis, and `outer` times within it. That number must stay what it was.
    """
    x = call.shared(0)
    if x.axis is None:
        return _moved(x, shape)
    call.regroups(0, may_be_tied=isinstance(x.tie, RowOffset))
    result = _moved(x, shape)
    if result.axis is None:
        call.refuse(ALONG_BATCH)
        return result
    before = [*x.sizes[: x.axis], x.outer]
    if product(before) == product(shape[: result.axis]):
        return result
    try:
        outer = _rest(call, before, shape[: result.axis])
        _rest(call, [shape[result.axis]], [outer, ROWS])
    except UnknownError:
        call.refuse("moves elements from one row to another")
        return result
    return attrs.evolve(result, outer=outer)


@FAMILY.rule("Expand", sized_by=(1,))
def _expand(call: Call) -> Value:
    x = _take(call)
    shape = call.broadcast(x.sizes, tuple(call.sizes(1, may_count_rows=True)))
    call.places_rows()
    return _moved(x, shape, lambda array: np.broadcast_to(array, plain(shape)))


@FAMILY.rule("Tile", sized_by=(1,))
def _tile(call: Call) -> Value:
    x = call.data(0)
    repeats = call.sizes(1, may_count_rows=True)
    call.places_rows()
    shape = tuple(size * count for size, count in zip(x.sizes, repeats, strict=True))
    return _moved(x, shape, lambda array: np.tile(array, plain(tuple(repeats))))


@FAMILY.rule("Concat")
def _concat(call: Call) -> Value:
    if (indices := _row_and_indices(call)) is not None:
        return indices
    first = call.shared(0)
    if first.axis == axis_in(first.rank, call.node.integer("axis")):
        return _stacked_batches(call)
    return _joined(call, [call.data(position) for position in call.positions])


def _stacked_batches(call: Call) -> Value:
    """Equal tensors, end to end on their batch axis, which then goes through the rows for each."""
    parts = [call.regroups(position) for position in call.positions]
    first = parts[0]
    axis = first.axis or 0
    for part in parts[1:]:
        call.require(part.axis == axis and part.outer == first.outer, ALONG_BATCH)
        for size, own in zip(first.sizes, part.sizes, strict=True):
            call.require(call.solver.equal(size, own), ALONG_BATCH)
    length = sum(part.sizes[axis] for part in parts)
    shape = with_size(first.sizes, axis, length)
    return Value(first.element_type, shape, outer=first.outer * len(parts))


@FAMILY.rule("QLinearConcat", domain=MICROSOFT)
def _concat_quantized(call: Call) -> Value:
    joined = _joined(call, [call.data(position) for position in call.positions[2::3]])
    return Value(joined.element_type, joined.shape)


def _joined(call: Call, parts: Sequence[Value]) -> Value:
    axis = axis_in(parts[0].rank, call.node.integer("axis"))
    shape = list(parts[0].sizes)
    for part in parts[1:]:
        for place, (size, own) in enumerate(zip(shape, part.sizes, strict=True)):
            shape[place] = size + own if place == axis else call.same_size(size, own)
    call.require(len(parts) == 1 or not has_rows(shape[axis]), ALONG_BATCH)
    arrays = [part.elements for part in parts if part.elements is not None]
    is_known = len(arrays) == len(parts) and is_small(tuple(shape))
    elements = np.concatenate(arrays, axis) if is_known else None
    return Value(parts[0].element_type, tuple(shape), elements)


def _row_and_indices(call: Call) -> Value | None:
    """The indices with which GatherND reads `x[arange(rows), index]`, if that is what these are."""
    first = call.shared(0)
    is_row_number = first.tie == RowOffset(1) and first.bounds == Bounds(0, 0)
    if not is_row_number or first.sizes[-1] != 1:
        return None
    if axis_in(first.rank, call.node.integer("axis")) != first.rank - 1:
        return None
    parts = [call.data(position, may_be_tied=position == 0) for position in call.positions]
    return attrs.evolve(_joined(call, parts), tie=RowFirst())


@FAMILY.rule("Split", sized_by=(1,))
def _split(call: Call) -> Sequence[Value]:
    x = call.data(0)
    axis = axis_in(x.rank, call.node.integer("axis", 0))
    call.works_along(x, [axis])
    given = call.sizes(1) if call.has(1) else call.node.integers("split")
    if given:
        lengths = list(given)
    else:
        count = len(call.node.outputs)
        length = (x.sizes[axis] + count - 1) // count
        lengths = [length] * (count - 1) + [x.sizes[axis] - length * (count - 1)]
    shapes = [with_size(x.sizes, axis, length) for length in lengths]
    if x.elements is None or not all(isinstance(length, int) for length in lengths):
        return [Value(x.element_type, shape) for shape in shapes]
    pieces = np.split(x.elements, list(itertools.accumulate(plain(tuple(lengths)))), axis)
    return [
        Value(x.element_type, shape, piece) for shape, piece in zip(shapes, pieces, strict=False)
    ]


def with_size(shape: Shape, axis: int, size: Size) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


@FAMILY.rule("Slice", sized_by=(1, 2, 3, 4))
def _slice(call: Call) -> Value:
    x = call.data(0)
    if call.has(1):
        starts = call.sizes(1)
        ends = call.sizes(2, may_count_rows=True)
    else:
        starts = list(call.node.integers("starts") or ())
        ends = list(call.node.integers("ends") or ())
    axes = call.integers(3, "axes") or range(len(starts))
    steps = call.integers(4) or [1] * len(starts)
    shape = list(x.sizes)
    elements = x.elements
    for given_axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        axis = axis_in(x.rank, given_axis)
        size = x.sizes[axis]
        if axis == x.axis:
            is_whole = start == 0 and step == 1 and call.solver.at_most(size, end)
            call.require(is_whole, "keeps only some of the rows")
            shape[axis] = size if is_whole else unknown_size()
            continue
        call.require(not has_rows(end), COUNTS_ROWS)
        first, shape[axis] = _span(call, size, start, end, step)
        count = shape[axis]
        if elements is not None and isinstance(first, int) and isinstance(count, int):
            elements = elements.take([first + step * n for n in range(count)], axis)
        else:
            elements = None
    return Value(x.element_type, tuple(shape), elements, x.bounds)


def _span(call: Call, size: Size, start: Size, end: Size, step: int) -> tuple[Size, Size]:
    """The first index and the length of a slice."""
    try:
        if step > 0:
            first = _clamped(call, start, size, 0, size)
            limit = _clamped(call, end, size, 0, size)
        elif end in _OPEN_ENDS:
            raise UnknownError("has an end that the runtime and the standard read differently")
        else:
            first = _clamped(call, start, size, 0, size - 1)
            limit = _clamped(call, end, size, -1, size - 1)
    except UnknownError as error:
        call.refuse(str(error))
        return unknown_size(), unknown_size()
    return first, count_of_steps(call, first, limit, step)


def _clamped(call: Call, index: Size, size: Size, least: Size, most: Size) -> Size:
    """An index that may count from the end, brought into the range from `least` to `most`."""
    counts_forward = call.solver.at_most(0, index)
    if counts_forward is None:
        raise UnknownError("has an index that is not known")
    place = index if counts_forward else index + size
    if call.solver.at_most(place, most) and call.solver.at_most(least, place):
        return place
    if call.solver.at_most(most, place) or call.solver.at_most(most, least - 1):
        return most
    if call.solver.at_most(place, least):
        return least
    raise UnknownError("has an index that is not known")


@FAMILY.rule("Pad", sized_by=(1, 3))
def _pad(call: Call) -> Value:
    x = call.data(0)
    pads = call.sizes(1) if call.has(1) else list(call.node.integers("pads") or ())
    axes = [axis_in(x.rank, axis) for axis in call.integers(3) or range(x.rank)]
    shape = list(x.sizes)
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        call.require(axis != x.axis or before == after == 0, ALONG_BATCH)
        shape[axis] += before + after
    return Value(x.element_type, tuple(shape))


@FAMILY.rule("DepthToSpace SpaceToDepth")
def _move_blocks(call: Call) -> Value:
    call.rows_along({0: 0})
    x = call.shared(0)
    rows, channels, height, width = x.sizes
    side = call.node.integer("blocksize")
    if call.node.op_type == "DepthToSpace":
        return Value(x.element_type, (rows, channels // side**2, height * side, width * side))
    return Value(x.element_type, (rows, channels * side**2, height // side, width // side))
