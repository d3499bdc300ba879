"""Matrix products, and the recurrent layers that are made of them."""

from collections.abc import Sequence

from managed_ort.graph.call import Call
from managed_ort.graph.operators.family import MICROSOFT, Family
from managed_ort.graph.sizes import Shape, Size, UnknownError, has_rows
from managed_ort.graph.values import Value
from managed_ort.metadata.element_types import TensorElementType

FAMILY = Family()

_SUMS_ROWS = "sums over the batch axis"


def _product_shape(call: Call, left: Shape, right: Shape) -> Shape:
    """As numpy's `matmul` has it, in which a vector stands for one row or one column."""
    summed = right[-2] if len(right) > 1 else right[0]
    call.require(not has_rows(left[-1]) and not has_rows(summed), _SUMS_ROWS)
    columns = right[-1:] if len(right) > 1 else ()
    return (*call.broadcast(left[:-2], right[:-2]), *left[-2:-1], *columns)


def _transposed(call: Call, shape: Shape, attribute: str) -> Shape:
    if call.node.integer(attribute, 0) and len(shape) > 1:
        return (*shape[:-2], shape[-1], shape[-2])
    return shape


@FAMILY.rule("MatMul")
@FAMILY.rule("FusedMatMul", domain=MICROSOFT)
def _matmul(call: Call) -> Value:
    if call.node.integer("transBatchA", 0) or call.node.integer("transBatchB", 0):
        raise UnknownError("moves its leading axes")
    left = _transposed(call, call.data(0).sizes, "transA")
    right = _transposed(call, call.data(1).sizes, "transB")
    return Value(call.shared(0).element_type, _product_shape(call, left, right))


def _times_weights(call: Call, weights: int, scales: Sequence[int]) -> Shape:
    """A quantised product. `scales` are the first input's, of which all its rows share one."""
    x = call.data(0)
    for position in scales:
        if call.has(position) and x.axis is not None:
            call.require(call.shared(position).shape in [(), (1,)], "has a scale for each row")
    return _product_shape(call, x.sizes, call.shared(weights).sizes)


@FAMILY.rule("MatMulInteger")
def _matmul_integer(call: Call) -> Value:
    return Value(TensorElementType.INT32, _times_weights(call, weights=1, scales=[2]))


@FAMILY.rule("QLinearMatMul")
def _matmul_quantized(call: Call) -> Value:
    return Value(call.shared(7).element_type, _times_weights(call, weights=3, scales=[1, 2, 6, 7]))


@FAMILY.rule("MatMulIntegerToFloat", domain=MICROSOFT)
def _matmul_integer_to_float(call: Call) -> Value:
    shape = _times_weights(call, weights=1, scales=[2, 4])
    call.broadcast(shape, call.shared(3).sizes)  # the weights' scale may span the whole result
    return Value(call.shared(2).element_type, shape)


@FAMILY.rule("DynamicQuantizeMatMul", domain=MICROSOFT)
def _matmul_quantized_dynamically(call: Call) -> Value:
    call.require(call.data(0).axis is None, "takes its scale from the whole batch")
    return Value(TensorElementType.FLOAT, _times_weights(call, weights=1, scales=[]))


@FAMILY.rule("MatMulNBits", domain=MICROSOFT)
def _matmul_packed(call: Call) -> Value:
    x = call.data(0)
    weights = (call.node.integer("K"), call.node.integer("N"))
    return Value(x.element_type, _product_shape(call, x.sizes, weights))


def _gemm_shape(call: Call, right: Value, addend: int) -> Shape:
    left_shape = _transposed(call, call.data(0).sizes, "transA")
    shape = _product_shape(call, left_shape, _transposed(call, right.sizes, "transB"))
    if call.has(addend):
        call.broadcast(shape, call.data(addend).sizes)
    return shape


@FAMILY.rule("Gemm")
@FAMILY.rule("FusedGemm", domain=MICROSOFT)
def _gemm(call: Call) -> Value:
    return Value(call.shared(0).element_type, _gemm_shape(call, call.data(1), addend=2))


@FAMILY.rule("QGemm", domain=MICROSOFT)
def _gemm_quantized(call: Call) -> Value:
    element_type = call.shared(8).element_type if call.has(8) else TensorElementType.FLOAT
    return Value(element_type, _gemm_shape(call, call.shared(3), addend=6))


@FAMILY.rule("CDist", domain=MICROSOFT)
def _distances(call: Call) -> Value:
    left = call.data(0)
    return Value(left.element_type, _product_shape(call, left.sizes, call.data(1).sizes[::-1]))


@FAMILY.rule("Einsum")
def _einsum(call: Call) -> Value:
    operands = [call.data(position) for position in call.positions]
    terms, arrow, result = call.node.text("equation").replace(" ", "").partition("->")
    sizes: dict[str, Size] = {}
    dots: Shape = ()
    for term, operand in zip(terms.split(","), operands, strict=True):
        before, _, after = term.partition("...")
        end = operand.rank - len(after)
        if end < len(before) or (end > len(before) and "..." not in term):
            raise UnknownError("does not fit its inputs")
        dots = call.broadcast(dots, operand.sizes[len(before) : end])
        named = operand.sizes[: len(before)] + operand.sizes[end:]
        for label, size in zip(before + after, named, strict=True):
            [sizes[label]] = call.broadcast((sizes.get(label, 1),), (size,))
    if not arrow:
        result = "..." + "".join(sorted(label for label in sizes if terms.count(label) == 1))
    before, ellipsis, after = result.partition("...")
    summed = [size for label, size in sizes.items() if label not in result]
    call.require(not any(map(has_rows, [*summed, *(() if ellipsis else dots)])), _SUMS_ROWS)
    shape = (*map(sizes.__getitem__, before), *(dots if ellipsis else ()))
    return Value(operands[0].element_type, (*shape, *map(sizes.__getitem__, after)))


@FAMILY.rule("GRU LSTM RNN", sized_by=(4,))
def _recurrent(call: Call) -> Sequence[Value]:
    if call.node.op_type == "RNN" and call.has(4):
        # Runtime 1.24 leaves old memory in the outputs of a row whose length is zero.
        call.require(call.shared(0).axis is None, "may leave the outputs of an empty row unwritten")
    return _recurrent_outputs(call)


@FAMILY.rule("DynamicQuantizeLSTM", domain=MICROSOFT, sized_by=None)
def _recurrent_quantized_dynamically(call: Call) -> Sequence[Value]:
    call.require(call.shared(0).axis is None, "takes its scale from the whole batch")
    return _recurrent_outputs(call)


def _recurrent_outputs(call: Call) -> Sequence[Value]:
    """The whole sequence, the last hidden state, and the last cell state."""
    is_batch_first = call.node.integer("layout", 0)
    axis = 0 if is_batch_first else 1
    call.rows_along({0: axis, 4: 0, 5: axis, 6: axis})
    x = call.shared(0)
    rows = x.sizes[axis]
    time = x.sizes[1 - axis]
    directions = call.shared(1).sizes[0]
    hidden = call.node.integer("hidden_size")
    if is_batch_first:
        sequence = Value(x.element_type, (rows, time, directions, hidden))
        state = Value(x.element_type, (rows, directions, hidden))
    else:
        sequence = Value(x.element_type, (time, directions, rows, hidden))
        state = Value(x.element_type, (directions, rows, hidden))
    return sequence, state, state
