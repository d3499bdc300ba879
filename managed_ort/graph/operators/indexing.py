"""Operators that read or write elements at indices, whose values may be anything."""

from managed_ort._untyped import Array
from managed_ort.graph.call import ALONG_BATCH, MISMATCH, Call, axis_in
from managed_ort.graph.operators.family import MICROSOFT, Family
from managed_ort.graph.sizes import ROWS, Shape
from managed_ort.graph.values import RowFirst, RowOffset, Value, is_small, plain
from managed_ort.metadata.element_types import TensorElementType

FAMILY = Family()

_OTHER_ROWS = "may read another row, at indices that are not known to stay within their own"


@FAMILY.rule("Gather")
def _gather(call: Call) -> Value:
    source = call.shared(0)
    indices = call.shared(1)
    axis = axis_in(source.rank, call.node.integer("axis", 0))
    shape = (*source.sizes[:axis], *indices.sizes, *source.sizes[axis + 1 :])
    if source.axis == axis:
        call.require(_stays_in_its_row(call, source, indices), _OTHER_ROWS)
        call.regroups(0)
        call.data(1, may_be_tied=True)
    else:
        call.data(0)
        call.data(1)
    return Value(source.element_type, shape, _gathered(source, indices, axis, shape))


def _stays_in_its_row(call: Call, source: Value, indices: Value) -> bool | None:
    """Whether each index is where its row starts in `source`, plus less than a row's length."""
    if not isinstance(indices.tie, RowOffset) or indices.bounds is None or source.outer != 1:
        return False
    length = indices.tie.step
    return (
        call.solver.equal(source.sizes[source.axis or 0], ROWS * length)
        and call.solver.at_most(0, indices.bounds.least)
        and call.solver.at_most(indices.bounds.most, length - 1)
    )


def _gathered(source: Value, indices: Value, axis: int, shape: Shape) -> Array | None:
    if source.elements is None or indices.elements is None or not is_small(shape):
        return None
    places = list(indices.elements.flat)
    if not all(isinstance(place, int) for place in places):
        return None
    return source.elements.take(places, axis).reshape(plain(shape))


@FAMILY.rule("GatherBlockQuantized", domain=MICROSOFT)
def _gather_quantized(call: Call) -> Value:
    table = call.shared(0)
    sizes = list(table.sizes)
    if table.element_type is TensorElementType.UINT8:  # which packs several elements into a byte
        sizes[-1] *= 8 // call.node.integer("bits", 4)
    axis = axis_in(table.rank, call.node.integer("gather_axis", 0))
    shape = (*sizes[:axis], *call.data(1).sizes, *sizes[axis + 1 :])
    return Value(call.shared(2).element_type, shape)


@FAMILY.rule("GatherElements")
def _gather_elements(call: Call) -> Value:
    source = call.data(0)
    indices = call.data(1)
    axis = axis_in(source.rank, call.node.integer("axis", 0))
    call.works_along(source, [axis])
    # Along any other axis, each index reads the source at its own place.
    if source.axis is not None or indices.axis != axis:
        call.require(source.axis == indices.axis, MISMATCH)
    return Value(source.element_type, indices.sizes)


@FAMILY.rule("GatherND")
def _gather_nd(call: Call) -> Value:
    source = call.data(0)
    starts_with_row = isinstance(call.shared(1).tie, RowFirst)
    indices = call.data(1, may_be_tied=starts_with_row)
    paired = call.node.integer("batch_dims", 0)
    indexed = paired + call.solver.number(indices.sizes[-1])
    for axis in range(paired):  # The runtime does not check these, and pairs them by position.
        call.same_size(source.sizes[axis], indices.sizes[axis])
    if starts_with_row:
        call.require(paired == 0 and source.axis == 0 and source.sizes[0] == ROWS, _OTHER_ROWS)
    elif any(value.axis is not None and value.axis < paired for value in (source, indices)):
        call.require(source.axis == indices.axis, MISMATCH)
    else:
        call.require(source.axis is None or source.axis >= indexed, _OTHER_ROWS)
    return Value(source.element_type, (*indices.sizes[:-1], *source.sizes[indexed:]))


@FAMILY.rule("ScatterElements")
def _scatter_elements(call: Call) -> Value:
    target = call.data(0)
    call.works_along(target, [call.node.integer("axis", 0)])
    call.require(target.axis == call.data(1).axis == call.data(2).axis, MISMATCH)
    return Value(target.element_type, target.sizes)


@FAMILY.rule("ScatterND")
def _scatter_nd(call: Call) -> Value:
    target = call.data(0)
    indices = call.shared(1)
    updates = call.data(2)
    if target.axis is not None:
        indexed = call.solver.number(indices.sizes[-1])
        call.require(target.axis >= indexed, ALONG_BATCH)
        call.require(updates.axis == target.axis - indexed + indices.rank - 1, MISMATCH)
    return Value(target.element_type, target.sizes)


@FAMILY.rule("TensorScatter", sized_by=None, in_place=((0, 0),))
def _tensor_scatter(call: Call) -> Value:
    call.rows_along({0: 0, 1: 0, 2: 0})
    cache = call.shared(0)
    call.works_along(cache, [call.node.integer("axis", -2)])
    return Value(cache.element_type, cache.sizes)


@FAMILY.rule("OneHot", sized_by=(1,))
def _one_hot(call: Call) -> Value:
    indices = call.data(0)
    [depth] = call.sizes(1)
    axis = axis_in(indices.rank + 1, call.node.integer("axis", -1))
    return Value(call.shared(2).element_type, (*indices.sizes[:axis], depth, *indices.sizes[axis:]))
