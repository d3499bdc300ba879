"""Chooses the sizes of named dimensions, for generated inputs.

Exporters write some names as formulas over other names. For example, a decoder's attention mask
has the length `past_sequence_length + sequence_length`.
"""

import ast
import operator
from collections.abc import Callable, Collection, Mapping

_OPERATORS: dict[type[ast.operator], Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
}
_LONGEST_FORMULA = 200  # In characters. This also bounds the depth of the recursion.


def choose_sizes(names: Collection[str], known: Mapping[str, int]) -> dict[str, int]:
    """A size for each name: the known one, or else its formula's value, or else 1."""
    formulas = formulas_among(names)
    sizes = dict(known)
    for name, formula in formulas.items():
        if name in known:
            sizes |= _solve(formula, known[name], sizes)
    for name in names:
        if name not in sizes:
            sizes[name] = max(_evaluate(formulas[name], sizes), 0) if name in formulas else 1
    return sizes


def formulas_among(names: Collection[str]) -> dict[str, ast.expr]:
    """The names that are arithmetic on other names. So `batch-size` is just a name."""
    formulas: dict[str, ast.expr] = {}
    for name in names:
        if len(name) > _LONGEST_FORMULA or not name.isprintable():
            continue
        try:
            formula = ast.parse(name.strip(), mode="eval").body
        except SyntaxError:
            continue
        if isinstance(formula, ast.BinOp) and _is_arithmetic(formula, names):
            formulas[name] = formula
    return formulas


def _is_arithmetic(formula: ast.expr, names: Collection[str]) -> bool:
    match formula:
        case ast.Constant(int()):
            return True
        case ast.Name(name):
            return name in names
        case ast.BinOp(left, operation, right) if type(operation) in _OPERATORS:
            return _is_arithmetic(left, names) and _is_arithmetic(right, names)
    return False


def _evaluate(formula: ast.expr, sizes: Mapping[str, int]) -> int:
    match formula:
        case ast.Constant(int(number)):
            return number
        case ast.Name(name):
            return sizes.get(name, 1)
    assert isinstance(formula, ast.BinOp)
    left = _evaluate(formula.left, sizes)
    right = _evaluate(formula.right, sizes)
    if isinstance(formula.op, ast.FloorDiv) and right == 0:
        return 0
    return _OPERATORS[type(formula.op)](left, right)


def _solve(formula: ast.expr, total: int, sizes: Mapping[str, int]) -> dict[str, int]:
    """Give the rest of a known sum to its first term that has no size yet."""
    for term in ast.walk(formula):
        if isinstance(term, ast.Name) and term.id not in sizes:
            rest = total - _evaluate(formula, {**sizes, term.id: 0})
            if rest >= 0 and _evaluate(formula, {**sizes, term.id: rest}) == total:
                return {term.id: rest}
    return {}
