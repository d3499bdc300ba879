"""One node as its rule sees it: the inputs, and the checks that no rule can forget.

A rule computes the shapes of the outputs. It must also say, for each input that may be batched,
how it treats that input's rows. An input that the rule says nothing about must be shared. So a
rule that overlooks an optional input refuses a graph, and never accepts one wrongly.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Protocol

import attrs

from managed_ort.graph.model import Graph, Node
from managed_ort.graph.sizes import Formula, Shape, Size, UnknownError, has_rows, per_row
from managed_ort.graph.solver import LARGEST_SIZE, Solver, unknown_size
from managed_ort.graph.values import MOST_ELEMENTS, Problem, Value

ALONG_BATCH = "works along the batch axis"
MISMATCH = "pairs the rows with a tensor that does not have the same rows"
COUNTS_ROWS = "depends on the number of rows"


class Scope(Protocol):
    """The graph around a node."""

    @property
    def solver(self) -> Solver: ...

    def version_of(self, domain: str) -> int: ...

    def run_subgraph(self, graph: Graph, inputs: Sequence[Value]) -> list[Value]: ...


class Call:
    def __init__(self, node: Node, inputs: Sequence[Value | None], scope: Scope) -> None:
        self.node = node
        self.scope = scope
        self.solver = scope.solver
        self.problem = next((each.problem for each in inputs if each and each.problem), None)
        self._inputs = inputs
        self._row_for_row: list[Value] = []  # the batched inputs that were taken with `data`
        self._may_be_batched: set[int] = set()
        self._may_be_tied: set[int] = set()
        self._may_count_rows: set[int] = set()
        self._places_rows = False

    @property
    def opset(self) -> int:
        return self.scope.version_of(self.node.domain)

    @property
    def positions(self) -> list[int]:
        """Those of the inputs that are given."""
        return [position for position, value in enumerate(self._inputs) if value]

    def has(self, position: int) -> bool:
        return position < len(self._inputs) and self._inputs[position] is not None

    # The ways to take an input.

    def shared(self, position: int) -> Value:
        """An input that must be shared, unless the rule also takes it in another way."""
        value = self._inputs[position]
        if value is None:
            raise UnknownError("lacks an input")
        return value

    def data(self, position: int, *, may_be_tied: bool = False) -> Value:
        """An input whose rows, if it has any, become the same rows of every output."""
        value = self.shared(position)
        if value.axis is not None and position not in self._may_be_batched:
            self._row_for_row.append(value)
        self._may_be_batched.add(position)
        if may_be_tied:
            self._may_be_tied.add(position)
        return value

    def regroups(self, position: int, *, may_be_tied: bool = False) -> Value:
        """An input whose rows the rule itself places in the outputs, with their `outer`."""
        self._may_be_batched.add(position)
        if may_be_tied:
            self._may_be_tied.add(position)
        self.places_rows()
        return self.shared(position)

    def unchecked(self, position: int) -> Value:
        """An input that the rule answers for by itself, or whose elements the node never reads."""
        self._may_be_batched.add(position)
        self._may_be_tied.add(position)
        self._may_count_rows.add(position)
        return self.shared(position)

    def rows_along(self, axes: Mapping[int, int], may_be_one: Collection[int] = ()) -> None:
        """Takes inputs as `data`. Either all are shared, or each has its rows on the given axis.

        An input in `may_be_one` may also be shared with a size of 1 there, which is broadcast.
        """
        given = {position: self.data(position) for position in axes if self.has(position)}
        if all(value.axis is None for value in given.values()):
            return
        for position, value in given.items():
            if value.axis is not None:
                self.require(value.axis == axes[position], ALONG_BATCH)
            else:
                is_one = position in may_be_one and self.is_one(value.sizes[axes[position]])
                self.require(is_one, MISMATCH)

    def sizes(self, position: int, *, may_count_rows: bool = False) -> list[Size]:
        """The elements of an input that decides a shape. Unknown ones get new symbols."""
        value = self.shared(position)
        if may_count_rows:
            self._may_count_rows.add(position)
        elif value.counts_rows:
            self.refuse(COUNTS_ROWS)
        if value.elements is not None:
            return [_whole(item) for item in value.elements.flat]
        self._lacks_elements(value)
        count = value.sizes[0] if value.rank == 1 else 1
        if value.rank > 1 or not isinstance(count, int) or count > MOST_ELEMENTS:
            raise UnknownError("has a shape that depends on values")
        return [unknown_integer() for _ in range(count)]

    def integers(self, position: int, attribute: str = "") -> list[int] | None:
        """A list that is an input, or an attribute in older opsets. None if it is neither."""
        if self.has(position):
            return [self.solver.number(size) for size in self.sizes(position)]
        given = self.node.integers(attribute)
        return None if given is None else list(given)

    def reals(self, position: int) -> list[float]:
        value = self.shared(position)
        if value.elements is None:
            self._lacks_elements(value)
            raise UnknownError("has a shape that depends on values")
        items = value.elements.flat
        return [self.solver.number(item) if isinstance(item, Formula) else item for item in items]

    def _lacks_elements(self, value: Value) -> None:
        self.refuse("has a shape that depends on values", wants_numbers=value.axis is None)

    # What a rule says about the rows.

    def refuse(self, reason: str, *, wants_numbers: bool = False) -> None:
        """Ends the proof for all that follows from this node. Shapes are still followed."""
        self.problem = self.problem or Problem(f"{self.node} {reason}", wants_numbers)

    def require(self, holds: bool | None, reason: str) -> None:
        if not holds:
            self.refuse(reason)

    def works_along(self, value: Value, axes: Iterable[int]) -> None:
        """The node combines, moves or tells apart the elements along these axes."""
        self.require(value.axis not in [axis_in(value.rank, axis) for axis in axes], ALONG_BATCH)

    def places_rows(self) -> None:
        """The rule answers for the outputs' rows, which need not be those of its `data`."""
        self._places_rows = True

    # Sizes.

    def is_one(self, size: Size) -> bool:
        return bool(self.solver.equal(size, 1))

    def same_size(self, left: Size, right: Size) -> Size:
        """The size of two axes that the operator needs to be equal."""
        if not self.solver.expects(self.solver.equal(left, right)):
            self.refuse(MISMATCH if has_rows(left) or has_rows(right) else "has unequal sizes")
        return right if isinstance(right, int) and not has_rows(left) else left

    def broadcast(self, *shapes: Shape) -> Shape:
        result = max(shapes, key=len)
        for shape in shapes:
            if shape != result:
                start = len(result) - len(shape)
                result = (*result[:start], *map(self._broadcast_size, result[start:], shape))
        return result

    def _broadcast_size(self, left: Size, right: Size) -> Size:
        if left == right or right == 1:
            return left
        if left == 1:
            return right
        if has_rows(left) == has_rows(right) and self.solver.equal(left, right):
            return right if isinstance(right, int) else left
        if not has_rows(right) and self.is_one(right):
            return left
        if not has_rows(left) and self.is_one(left):
            return right
        if has_rows(left) or has_rows(right):
            self.refuse(MISMATCH)
            return left if has_rows(left) else right
        self.refuse("has sizes that are not known to fit")
        return next((size for size in (left, right) if isinstance(size, int)), unknown_size())

    # After the rule.

    def checked(self, outputs: Sequence[Value]) -> Sequence[Value]:
        """The rule's outputs, with any problem that the rule or these checks found."""
        if not all(_is_possible(output.shape or ()) for output in outputs):
            raise UnknownError("gives a tensor that is too large")
        if not self.problem:
            self._check_inputs(outputs)
            self._check_rows(outputs)
        if self.problem:
            return [attrs.evolve(output, problem=self.problem) for output in outputs]
        if self._row_for_row and (outer := self._row_for_row[0].outer) != 1:
            return [attrs.evolve(output, outer=outer) for output in outputs]
        return outputs

    def _check_inputs(self, outputs: Sequence[Value]) -> None:
        # Known elements say exactly how an output depends on the number of rows.
        are_known = all(output.elements is not None for output in outputs)
        for position, value in enumerate(self._inputs):
            if value is None:
                continue
            if value.axis is not None and position not in self._may_be_batched:
                self.refuse(f"needs its input {position} to be the same for all rows")
            if value.tie is not None and position not in self._may_be_tied:
                self.refuse("reads values that depend on a row's place in its batch")
            if not are_known and position not in self._may_count_rows and value.counts_rows:
                self.refuse(COUNTS_ROWS)

    def _check_rows(self, outputs: Sequence[Value]) -> None:
        rows = [_rows_of(value) for value in self._row_for_row]
        for value, size in zip(self._row_for_row[1:], rows[1:], strict=True):
            self.require(self.solver.equal(size, rows[0]), MISMATCH)
            self.require(self.solver.equal(value.outer, self._row_for_row[0].outer), MISMATCH)
        for output in outputs:
            if output.problem:
                continue
            found = [size for size in output.shape or () if has_rows(size)]
            if output.shape is None:
                self.refuse("gives a tensor of unknown rank")
            elif len(found) > 1:
                self.refuse("pairs each row with every other row")
            elif found and found != rows[:1] and per_row(found[0]) is None:
                self.refuse(COUNTS_ROWS)
            elif rows and not (found and self.solver.equal(found[0], rows[0])):
                self.refuse(ALONG_BATCH)
            elif found and not rows and not self._places_rows:
                self.refuse(COUNTS_ROWS)


def unknown_integer() -> Size:
    """A number that may also be negative."""
    return unknown_size() - unknown_size()


def axis_in(rank: int, axis: int) -> int:
    """An axis that may count from the end, as one that counts from the start."""
    if not -rank <= axis < rank:
        raise UnknownError("has an axis that is out of range")
    return axis % rank


def _is_possible(shape: Shape) -> bool:
    """A graph could otherwise square a size or double a rank at every node."""
    numbers = (size for size in shape if isinstance(size, int))
    return len(shape) <= MOST_ELEMENTS and all(abs(size) <= LARGEST_SIZE for size in numbers)


def _rows_of(value: Value) -> Size:
    return value.sizes[value.axis or 0]


def _whole(item: Size | float) -> Size:
    if isinstance(item, float) and not item.is_integer():
        raise UnknownError("needs a whole number")
    return item if isinstance(item, Formula) else int(item)
