"""Operators that make a tensor from a shape or from nothing, or that tell a tensor's shape."""

import math

from managed_ort._untyped import Array
from managed_ort.graph.call import COUNTS_ROWS, Call
from managed_ort.graph.operators.family import Family
from managed_ort.graph.sizes import ROWS, Size, UnknownError, has_rows, product
from managed_ort.graph.solver import unknown_size
from managed_ort.graph.values import (
    INTEGER_RANGES,
    Bounds,
    Padded,
    RowOffset,
    Value,
    array_of,
    constant_value,
    is_small,
    plain,
)
from managed_ort.metadata.element_types import TensorElementType
from managed_ort.model_file.reader import element_type_numbered

FAMILY = Family()


@FAMILY.rule("Constant")
def _constant(call: Call) -> Value:
    tensor = call.node.constant()
    if tensor is None or tensor.is_sparse:
        raise UnknownError("has no dense value")
    return constant_value(tensor)


@FAMILY.rule("Shape", reads_elements=False)
def _shape(call: Call) -> Value:
    sizes = call.unchecked(0).sizes
    _refuse_padding(call)
    part = sizes[call.node.integer("start", 0) : call.node.integer("end", len(sizes))]
    return Value(TensorElementType.INT64, (len(part),), _elements(list(part), (len(part),)))


@FAMILY.rule("Size", reads_elements=False)
def _size(call: Call) -> Value:
    count = product(call.unchecked(0).sizes)
    _refuse_padding(call)
    return Value(TensorElementType.INT64, (), _elements([count], ()))


def _refuse_padding(call: Call) -> None:
    call.require(not isinstance(call.shared(0).tie, Padded), "measures the batch's longest row")


def _elements(sizes: list[Size], shape: tuple[int, ...]) -> Array:
    """The elements must be followed, since nothing else says that they count the rows."""
    elements = array_of(sizes, shape)
    if elements is None:
        raise UnknownError("reads a tensor with too many axes")
    return elements


@FAMILY.rule("ConstantOfShape", sized_by=(0,))
def _constant_of_shape(call: Call) -> Value:
    shape = tuple(call.sizes(0, may_count_rows=True))
    call.places_rows()
    if "value" not in call.node.attributes:
        return Value(TensorElementType.FLOAT, shape)
    fill = constant_value(call.node.tensor("value"))
    if fill.elements is None or not is_small(shape):
        return Value(fill.element_type, shape, bounds=fill.known_bounds())
    items = [fill.elements.item()] * math.prod(plain(shape))
    return Value(fill.element_type, shape, array_of(items, shape))


@FAMILY.rule("Range", sized_by=(0, 1, 2))
def _range(call: Call) -> Value:
    element_type = call.shared(0).element_type
    [start] = call.sizes(0)
    [limit] = call.sizes(1, may_count_rows=True)
    [delta] = call.sizes(2)
    is_int64 = element_type is TensorElementType.INT64
    if has_rows(limit):
        numbers_rows = is_int64 and start == 0 and limit == ROWS * delta
        call.require(numbers_rows and call.solver.at_most(1, delta), COUNTS_ROWS)
        call.places_rows()
        return Value(element_type, (ROWS,), bounds=Bounds(0, 0), tie=RowOffset(delta))
    if call.problem:
        return Value(element_type, (unknown_size(),))
    step = call.solver.number(delta)
    count = count_of_steps(call, start, limit, step)
    if isinstance(count, int) and is_small((count,)) and element_type in INTEGER_RANGES:
        return Value(element_type, (count,), array_of([start + step * n for n in range(count)]))
    bounds = Bounds(start, limit - 1) if is_int64 and step > 0 else None
    return Value(element_type, (count,), bounds=bounds)


def count_of_steps(call: Call, start: Size, limit: Size, step: int) -> Size:
    """The length of `range(start, limit, step)`."""
    distance = limit - start if step > 0 else start - limit
    is_forward = call.solver.at_most(0, distance)
    if is_forward is None:
        call.refuse("has a size that is not known")
        return unknown_size()
    return (distance + abs(step) - 1) // abs(step) if is_forward else 0


@FAMILY.rule("Bernoulli RandomNormalLike RandomUniformLike", sized_by=None)
def _random_like(call: Call) -> Value:
    call.refuse("is random")
    x = call.data(0)
    number = call.node.integer("dtype", 0)
    return Value(element_type_numbered(number) if number else x.element_type, x.shape)


@FAMILY.rule("RandomNormal RandomUniform", sized_by=None)
def _random(call: Call) -> Value:
    call.refuse("is random")
    return Value(element_type_numbered(call.node.integer("dtype", 1)), call.node.integers("shape"))
