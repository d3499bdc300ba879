"""Operators that compute each element from the elements at the same place, after broadcasting."""

from collections.abc import Sequence

import attrs

from managed_ort.graph.call import Call
from managed_ort.graph.folding import fold, fold_cast
from managed_ort.graph.operators.family import MICROSOFT, Family
from managed_ort.graph.sizes import Shape, Size
from managed_ort.graph.values import Bounds, RowOffset, RowPlace, Value
from managed_ort.metadata.element_types import TensorElementType
from managed_ort.model_file.reader import element_type_numbered

FAMILY = Family()


def _combined(call: Call, inputs: Sequence[Value], element_type: TensorElementType) -> Value:
    if any(value.shape is None for value in inputs):
        return Value(element_type)
    shape = call.broadcast(*(value.sizes for value in inputs))
    return Value(element_type, shape, fold(call.solver, call.node.op_type, inputs, shape))


@FAMILY.rule(
    """Abs Acos Acosh And Asin Asinh Atan Atanh BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor
    Ceil Celu Cos Cosh Div Elu Erf Exp Floor Gelu HardSigmoid HardSwish LeakyRelu Log Mean Min
    Mish Mod Neg Not Or Pow Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus
    Softsign Sqrt Sub Sum Swish Tan Tanh ThresholdedRelu Xor"""
)
@FAMILY.rule("BiasGelu FastGelu Gelu QuickGelu", domain=MICROSOFT)
@FAMILY.rule("StringConcat", sized_by=None)
def _arithmetic(call: Call) -> Value:
    inputs = [call.data(position) for position in call.positions]
    return _combined(call, inputs, inputs[0].element_type)


@FAMILY.rule("PRelu")
def _parametric_relu(call: Call) -> Value:
    """The kernel broadcasts both ways, but the optimiser takes the result to be like `x`."""
    x = call.data(0)
    result = _combined(call, [x, call.data(1)], x.element_type)
    call.require(x.axis is not None or result.axis is None, "has rows only in its slope")
    return result


@FAMILY.rule("Equal Greater GreaterOrEqual IsInf IsNaN Less LessOrEqual")
@FAMILY.rule("RegexFullMatch", sized_by=None)
def _predicate(call: Call) -> Value:
    inputs = [call.data(position) for position in call.positions]
    return _combined(call, inputs, TensorElementType.BOOL)


@FAMILY.rule("Where")
def _where(call: Call) -> Value:
    inputs = [call.data(0), call.data(1), call.data(2)]
    return _combined(call, inputs, inputs[1].element_type)


# PyTorch exports `x[arange(rows), index]` as a Gather from the flattened `x`, at
# `arange(rows) * width + index`. Add and Mul follow such indices, so that Gather can see whether
# each stays within its own row.


@FAMILY.rule("Add")
def _add(call: Call) -> Value:
    left = call.shared(0).known_bounds()
    right = call.shared(1).known_bounds()
    if left is None or right is None:
        return _combined(call, [call.data(0), call.data(1)], call.shared(0).element_type)
    inputs = [_take_indices(call, 0), _take_indices(call, 1)]
    bounds = Bounds(left.least + right.least, left.most + right.most)
    return _indices(call, inputs, bounds, _step(inputs[0]) + _step(inputs[1]))


@FAMILY.rule("Mul")
def _multiply(call: Call) -> Value:
    for position, other in (0, 1), (1, 0):
        bounds = call.shared(position).bounds
        scalar = call.shared(other).known_bounds()
        if bounds and scalar and scalar.least == scalar.most and call.shared(other).tie is None:
            factor = scalar.least
            if call.solver.at_most(0, factor):
                indices = _take_indices(call, position)
                scaled = Bounds(bounds.least * factor, bounds.most * factor)
                return _indices(call, [indices, call.data(other)], scaled, _step(indices) * factor)
    return _combined(call, [call.data(0), call.data(1)], call.shared(0).element_type)


@FAMILY.rule("Max")
def _max(call: Call) -> Value:
    """PyTorch's newer exporter takes the Max of such indices, only to learn their common shape."""
    inputs = [_take_indices(call, position) for position in call.positions]
    result = _combined(call, inputs, inputs[0].element_type)
    has_offset = any(value.tie is not None for value in inputs)
    return attrs.evolve(result, tie=RowPlace()) if has_offset else result


def _take_indices(call: Call, position: int) -> Value:
    return call.data(position, may_be_tied=isinstance(call.shared(position).tie, RowOffset))


def _step(value: Value) -> Size:
    return value.tie.step if isinstance(value.tie, RowOffset) else 0


def _indices(call: Call, inputs: Sequence[Value], bounds: Bounds, step: Size) -> Value:
    result = _combined(call, inputs, TensorElementType.INT64)
    if result.elements is not None:
        return result
    return attrs.evolve(result, bounds=bounds, tie=None if step == 0 else RowOffset(step))


@FAMILY.rule("Clip")
@FAMILY.rule("QLinearLeakyRelu QLinearSigmoid", domain=MICROSOFT)
def _with_scalars(call: Call) -> Value:
    x = call.data(0)
    return Value(x.element_type, x.shape)


@FAMILY.rule("QLinearAdd QLinearMul", domain=MICROSOFT)
def _quantized_pair(call: Call) -> Value:
    return _combined(call, [call.data(0), call.data(3)], call.shared(0).element_type)


@FAMILY.rule("Identity")
def _identity(call: Call) -> Value:
    call.places_rows()
    return call.unchecked(0)


@FAMILY.rule("Dropout", sized_by=None)
def _dropout(call: Call) -> Sequence[Value]:
    x = call.data(0)
    if call.has(2):
        training = call.shared(2).elements
        call.require(training is not None and call.solver.equal(training.item(), 0), "is random")
    mask_type = TensorElementType.BOOL if call.opset >= 10 else x.element_type
    return Value(x.element_type, x.shape), Value(mask_type, x.shape)


@FAMILY.rule("Cast")
def _cast(call: Call) -> Value:
    return _converted(call, element_type_numbered(call.node.integer("to")))


@FAMILY.rule("CastLike")
def _cast_like(call: Call) -> Value:
    return _converted(call, call.unchecked(1).element_type)


def _converted(call: Call, to: TensorElementType) -> Value:
    if call.shared(0).element_type is to and to is not TensorElementType.UNDEFINED:
        call.places_rows()
        return call.unchecked(0)
    x = call.data(0)
    return Value(to, x.shape, fold_cast(call.solver, x, to))


@FAMILY.rule("QuantizeLinear")
@FAMILY.rule("QuantizeLinear", domain=MICROSOFT)
def _quantize(call: Call) -> Value:
    default = call.shared(2).element_type if call.has(2) else TensorElementType.UINT8
    return Value(_output_type(call, default), _quantized_shape(call))


@FAMILY.rule("DequantizeLinear")
@FAMILY.rule("DequantizeLinear", domain=MICROSOFT)
def _dequantize(call: Call) -> Value:
    return Value(_output_type(call, call.shared(1).element_type), _quantized_shape(call))


def _output_type(call: Call, default: TensorElementType) -> TensorElementType:
    number = call.node.integer("output_dtype", 0)
    return element_type_numbered(number) if number else default


def _quantized_shape(call: Call) -> Shape | None:
    x = call.data(0)
    scale = call.shared(1)
    if x.axis is not None and (scale.rank > 1 or call.node.integer("block_size", 0)):
        call.refuse("has a scale for each block of the batch")
    elif x.axis is not None and scale.shape not in [(), (1,)]:
        call.works_along(x, [call.node.integer("axis", 1)])
    return x.shape


@FAMILY.rule("DynamicQuantizeLinear")
def _quantize_dynamically(call: Call) -> Sequence[Value]:
    x = call.data(0)
    call.require(x.axis is None, "takes its scale from the whole batch")
    quantized = Value(TensorElementType.UINT8, x.shape)
    return quantized, Value(TensorElementType.FLOAT, ()), Value(TensorElementType.UINT8, ())
