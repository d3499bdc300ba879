"""Arithmetic on the known elements of small tensors, which is how graphs compute shapes."""

import contextlib
import math
import operator
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from managed_ort._untyped import Array
from managed_ort.graph.sizes import Formula, Shape, Size, UnknownError, exact_quotient
from managed_ort.graph.solver import Solver
from managed_ort.graph.values import FLOAT_RANGES, INTEGER_RANGES, Value, array_of, is_small, plain
from managed_ort.metadata.element_types import TensorElementType


def _decided(answer: bool | None) -> bool:
    if answer is None:
        raise UnknownError("compares sizes that are not known")
    return answer


def _quotient(solver: Solver, dividend: Size, divisor: Size) -> Size:
    """Integer Div rounds towards zero, which is downwards only for positive numbers."""
    if not solver.expects(solver.at_most(1, divisor)):
        raise UnknownError("divides by a number that is not positive")
    if (exact := exact_quotient(dividend, divisor)) is not None:
        return exact
    if _decided(solver.at_most(0, dividend)):
        return dividend // divisor
    return -(-dividend // divisor)


def _remainder(solver: Solver, dividend: Size, divisor: Size) -> Size:
    if not solver.at_most(0, dividend):  # whose remainder depends on the attribute `fmod`
        raise UnknownError("divides a number that may be negative")
    return dividend - _quotient(solver, dividend, divisor) * divisor


# Booleans are followed as 0 and 1.
_ON_ONE_INTEGER: Mapping[str, Callable[[Solver, Size], Size]] = {
    "Abs": lambda solver, a: a if _decided(solver.at_most(0, a)) else -a,
    "Neg": lambda _, a: -a,
    "Not": lambda _, a: 1 - a,
}
_ON_TWO_INTEGERS: Mapping[str, Callable[[Solver, Size, Size], Size]] = {
    "Add": lambda _, a, b: a + b,
    "Sub": lambda _, a, b: a - b,
    "Mul": lambda _, a, b: a * b,
    "Div": _quotient,
    "Mod": _remainder,
    "Max": lambda solver, a, b: b if _decided(solver.at_most(a, b)) else a,
    "Min": lambda solver, a, b: a if _decided(solver.at_most(a, b)) else b,
    "And": lambda _, a, b: a * b,
    "Or": lambda _, a, b: a + b - a * b,
    "Equal": lambda solver, a, b: int(_decided(solver.equal(a, b))),
    "Greater": lambda solver, a, b: int(_decided(solver.at_most(b + 1, a))),
    "GreaterOrEqual": lambda solver, a, b: int(_decided(solver.at_most(b, a))),
    "Less": lambda solver, a, b: int(_decided(solver.at_most(a + 1, b))),
    "LessOrEqual": lambda solver, a, b: int(_decided(solver.at_most(a, b))),
}
_COMPARISONS = "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"
# Only those whose result IEEE 754 fixes to the last bit.
_ON_ONE_FLOAT: Mapping[str, Callable[[Array], Array]] = {
    "Ceil": np.ceil,
    "Floor": np.floor,
    "Neg": operator.neg,
}
_ON_TWO_FLOATS: Mapping[str, Callable[[Array, Array], Array]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": operator.truediv,
}


def fold(solver: Solver, op_type: str, inputs: Sequence[Value], shape: Shape) -> Array | None:
    """The elements that an elementwise operator gives, if they can be known."""
    arrays = [value.elements for value in inputs if value.elements is not None]
    if len(arrays) < len(inputs) or not is_small(shape):
        return None
    columns = [list(_broadcast(array, plain(shape)).flat) for array in arrays]
    with contextlib.suppress(UnknownError):
        if op_type == "Where":
            chosen = [
                b if _decided(solver.equal(condition, 0)) else a
                for condition, a, b in zip(*columns, strict=True)
            ]
            return array_of(chosen, shape)
        if inputs[0].element_type in INTEGER_RANGES:
            return array_of(_integers(solver, op_type, inputs[0].element_type, columns), shape)
        if op_type in _COMPARISONS:
            columns = [[_whole(item, may_truncate=False) for item in each] for each in columns]
            return array_of(_integers(solver, op_type, TensorElementType.BOOL, columns), shape)
        return array_of(_floats(op_type, inputs[0].element_type, columns), shape)
    return None


def _broadcast(array: Array, shape: tuple[int, ...]) -> Array:
    return array if array.shape == shape else np.broadcast_to(array, shape)


def _integers(
    solver: Solver, op_type: str, element_type: TensorElementType, columns: list[list[Size]]
) -> list[Size]:
    if len(columns) == 1 and op_type in _ON_ONE_INTEGER:
        results = [_ON_ONE_INTEGER[op_type](solver, a) for a in columns[0]]
    elif len(columns) == 2 and op_type in _ON_TWO_INTEGERS:
        results = [_ON_TWO_INTEGERS[op_type](solver, a, b) for a, b in zip(*columns, strict=True)]
    else:
        raise UnknownError("is not followed")
    return [_within(solver, result, INTEGER_RANGES[element_type]) for result in results]


def _floats(
    op_type: str, element_type: TensorElementType, columns: list[list[Size]]
) -> list[float]:
    if any(isinstance(item, Formula) for column in columns for item in column):
        raise UnknownError("rounds a size that is not known")
    arrays = [np.array(column, element_type.dtype) for column in columns]
    with np.errstate(all="ignore"):
        if len(arrays) == 1 and op_type in _ON_ONE_FLOAT:
            return list(map(float, _ON_ONE_FLOAT[op_type](*arrays)))
        if len(arrays) == 2 and op_type in _ON_TWO_FLOATS:
            return list(map(float, _ON_TWO_FLOATS[op_type](*arrays)))
    raise UnknownError("is not followed")


def fold_cast(solver: Solver, value: Value, to: TensorElementType) -> Array | None:
    """The elements in another type, if that type holds their whole parts exactly."""
    if value.elements is None or to is value.element_type:
        return value.elements
    exact_range = INTEGER_RANGES.get(to) or FLOAT_RANGES.get(to)
    if exact_range is None:
        return None
    with contextlib.suppress(UnknownError):
        results = []
        for item in value.elements.flat:
            item = _whole(item, may_truncate=to in INTEGER_RANGES)
            if to is TensorElementType.BOOL:
                item = int(not _decided(solver.equal(item, 0)))
            results.append(_within(solver, item, exact_range))
        return array_of(results, value.shape)
    return None


def _whole(number: Size | float, may_truncate: bool) -> Size:
    if not isinstance(number, float):
        return number
    # A number between -1 and 1 is not truncated, since a cast to bool makes True of it.
    if number.is_integer() or (may_truncate and math.isfinite(number) and abs(number) >= 1):
        return int(number)
    raise UnknownError("is not a whole number")


def _within(solver: Solver, size: Size, exact_range: tuple[int, int]) -> Size:
    least, most = exact_range
    if solver.expects(solver.at_most(least, size)) and solver.expects(solver.at_most(size, most)):
        return size
    raise UnknownError("overflows")
