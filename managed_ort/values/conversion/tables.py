"""A table as the whole feed, for a model that has an input for each column.

The table is a pandas, polars or Arrow one, a record, a list of records, or a dict of columns.
This module matches its columns with the inputs, and `columns.py` converts each column.
"""

import functools
import numbers
import re
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from numpy import ndarray

from managed_ort._untyped import UserData
from managed_ort.errors import (
    InvalidArgumentError,
    InvalidTypeError,
    OnnxRuntimeError,
    about,
    closest,
    listing,
)
from managed_ort.metadata.element_types import TensorElementType, element_type_of
from managed_ort.metadata.model import Description
from managed_ort.metadata.node import NodeMetadata, OnnxValueType
from managed_ort.values.conversion import columns

Feed = dict[str, UserData]
Inputs = Mapping[str, NodeMetadata]


def is_table(data: object) -> bool:
    """Whether `data` is a library's table or a list of records. See `DictTables` for a dict."""
    if isinstance(data, list | tuple):
        return bool(data) and isinstance(data[0], Mapping)
    return hasattr(type(data), "columns")


def feed_of(table: UserData, inputs: Inputs) -> Feed:
    """A tensor for each input, from anything for which `is_table` is true."""
    if isinstance(table, list | tuple):
        return _feed_of_records(table, inputs)
    if not hasattr(table, "__len__"):
        raise InvalidTypeError(f"a {type(table).__name__} has no rows yet; collect it first")
    is_arrow = hasattr(type(table), "column_names")
    labels = list(table.column_names if is_arrow else table.columns)
    # pandas takes longer to make a Series than a small model takes to run. Only this private
    # method gives a column without one.
    if pandas_column := getattr(type(table), "_get_column_array", None):
        return _feed(labels, functools.partial(pandas_column, table), inputs)
    return _feed(labels, lambda position: table[labels[position]], inputs)


class DictTables:
    """Recognises a dict that is a record or a dict of columns, for one model.

    Any dict could also be an ordinary feed, with a tensor for each input. So a dict counts as a
    table only if some value in it could not be used as its input's tensor.
    """

    def __init__(self, model: Description) -> None:
        self._inputs = model.inputs
        self._initializers = model.initializers
        shapes = [(node.contained or node).shape or () for node in model.inputs.values()]
        self._highest_rank = max(map(len, shapes), default=0)

    @classmethod
    def of(cls, model: Description) -> "DictTables | None":
        """None if the model has an input that no column could fill, as most models do."""
        return cls(model) if all(map(_takes_a_column, model.inputs.values())) else None

    def feed_of(self, given: Feed) -> Feed:
        """A tensor for each input if `given` is a table, and otherwise `given` itself."""
        for data in given.values():  # the first value alone settles it for a feed of arrays
            if type(data) is ndarray and data.ndim >= self._highest_rank:
                return given
            break
        are_cells = []
        needs_conversion = False
        for label, data in given.items():
            node = self._inputs.get(label) or self._inputs.get(_as_identifier(label))
            if node is None:
                if label in self._initializers:  # a table would drop this value without a word
                    return given
                continue
            if _is_cell(data, node):
                are_cells.append(True)
                needs_conversion |= _marks_a_record(data, node, is_alone=len(given) == 1)
            elif _is_column(data, node):
                are_cells.append(False)
                needs_conversion = needs_conversion or _is_refused_as_tensor(data, node)
            else:
                return given
        if not needs_conversion:
            return given
        if all(are_cells):
            return _feed_of_records([given], self._inputs)
        if any(are_cells):
            return given
        return _feed(list(given), list(given.values()).__getitem__, self._inputs)


def _takes_a_column(node: NodeMetadata) -> bool:
    """Whether an input is declared as `[rows]` or `[rows, 1]`."""
    if node.value_type is OnnxValueType.OPTIONAL and node.contained:
        node = node.contained
    if node.value_type is not OnnxValueType.TENSOR or not node.shape:
        return False
    rows, *others = node.shape
    return (rows == 1 or not isinstance(rows, int)) and all(size == 1 for size in others)


def _is_cell(data: object, node: NodeMetadata) -> bool:
    """Whether `data` is a single value."""
    if isinstance(data, bytes):  # for any other input, it is a tensor of uint8
        return (node.contained or node).element_type is TensorElementType.STRING
    return isinstance(data, str | numbers.Number | np.generic) or columns.is_gap(data)


def _marks_a_record(cell: object, node: NodeMetadata, *, is_alone: bool) -> bool:
    """Whether this single value shows that its dict is a record."""
    if cell is None and node.value_type is OnnxValueType.OPTIONAL:  # an empty optional
        return False
    # On its own, None or a numpy scalar is more likely a mistaken tensor, which should be refused.
    return not (is_alone and (cell is None or isinstance(cell, np.generic)))


def _is_column(data: UserData, node: NodeMetadata) -> bool:
    """Whether `data` is a list, an array or a library's column, with one dimension."""
    if isinstance(data, list | tuple):
        return not data or _is_cell(data[0], node)
    if type(data) is ndarray:
        return data.ndim == 1
    if not (hasattr(type(data), "to_numpy") and hasattr(type(data), "__len__")):
        return False
    try:
        return np.ndim(data) == 1
    except Exception:  # the conversion of an ordinary input reports this
        return False


def _is_refused_as_tensor(column: UserData, node: NodeMetadata) -> bool:
    """Whether an ordinary feed would refuse this column, where a table may accept it."""
    node = node.contained or node
    if len(node.shape or ()) > 1:
        return True
    if isinstance(column, list | tuple):
        return type(None) in set(map(type, column))
    if type(column) is ndarray or node.element_type is TensorElementType.STRING:
        return False
    return element_type_of(np.asarray(column).dtype) is not node.element_type


def _feed_of_records(records: Sequence[UserData], inputs: Inputs) -> Feed:
    labels: dict[object, object] = {}  # the keys of all the records, in order
    for row, record in enumerate(records):
        if not isinstance(record, Mapping):
            raise InvalidTypeError(f"record {row} is a {type(record).__name__}, not a mapping")
        labels.update(record)
    in_order = list(labels)

    def column_at(position: int) -> list[UserData]:
        label = in_order[position]
        for row, record in enumerate(records):
            if label not in record:
                raise InvalidArgumentError(f"record {row} lacks it. For a gap, give None")
        return [record[label] for record in records]

    return _feed(in_order, column_at, inputs)


def _feed(labels: Sequence[object], column_at: Callable[[int], object], inputs: Inputs) -> Feed:
    """Convert the column of each input. `column_at` gives a column by its position."""
    feed = {}
    for name, position in _positions_of_columns(labels, inputs).items():
        try:
            feed[name] = columns.to_tensor(column_at(position), inputs[name])
        except OnnxRuntimeError as error:
            raise about(f"column {labels[position]!r}", error) from None
    if len({tensor.shape[0] for tensor in feed.values()}) > 1:
        lengths = ", ".join(f"{name!r} has {tensor.shape[0]}" for name, tensor in feed.items())
        raise InvalidArgumentError(f"the columns differ in length: {lengths:.300}")
    return feed


def _positions_of_columns(labels: Sequence[object], inputs: Inputs) -> dict[str, int]:
    """The position of each input's column. An optional input may have none."""
    exact: dict[object, list[int]] = {}
    for position, label in enumerate(labels):
        exact.setdefault(label, []).append(position)
    renamed: dict[object, list[int]] = {}
    if not all(name in exact for name in inputs):
        for label in exact.keys() - inputs.keys():
            renamed.setdefault(_as_identifier(label), []).extend(exact[label])
    matched = {}
    missing = []
    for name, node in inputs.items():
        found = exact.get(name) or renamed.get(name, [])
        if len(found) > 1:
            several = listing(labels[position] for position in sorted(found))
            raise InvalidArgumentError(f"input {name!r} matches more than one column: {several}")
        if found:
            matched[name] = found[0]
        elif node.value_type is not OnnxValueType.OPTIONAL:
            missing.append(name)
    if missing:
        used = set(matched.values())
        unused = [str(label) for position, label in enumerate(labels) if position not in used]
        raise _missing_columns(missing, unused, is_only_input=len(inputs) == 1)
    return matched


@functools.lru_cache(maxsize=4096, typed=True)
def _as_identifier(label: object) -> str:
    """The name that scikit-learn's converter gives a column's input: `home.dest` is `home_dest`."""
    return re.sub(r"[^\w+]|^(?=[0-9])", "_", str(label))


def _missing_columns(
    missing: Sequence[str], unused: Sequence[str], *, is_only_input: bool
) -> InvalidArgumentError:
    text = f"the table has no {'columns' if len(missing) > 1 else 'column'} {listing(missing)}"
    if near := closest(missing[0], unused):
        return InvalidArgumentError(f"{text}; did you mean its {near!r}?")
    if is_only_input:
        text += f". To give all its columns as that one input, pass {{{missing[0]!r}: array}}"
    return InvalidArgumentError(f"{text}. Its unused columns: {listing(unused) or 'none'}")
