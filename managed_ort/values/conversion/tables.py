"""A pandas, polars or Arrow table as the whole feed, read without importing those packages."""

import functools
import re
from collections.abc import Mapping, Sequence

import numpy as np

from managed_ort._untyped import Array, UserData
from managed_ort.errors import (
    InvalidArgumentError,
    InvalidTypeError,
    OnnxRuntimeError,
    about,
    closest,
    listing,
)
from managed_ort.metadata.element_types import TensorElementType, is_float
from managed_ort.metadata.node import NodeMetadata, OnnxValueType
from managed_ort.values.conversion import lists


def feed_of(table: UserData, inputs: Mapping[str, NodeMetadata]) -> dict[str, UserData]:
    """An array for each input, from the column of its name."""
    if not hasattr(table, "__len__"):
        raise InvalidTypeError(f"a {type(table).__name__} has no rows yet; collect it first")
    labels = [*(table.column_names if hasattr(type(table), "column_names") else table.columns)]
    feed = {}
    for name, at in _matched(labels, inputs).items():
        try:
            feed[name] = _tensor(table, labels[at], at, inputs[name])
        except OnnxRuntimeError as error:
            raise about(f"column {labels[at]!r}", error) from None
    return feed


def _matched(labels: list[object], inputs: Mapping[str, NodeMetadata]) -> dict[str, int]:
    """The position of each input's column."""
    exact: dict[object, list[int]] = {}
    for at, label in enumerate(labels):
        exact.setdefault(label, []).append(at)
    respelt: dict[str, list[int]] = {}
    names = set(inputs)
    for label in () if names <= exact.keys() else exact.keys() - names:
        respelt.setdefault(_as_identifier(str(label)), []).extend(exact[label])
    matched, missing = {}, []
    for name in inputs:
        if not (found := exact.get(name) or respelt.get(name)):
            if inputs[name].value_type is not OnnxValueType.OPTIONAL:
                missing.append(name)
        elif len(found) > 1:
            several = listing(labels[at] for at in sorted(found))
            raise InvalidArgumentError(f"input {name!r} matches more than one column: {several}")
        else:
            matched[name] = found[0]
    if missing:
        used = {*matched.values()}
        unused = [str(label) for at, label in enumerate(labels) if at not in used]
        raise InvalidArgumentError(_lacking(missing, unused, len(inputs) == 1))
    return matched


@functools.lru_cache(maxsize=4096)
def _as_identifier(label: str) -> str:
    """The name that scikit-learn's converter gives a column's input: `home.dest` is `home_dest`."""
    return re.sub(r"[^\w+]|^(?=[0-9])", "_", label)


def _lacking(missing: Sequence[str], unused: Sequence[str], only_input: bool) -> str:
    text = f"the table has no column{'s' * (len(missing) > 1)} {listing(missing)}"
    if near := closest(missing[0], unused):
        return f"{text}; did you mean its {near!r}?"
    if only_input:
        text += f". To give all its columns as that one input, pass {{{missing[0]!r}: array}}"
    return f"{text}. Its unused columns: {listing(unused) or 'none'}"


def _tensor(table: UserData, label: object, at: int, node: NodeMetadata) -> Array:
    if node.value_type is OnnxValueType.OPTIONAL and node.contained:
        node = node.contained
    if node.value_type is not OnnxValueType.TENSOR or not (wanted := node.element_type):
        raise InvalidTypeError(f"a column cannot be {node.type_name}")
    try:
        values, nulls = _read(table, label, at)
    except Exception as error:  # each package has classes of its own
        raise InvalidTypeError(f"it cannot be read as an array: {error}") from error
    if values.ndim != 1:
        raise InvalidTypeError(
            f"expected one value in each row, got the shape {list(values.shape)}"
        )
    kind, is_text = values.dtype.kind, wanted is TensorElementType.STRING
    if nulls is not None or (kind == "f" and not is_float(wanted)):
        _refuse_missing(values, nulls, wanted)
    if not len(values):  # an empty column has any type at all
        values = np.empty(0, wanted.dtype)
    elif kind not in ("OUST" if is_text else "Obiuf"):
        raise InvalidTypeError(f"expected {wanted} values, got {values.dtype.name}")
    elif not is_text and values.dtype is not wanted.dtype:
        as_integers = kind == "f" and not is_float(wanted) and _are_whole(values)
        values = lists.to_array(values.astype(np.int64) if as_integers else values, wanted)
    # Exporters declare a column as [rows] or as [rows, 1].
    return values.reshape((len(values),) + (1,) * (len(node.shape or ()) - 1))


def _read(table: UserData, label: object, at: int) -> tuple[Array, Array | None]:
    """A column's values, and where it has nulls, if it may have any. NaN is not a null."""
    # pandas takes longer to make a Series than a small model takes to run, and has no public way
    # around one.
    if column_array := getattr(type(table), "_get_column_array", None):
        return _read_pandas(column_array(table, at), table, label)
    column = table[label]
    if (count := getattr(type(column), "null_count", None)) is None:  # it imitates pandas
        held = column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array
        return _read_pandas(held, table, label)
    if callable(count):  # polars
        values, has_nulls = column.to_numpy(), column.null_count()
    else:  # Arrow
        values = np.asarray(column)  # an encoded column's nulls are not in its count
        has_nulls = column.null_count or (values.dtype.kind == "f" and np.isnan(values).any())
    return values, np.asarray(column.is_null()) if has_nulls else None


def _read_pandas(held: UserData, table: UserData, label: object) -> tuple[Array, Array | None]:
    """`held` is the column's array: one of numpy's, or one of pandas' own."""
    values = np.asarray(held)
    is_plain = held is values or hasattr(held, "sp_values")  # a sparse column has no nulls either
    if values.dtype.kind == "O" and not set(map(type, values.tolist())) <= {str}:
        is_nan = [is_plain and _is_nan(value) for value in values]
        return values, np.asarray(table[label].isna()) & np.logical_not(is_nan)
    if values.dtype.kind == "f" and not is_plain:  # a nullable column
        return values, np.asarray(held.isna())
    return values, None


def _refuse_missing(values: Array, nulls: Array | None, wanted: TensorElementType) -> None:
    """NaN is a float like any other, which a model may impute. For other types it is a gap."""
    missing = np.zeros(len(values), bool) if nulls is None else nulls
    if not is_float(wanted):
        nans = values != values if values.dtype.kind == "f" else list(map(_is_nan, values))
        missing = missing | nans
    if missing.any():
        as_nan = ", with NaN if the model imputes it" * is_float(wanted)
        raise InvalidArgumentError(
            f"the value at position {missing.argmax()} is missing. Fill it in{as_nan}"
        )


def _are_whole(floats: Array) -> bool:
    """The rule for Python numbers would find that out one float at a time."""
    return bool(((abs(floats) < np.float64(2**63)) & (floats == np.trunc(floats))).all())


def _is_nan(value: object) -> bool:
    return isinstance(value, (float, np.floating)) and value != value
