"""Finding where each request's part lies in a batch's output, from the shapes that runs give."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from managed_ort._untyped import Array

# What may decide the size of an axis: None if a request gets all of the batch's, or else that it
# is a multiple of one of the request's sizes, as (which size, factor). Size 0 is its rows.
Rule = tuple[int, int] | None
_Slice: TypeAlias = "slice[int | None]"
MOST_CONTEXTS = 1024


class Sample(NamedTuple):
    sizes: tuple[int, ...]  # of a run
    shape: tuple[int, ...]  # of the output that it gave


class Layout:
    """For each axis of one output, the rules that every run so far has obeyed."""

    def __init__(self, batch: Sample) -> None:
        self._rules: list[list[Rule]] = [
            [
                None,
                *[(at, found // size) for at, size in enumerate(batch.sizes) if not found % size],
            ]
            for found in batch.shape
        ]
        # With padding, an axis that a request gets whole must not change with the lengths, as a
        # strided convolution's does now and then. This has the first shape in each context.
        self._first_shapes: dict[object, tuple[int, ...]] = {}

    def learn(self, batch: Sample, singles: Sequence[Sample], context: object) -> str | None:
        """Drop the rules that these runs break. Returns the fault, if no layout is left."""
        samples, whole = [batch, *singles], batch.shape
        if any(len(sample.shape) != len(self._rules) for sample in samples):
            return "changes its number of dimensions with the batch"
        if len(batch.sizes) > 1:
            if len(self._first_shapes) >= MOST_CONTEXTS:
                self._first_shapes = {}
            whole = self._first_shapes.setdefault(context, whole)
        self._rules = [
            [
                rule
                for rule in rules
                if all(shape[axis] == _size(rule, sizes, whole[axis]) for sizes, shape in samples)
            ]
            for axis, rules in enumerate(self._rules)
        ]
        if not all(self._rules):
            return "has a size that does not follow from a request's rows and lengths"
        if [rules[0] and rules[0][0] for rules in self._rules].count(0) != 1:
            return "has no single batch axis"
        return None

    def split(
        self,
        array: Array,
        total: tuple[int, ...],
        sizes: Sequence[tuple[int, ...]],
        context: object,
    ) -> Sequence[Array] | None:
        """A view for each request, or None if the array does not obey the rules."""
        rules = [each[0] for each in self._rules if each]
        if not len(rules) == len(self._rules) == array.ndim:
            return None
        whole = self._first_shapes.get(context, array.shape)
        if array.shape != tuple(map(_size, rules, itertools.repeat(total), whole)):
            return None
        cuts = {axis: rule for axis, rule in enumerate(rules) if rule}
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
