"""Answers questions about sizes, and remembers what the answers rest on.

A rule may ask whether `new` is 1, which its formula cannot say. If a request was given as an
example, the solver answers for that request and notes the answer as a condition. The analysis then
holds for every other request that meets the same conditions.

The number of rows has no example. An answer must hold for every number of rows, or there is none.
"""

from collections.abc import Mapping
from typing import NamedTuple

from managed_ort.graph.sizes import (
    MOST_ROWS,
    Formula,
    Size,
    Symbol,
    UnknownError,
    evaluate,
    has_rows,
    limits,
    with_rows,
)

LARGEST_SIZE = 2**63 - 1


class Question(NamedTuple):
    """Whether a formula is zero, or else whether it is at least zero."""

    formula: Formula
    asks_for_zero: bool

    def answer(self, numbers: Mapping[Symbol, int]) -> bool:
        number = evaluate(self.formula, numbers)
        return number == 0 if self.asks_for_zero else number >= 0


class Solver:
    """Each question gives True, False, or None if it has no answer."""

    def __init__(self, example: Mapping[Symbol, int] | None = None) -> None:
        self._example = example
        self._answers: dict[Question, bool | None] = {}
        self.conditions: dict[Question, bool] = {}
        """The answers that came from the example, in the order in which they were needed."""

    def equal(self, left: Size, right: Size) -> bool | None:
        return True if left == right else self._ask(left - right, asks_for_zero=True)

    def at_most(self, left: Size, right: Size) -> bool | None:
        return self._ask(right - left, asks_for_zero=False)

    def expects(self, answer: bool | None) -> bool:
        """The answer to a question that only an empty, huge or failing run answers with False.

        A proof must know. An analysis without an example leaves such runs out.
        """
        return self._example is None if answer is None else answer

    def number(self, size: Size) -> int:
        """The size as a plain number, which ties the analysis to that number."""
        if isinstance(size, int):
            return size
        if has_rows(size):
            raise UnknownError("depends on the number of rows")
        if self._example is None or not size.symbols <= self._example.keys():
            raise UnknownError("needs a size that is not known")
        number = evaluate(size, self._example)
        self.equal(size, number)
        return number

    def _ask(self, size: Size, asks_for_zero: bool) -> bool | None:
        if not isinstance(size, Formula):
            return size == 0 if asks_for_zero else size >= 0
        question = Question(size, asks_for_zero)
        if question not in self._answers:
            self._answers[question] = self._work_out(question)
        return self._answers[question]

    def _work_out(self, question: Question) -> bool | None:
        least, most = limits(question.formula)
        if most < 0 or (question.asks_for_zero and least > 0):
            return False
        if least >= 0 and not question.asks_for_zero:
            return True
        if has_rows(question.formula):
            return self._for_all_rows(question)
        if self._example is None or not question.formula.symbols <= self._example.keys():
            return None
        self.conditions[question] = question.answer(self._example)
        return self.conditions[question]

    def _for_all_rows(self, question: Question) -> bool | None:
        """A size that is linear in the rows lies between its values at the fewest and the most."""
        first = with_rows(question.formula, 1)
        last = with_rows(question.formula, MOST_ROWS)
        if first is None or last is None:
            return None
        if self.at_most(first, -1) and self.at_most(last, -1):
            return False
        if not question.asks_for_zero:
            return (self.at_most(0, first) and self.at_most(0, last)) or None
        if self.at_most(1, first) and self.at_most(1, last):
            return False
        return (self.equal(first, 0) and self.equal(last, 0)) or None


def unknown_size(most: int = LARGEST_SIZE) -> Formula:
    """A new symbol, for a size that is not known to equal any other."""
    return Formula.of(Symbol("?", 0, most))
