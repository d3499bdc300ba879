"""A request as a proof sees it, and the symbols that stand for its sizes."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import attrs

from managed_ort._untyped import Array
from managed_ort.errors import printable
from managed_ort.graph.model import Graph
from managed_ort.graph.sizes import (
    ROWS,
    ROWS_SYMBOL,
    Formula,
    Size,
    Symbol,
    evaluate,
    symbols_in,
)
from managed_ort.graph.solver import LARGEST_SIZE, unknown_size
from managed_ort.graph.values import INTEGER_RANGES, Problem, Value, array_of, is_small
from managed_ort.metadata.element_types import TensorElementType
from managed_ort.metadata.node import NodeMetadata, OnnxValueType


@attrs.frozen(eq=False)
class Feed:
    """The inputs of one run, without the elements of those that have rows."""

    shapes: Mapping[str, tuple[int, ...]]
    """The shape of every input that is fed."""
    axes: Mapping[str, int]
    """The batch axis of each input that has one, counted from the start.

    All of these inputs have the same number of rows. Any other input is shared by all rows.
    """
    values: Mapping[str, Array] = attrs.field(factory=dict)
    """The elements of shared inputs, which may pick a branch or a shape.

    Only small tensors of integers or booleans are looked at. One that is left out is unknown.
    """


class Place(NamedTuple):
    """One size of one input."""

    input: str
    axis: int


class _Element(NamedTuple):
    """One element of a shared input."""

    input: str
    position: int


class Symbols:
    """The inputs of a graph for one kind of feed, with a symbol for each number that may vary.

    Sizes that have the same declared name and are equal in the example share one symbol. With
    `as_numbers` there are no symbols, and it fits only feeds with the example's very numbers.
    """

    def __init__(self, graph: Graph, example: Feed, *, as_numbers: bool) -> None:
        self.inputs: dict[str, Value] = {}
        self._graph = graph
        self._as_numbers = as_numbers
        self._axes = dict(example.axes)
        self._given = set(example.values)
        self._patterns: dict[str, list[Symbol | int | None]] = {}  # None is the batch axis
        self._element_patterns: dict[str, list[Symbol | int]] = {}
        self._places: dict[Symbol, list[Place]] = {}
        self._elements: dict[Symbol, _Element] = {}
        self._named: dict[tuple[str, int], Symbol] = {}
        self._by_declared_name: dict[str, Size] = {}
        declared = {each.name: each for each in graph.inputs}
        for name in example.shapes:
            unknown = NodeMetadata(name, OnnxValueType.UNKNOWN)
            self.inputs[name] = self._add_input(declared.get(name, unknown), example)

    def _add_input(self, declared: NodeMetadata, example: Feed) -> Value:
        name = declared.name
        shape = example.shapes[name]
        declared_sizes = (None,) * len(shape) if declared.shape is None else declared.shape
        batch_axis = example.axes.get(name)
        if fault := _fault_of(declared, declared_sizes, shape, batch_axis):
            self._patterns[name] = [
                None if axis == batch_axis else n for axis, n in enumerate(shape)
            ]
            return Value(problem=Problem(printable(f"the input {name!r} {fault}")))
        element_type = declared.element_type or TensorElementType.UNDEFINED
        has_elements = (
            batch_axis is None
            and name in example.values
            and element_type in INTEGER_RANGES
            and is_small(shape)
        )
        pattern: list[Symbol | int | None] = []
        for axis, (number, declared_size) in enumerate(zip(shape, declared_sizes, strict=True)):
            if axis == batch_axis:
                pattern.append(None)
            elif self._as_numbers or has_elements or isinstance(declared_size, int):
                pattern.append(number)
            else:
                pattern.append(self._size_symbol(Place(name, axis), declared_size, number))
            if isinstance(declared_size, str):
                self._by_declared_name.setdefault(declared_size, _size_of(pattern[-1]))
        self._patterns[name] = pattern
        sizes = tuple(map(_size_of, pattern))
        if not has_elements:
            return Value(element_type, sizes)
        elements = self._add_elements(name, element_type, example.values[name])
        return Value(element_type, sizes, array_of(list(map(_size_of, elements)), sizes))

    def _size_symbol(self, place: Place, declared_name: str | None, number: int) -> Symbol:
        symbol = Symbol(declared_name or f"{place.input}.shape[{place.axis}]", 0, LARGEST_SIZE)
        if declared_name:
            symbol = self._named.setdefault((declared_name, number), symbol)
        self._places.setdefault(symbol, []).append(place)
        return symbol

    def _add_elements(
        self, name: str, element_type: TensorElementType, array: Array
    ) -> list[Symbol | int]:
        pattern: list[Symbol | int] = []
        for position, number in enumerate(array.flat):
            if self._as_numbers:
                pattern.append(int(number))
            else:
                symbol = Symbol(f"{name}[{position}]", *INTEGER_RANGES[element_type])
                self._elements[symbol] = _Element(name, position)
                pattern.append(symbol)
        self._element_patterns[name] = pattern
        return pattern

    def numbers_in(self, feed: Feed) -> dict[Symbol, int] | None:
        """What each symbol stands for in this feed. None if it is another kind of feed."""
        has_same_inputs = feed.shapes.keys() == self._patterns.keys()
        if not has_same_inputs or feed.axes != self._axes or feed.values.keys() != self._given:
            return None
        numbers: dict[Symbol, int] = {}
        for name, pattern in self._patterns.items():
            if not _matches(pattern, feed.shapes[name], numbers):
                return None
        for name, elements in self._element_patterns.items():
            if not _matches(elements, list(map(int, feed.values[name].flat)), numbers):
                return None
        return numbers

    def size_in(self, feed: Feed, size: Size) -> int:
        """A size's number in this feed."""
        if isinstance(size, int):
            return size
        return evaluate(size, {symbol: self._number_in(feed, symbol) for symbol in size.symbols})

    def _number_in(self, feed: Feed, symbol: Symbol) -> int:
        if symbol is ROWS_SYMBOL:
            place = Place(*next(iter(feed.axes.items())))
        elif symbol in self._places:
            place = self._places[symbol][0]
        else:
            element = self._elements[symbol]
            return int(feed.values[element.input].item(element.position))
        return feed.shapes[place.input][place.axis]

    def determine(self, size: Size) -> bool:
        """Whether a feed gives every symbol in this size."""
        unknown = symbols_in(size) - {ROWS_SYMBOL}
        return all(symbol in self._places or symbol in self._elements for symbol in unknown)

    def places_of(self, symbols: Collection[Symbol]) -> frozenset[Place]:
        return frozenset(place for symbol in symbols for place in self._places.get(symbol, ()))

    def as_declared(self, output: str) -> Value:
        """An output as the file declares it, which proves nothing.

        Its rows lie on the axis that has the name of an input's batch axis, or else on the first
        free axis whose name is no other input size's.
        """
        shape = next((each.shape for each in self._graph.outputs if each.name == output), None)
        if shape is None:
            return Value()
        sizes = [
            size if isinstance(size, int) else self._by_declared_name.get(size or "")
            for size in shape
        ]
        if ROWS not in sizes and None in sizes:
            sizes[sizes.index(None)] = ROWS
        return Value(shape=tuple(unknown_size() if size is None else size for size in sizes))


def _fault_of(
    declared: NodeMetadata,
    declared_sizes: Sequence[int | str | None],
    shape: tuple[int, ...],
    batch_axis: int | None,
) -> str | None:
    if declared.value_type is not OnnxValueType.TENSOR:
        return "is not one of the model's tensor inputs"
    if len(declared_sizes) != len(shape):
        return "does not have the rank that the model declares"
    if batch_axis is not None and not 0 <= batch_axis < len(shape):
        return f"has no axis {batch_axis}"
    if batch_axis is not None and isinstance(declared_sizes[batch_axis], int):
        return "has a fixed size on its batch axis"
    return None


def _size_of(entry: Symbol | int | None) -> Size:
    if entry is None:
        return ROWS
    return Formula.of(entry) if isinstance(entry, Symbol) else entry


def _matches(
    pattern: Sequence[Symbol | int | None], given: Sequence[int], numbers: dict[Symbol, int]
) -> bool:
    """Whether these numbers fit the pattern. It adds what the symbols stand for to `numbers`."""
    if len(pattern) != len(given):
        return False
    for entry, number in zip(pattern, given, strict=False):
        expected = numbers.setdefault(entry, number) if isinstance(entry, Symbol) else entry
        if expected is not None and expected != number:
            return False
    return True
