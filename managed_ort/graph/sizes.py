"""Sizes that may be unknown: whole numbers, or formulas over symbols such as `past + new`.

A formula is a polynomial in one normal form, so two that are written differently compare equal.
Its factors are symbols, and quotients that are rounded down.
"""

import math
from collections.abc import Iterable, Mapping
from typing import TypeAlias

MOST_ROWS = 65_536
"""A proof holds for runs of 1 to this many rows."""

_LONGEST_FORMULA = 2_000  # in characters; a graph could otherwise double one at each node


class UnknownError(Exception):
    """The analysis cannot tell what a node gives. The message continues the node's name."""


class Symbol:
    """An unknown whole number from `least` to `most`. No two symbols are equal."""

    def __init__(self, name: str, least: int, most: int) -> None:
        self.name = name
        self.least = least
        self.most = most
        self.symbols = frozenset([self])
        self.order = (name, id(self))

    def at(self, numbers: Mapping["Symbol", int]) -> int:
        return numbers[self]


ROWS_SYMBOL = Symbol("rows", 1, MOST_ROWS)


class _Quotient:
    """A division that is rounded down. The divisor is positive."""

    def __init__(self, dividend: "Size", divisor: "Size") -> None:
        self.dividend = dividend
        self.divisor = divisor
        self.name = f"(({dividend}) // ({divisor}))"
        self.symbols = symbols_in(dividend) | symbols_in(divisor)
        self.order = (self.name, hash(self))
        least, most = limits(dividend)
        smallest_divisor = max(limits(divisor)[0], 1)
        self.least = min(least // smallest_divisor, 0)
        self.most = max(most // smallest_divisor, 0)
        if ROWS_SYMBOL in self.symbols:
            raise UnknownError("divides the number of rows")
        if len(self.name) > _LONGEST_FORMULA:
            raise UnknownError("has a size that is too complex to follow")

    def at(self, numbers: Mapping[Symbol, int]) -> int:
        return evaluate(self.dividend, numbers) // evaluate(self.divisor, numbers)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _Quotient):
            return False
        return self.dividend == other.dividend and self.divisor == other.divisor

    def __hash__(self) -> int:
        return hash((self.dividend, self.divisor))


_Product: TypeAlias = tuple[Symbol | _Quotient, ...]  # sorted; the empty one stands for 1
_MOST_TERMS = 32
_MOST_FACTORS = 16


class Formula:
    """A size that is not a plain number. It has `+`, `-`, `*` and `//`, as numbers do."""

    def __init__(self, terms: Mapping[_Product, int]) -> None:
        if len(terms) > _MOST_TERMS or max(map(len, terms)) > _MOST_FACTORS:
            raise UnknownError("has a size that is too complex to follow")
        self.terms = terms
        """The coefficient of each product of factors. None of them is zero."""
        self.symbols: frozenset[Symbol] = frozenset(
            symbol for factors in terms for factor in factors for symbol in factor.symbols
        )
        self._hash = hash(frozenset(terms.items()))

    @classmethod
    def of(cls, factor: Symbol | _Quotient) -> "Formula":
        return cls({(factor,): 1})

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Formula) and self.terms == other.terms

    def __hash__(self) -> int:
        return self._hash

    def __repr__(self) -> str:
        terms = []
        for factors, coefficient in self.terms.items():
            number = [] if coefficient == 1 and factors else [str(coefficient)]
            terms.append(" * ".join(number + [factor.name for factor in factors]))
        return " + ".join(sorted(terms, reverse=True))

    def __add__(self, other: "Size") -> "Size":
        terms = dict(self.terms)
        for factors, coefficient in _terms(other).items():
            terms[factors] = terms.get(factors, 0) + coefficient
        return _size(terms)

    def __mul__(self, other: "Size") -> "Size":
        if other == 1:
            return self
        terms: dict[_Product, int] = {}
        for left, left_coefficient in self.terms.items():
            for right, right_coefficient in _terms(other).items():
                factors = tuple(sorted(left + right, key=lambda factor: factor.order))
                terms[factors] = terms.get(factors, 0) + left_coefficient * right_coefficient
        return _size(terms)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> "Size":
        return self * -1

    def __sub__(self, other: "Size") -> "Size":
        return self + -other

    def __rsub__(self, other: "Size") -> "Size":
        return -self + other

    def __floordiv__(self, divisor: "Size") -> "Size":
        return _divided(self, divisor)

    def __rfloordiv__(self, dividend: int) -> "Size":
        return _divided(dividend, self)


Size: TypeAlias = int | Formula
Shape: TypeAlias = tuple[Size, ...]

ROWS = Formula.of(ROWS_SYMBOL)
"""The number of rows in a run."""


def has_rows(size: object) -> bool:
    """Whether this is a formula that depends on the number of rows."""
    return isinstance(size, Formula) and ROWS_SYMBOL in size.symbols


def per_row(size: Size) -> Size | None:
    """The `k` of a size that is `k * rows`. None for any other size."""
    multiple = exact_quotient(size, ROWS) if has_rows(size) else None
    return None if has_rows(multiple) else multiple


def with_rows(size: Size, rows: int) -> Size | None:
    """The size at this number of rows. None unless it has the form `a + b * rows`."""
    terms: dict[_Product, int] = {}
    for factors, coefficient in _terms(size).items():
        others = tuple(factor for factor in factors if factor is not ROWS_SYMBOL)
        power = len(factors) - len(others)
        if power > 1:
            return None
        terms[others] = terms.get(others, 0) + coefficient * (rows if power else 1)
    return _size(terms)


def product(sizes: Iterable[Size]) -> Size:
    number = 1
    formula: Size = 1
    for size in sizes:
        if isinstance(size, int):
            number *= size
        else:
            formula = size * formula
    return formula * number


def symbols_in(size: Size) -> frozenset[Symbol]:
    return size.symbols if isinstance(size, Formula) else frozenset()


def evaluate(size: Size, numbers: Mapping[Symbol, int]) -> int:
    if isinstance(size, int):
        return size
    total = 0
    for factors, term in size.terms.items():
        for factor in factors:
            term *= factor.at(numbers)
        total += term
    return total


def limits(size: Size) -> tuple[int, int]:
    """Two numbers between which the size lies, whatever its symbols stand for."""
    least = most = 0
    for factors, coefficient in _terms(size).items():
        ends = [coefficient]
        for factor in factors:
            ends = [end * limit for end in ends for limit in (factor.least, factor.most)]
            ends = [min(ends), max(ends)]
        least += ends[0]
        most += ends[-1]
    return least, most


def exact_quotient(dividend: Size, divisor: Size) -> Size | None:
    """The quotient, if the formulas themselves show that there is no remainder."""
    if dividend == divisor:
        return 1
    if len(_terms(divisor)) != 1 or divisor == 0:
        return None
    [(divisor_factors, divisor_coefficient)] = _terms(divisor).items()
    terms = {}
    for factors, coefficient in _terms(dividend).items():
        remaining = list(factors)
        for factor in divisor_factors:
            if factor not in remaining:
                return None
            remaining.remove(factor)
        if coefficient % divisor_coefficient:
            return None
        terms[tuple(remaining)] = coefficient // divisor_coefficient
    return _size(terms)


def _divided(dividend: Size, divisor: Size) -> Size:
    """The quotient, rounded down. The caller has made sure that the divisor is positive."""
    if (exact := exact_quotient(dividend, divisor)) is not None:
        return exact
    if isinstance(divisor, Formula):
        return Formula.of(_Quotient(dividend, divisor))
    terms = _terms(dividend)
    whole = _size({factors: number // divisor for factors, number in terms.items()})
    rest = _size({factors: number % divisor for factors, number in terms.items()})
    if isinstance(rest, int):
        return whole
    # (a // b + c) // d is (a + c * b) // (b * d), which keeps a chain of convolutions short.
    offset = rest.terms.get((), 0)
    match list(_terms(rest - offset).items()):
        case [((_Quotient(dividend=inner, divisor=int(first)),), 1)]:
            return whole + (inner + offset * first) // (first * divisor)
    common = math.gcd(divisor, *rest.terms.values())
    return whole + Formula.of(_Quotient(rest // common, divisor // common))


def _terms(size: Size) -> Mapping[_Product, int]:
    return size.terms if isinstance(size, Formula) else {(): size}


def _size(terms: Mapping[_Product, int]) -> Size:
    terms = {factors: coefficient for factors, coefficient in terms.items() if coefficient}
    return Formula(terms) if any(terms) else terms.get((), 0)
