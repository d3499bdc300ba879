"""Recognises a formula by its value, in whichever order an exporter wrote its arithmetic.

An activation such as GELU is a polynomial in two tensors: its input x, and the output t of one
function of x. This module multiplies out the `Add`, `Sub`, `Mul`, `Div` and `Neg` nodes around that
function, so that a rule need only compare the terms.
"""

import math
from collections.abc import Iterator, Mapping

import attrs

from managed_ort.graph.model import Node
from managed_ort.rewrites.editing import Editor

# The coefficient of each term, by its powers of x and of t.
Terms = Mapping[tuple[int, int], float]

_ARITHMETIC = "Add", "Sub", "Mul", "Div", "Neg"
_MOST_STEPS = 8  # more than any spelling takes, on either side of the function
_TOLERANCE = 5e-7  # what rounding a few constants to float32 can do to their product


@attrs.frozen
class Polynomial:
    terms: Terms
    rank: int = 0
    """The highest rank among its constants. Broadcasting gives the result at least this rank."""

    def equals(self, terms: Terms) -> bool:
        return self.terms.keys() == terms.keys() and all(
            math.isclose(self.terms[powers], coefficient, rel_tol=_TOLERANCE)
            for powers, coefficient in terms.items()
        )


@attrs.frozen
class Match:
    x: str
    result: str


def find_activation(graph: Editor, function: Node, argument: Terms, result: Terms) -> Match | None:
    """Find a float32 x of which `function` reads one polynomial, and a tensor that is the other.

    The result has the shape of x. Whatever else reads a step of the formula keeps that step.
    """
    for x in _sources(graph, function.input(0)):
        known: dict[str, Polynomial | None] = {x: Polynomial({(1, 0): 1.0})}
        inner = _evaluate(graph, function.input(0), known, _MOST_STEPS)
        if inner is None or not inner.equals(argument):
            continue
        known[function.outputs[0]] = Polynomial({(0, 1): 1.0}, inner.rank)
        for tensor in _dependents(graph, function.outputs[0], known):
            outer = known[tensor]
            if outer and outer.equals(result) and graph.has_rank_of_at_least(x, outer.rank):
                return Match(x, tensor)
    return None


def _sources(graph: Editor, tensor: str) -> list[str]:
    """The tensor, and the nearest of those that it is computed from by arithmetic."""
    found = [tensor]
    for name in found:
        node = graph.producer(name, *_ARITHMETIC)
        if node and len(found) < _MOST_STEPS:
            found += [each for each in node.inputs if not (each in found or graph.constant(each))]
    return found


def _dependents(graph: Editor, tensor: str, known: dict[str, Polynomial | None]) -> Iterator[str]:
    """The nearest tensors that are computed from this one, and are polynomials too."""
    found = [tensor]
    for name in found:
        for node in graph.readers(name):
            if node.operator not in _ARITHMETIC or len(found) > _MOST_STEPS:
                continue
            if node.outputs[0] not in found and _evaluate(
                graph, node.outputs[0], known, _MOST_STEPS
            ):
                found.append(node.outputs[0])
                yield node.outputs[0]


def _evaluate(
    graph: Editor, tensor: str, known: dict[str, Polynomial | None], steps: int
) -> Polynomial | None:
    if tensor in known:
        return known[tensor]
    known[tensor] = None
    if constant := graph.constant(tensor):
        if (value := graph.scalar(tensor)) is not None:
            known[tensor] = Polynomial({(0, 0): value}, len(constant.shape))
    elif steps and (node := graph.producer(tensor, *_ARITHMETIC)):
        operands = []
        for name in node.inputs:
            if (operand := _evaluate(graph, name, known, steps - 1)) is None:
                return None
            operands.append(operand)
        if terms := _combine(node.operator, [each.terms for each in operands]):
            known[tensor] = Polynomial(terms, max(each.rank for each in operands))
    return known[tensor]


def _combine(operator: str, operands: list[Terms]) -> Terms | None:
    match operator, operands:
        case "Neg", [terms]:
            return _scaled(terms, -1)
        case "Add", [left, right]:
            return _sum(left, right)
        case "Sub", [left, right]:
            return _sum(left, _scaled(right, -1))
        case "Mul", [left, right] if len(left) == 1:
            return _product(right, left)
        case "Mul", [left, right] if len(right) == 1:
            return _product(left, right)
        case "Div", [left, right] if list(right) == [(0, 0)] and right[0, 0]:
            return _scaled(left, 1 / right[0, 0])
    return None


def _scaled(terms: Terms, factor: float) -> Terms:
    return {powers: coefficient * factor for powers, coefficient in terms.items()}


def _sum(left: Terms, right: Terms) -> Terms | None:
    """None if like terms meet. They could cancel on paper, which infinities in a run do not."""
    return None if left.keys() & right.keys() else {**left, **right}


def _product(terms: Terms, single_term: Terms) -> Terms:
    [((more_x, more_t), factor)] = single_term.items()
    return {
        (of_x + more_x, of_t + more_t): coefficient * factor
        for (of_x, of_t), coefficient in terms.items()
    }
