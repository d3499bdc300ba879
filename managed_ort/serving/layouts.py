"""Finding where each request's part lies in a batch's output, from the shapes that runs give."""

import itertools
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from managed_ort._untyped import Array

# What may decide the size of an axis: None if a request gets all of the batch's, or else that it
# is a multiple of one of the request's sizes, as (which size, factor). Size 0 is its rows.
Rule = tuple[int, int] | None
_Slice: TypeAlias = "slice[int | None]"
Sample = tuple[tuple[int, ...], tuple[int, ...]]  # the sizes of a run, and the output's shape


class Layout:
    """For each axis of one output, the rules that every run so far has obeyed."""

    def __init__(self, batch: Sample) -> None:
        sizes, shape = batch
        self._rules: list[list[Rule]] = [
            [None, *[(at, found // size) for at, size in enumerate(sizes) if found % size == 0]]
            for found in shape
        ]

    def learn(self, batch: Sample, singles: Sequence[Sample]) -> str | None:
        """Drop the rules that these runs break. Returns the fault, if no layout is left."""
        samples = [batch, *singles]
        if any(len(shape) != len(self._rules) for _, shape in samples):
            return "changes its number of dimensions with the batch"
        self._rules = [
            [
                rule
                for rule in rules
                if all(
                    shape[axis] == _size(rule, sizes, batch[1][axis]) for sizes, shape in samples
                )
            ]
            for axis, rules in enumerate(self._rules)
        ]
        if not all(self._rules):
            return "has a size that does not follow from a request's rows and lengths"
        if [rules[0] and rules[0][0] for rules in self._rules].count(0) != 1:
            return "has no single batch axis"
        return None

    def split(
        self, array: Array, total: tuple[int, ...], sizes: Sequence[tuple[int, ...]]
    ) -> Sequence[Array] | None:
        """A view for each request, or None if the array does not obey the rules."""
        rules = [each[0] for each in self._rules if each]
        if not len(rules) == len(self._rules) == array.ndim:
            return None
        cuts = {axis: rule for axis, rule in enumerate(rules) if rule}
        if any(array.shape[axis] != total[at] * factor for axis, (at, factor) in cuts.items()):
            return None
        if cuts == {0: (0, 1)} and total[0] == len(sizes):  # a row each, in a third of the time
            return list(array[:, np.newaxis])
        slices: list[list[_Slice]] = [[slice(None)] * len(sizes)] * array.ndim
        for axis, (at, factor) in cuts.items():
            spans = [each[at] * factor for each in sizes]
            ends = list(itertools.accumulate(spans))
            slices[axis] = list(map(slice, spans) if at else map(slice, [0, *ends], ends))
        return [array[part] for part in zip(*slices, strict=True)]


def _size(rule: Rule, sizes: tuple[int, ...], whole: int) -> int:
    return whole if rule is None else sizes[rule[0]] * rule[1]
