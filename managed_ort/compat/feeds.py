"""Converts the inputs that the official module accepts into ones that a managed session accepts.

The official module is more lenient. For example, it parses `"1.5"` in a list of floats, and it
turns any object in a string tensor into its `str`.
"""

import contextlib
import math
import numbers
from collections.abc import Mapping

import numpy as np

import managed_ort
from managed_ort import NodeMetadata, OnnxValueType, TensorElementType
from managed_ort._untyped import Array, DType, UserData
from managed_ort.compat import failures
from managed_ort.compat.values import OrtValue

Feed = Mapping[str, UserData]

# Text needs no `str`. A nested list or array means ragged input, which the session must refuse.
_NOT_FOR_STR = (str, bytes, list, tuple, np.ndarray)


class FeedConverter:
    """Converts feeds for one model, and words its errors as the official module does."""

    def __init__(self, session: managed_ort.InferenceSession) -> None:
        self._inputs = dict(session.input_metadata)
        self._nodes = {**session.input_metadata, **session.overridable_initializer_metadata}
        self._takes_strings = any(_holds_strings(node) for node in self._nodes.values())

    def convert(self, feed: Feed) -> Feed:
        """The feed for the managed session. A dict of numeric arrays is returned as it is."""
        if type(feed) is dict and not self._takes_strings:
            for data in feed.values():
                if type(data) is not np.ndarray:
                    break
            else:
                return feed
        converted = {}
        for name, data in feed.items():
            # The official module ignores a None whose name is not one of the model's inputs.
            if data is not None or name in self._inputs:
                converted[name] = _convert(data, self._nodes.get(name))
        return converted

    def require_inputs(self, feed: Feed) -> None:
        """Raise the official module's `ValueError` if the feed lacks a required input."""
        given = list(feed.keys())
        missing = [
            name
            for name, node in self._inputs.items()
            if node.value_type is not OnnxValueType.OPTIONAL and name not in feed
        ]
        if missing:
            raise ValueError(f"Required inputs ({missing}) are missing from input feed ({given}).")

    def official_error(self, error: managed_ort.OnnxRuntimeError, feed: Feed) -> Exception:
        """The exception that the official module raises when a run on this feed fails."""
        try:
            self.require_inputs(feed)
        except ValueError as missing:
            return missing
        # The official module converts lists and other objects before it calls the runtime, and a
        # failure at that step is a plain RuntimeError.
        for name, data in feed.items():
            subjects = f"input {name!r}", f"column {name!r}"
            is_the_cause = error.code is None and error.subject in subjects
            if is_the_cause and not isinstance(data, np.ndarray | dict | OrtValue | None):
                return RuntimeError(str(error))
        return failures.official_error(error)


def _holds_strings(node: NodeMetadata) -> bool:
    if node.contained is not None:
        return _holds_strings(node.contained)
    return node.element_type is TensorElementType.STRING


def _convert(data: UserData, node: NodeMetadata | None) -> UserData:
    if isinstance(data, OrtValue):
        return data.managed
    if node is None or data is None:
        return data
    if node.contained is not None:
        if node.value_type is OnnxValueType.OPTIONAL:
            return _convert(data, node.contained)
        if isinstance(data, list):
            return [_convert(item, node.contained) for item in data]
    elif node.element_type is TensorElementType.STRING:
        return _as_strings(data)
    elif node.dtype is not None and isinstance(data, list):
        return _as_numbers(data, node.dtype)
    return data


def _as_numbers(data: UserData, dtype: DType) -> UserData:
    """Turn the items of nested lists into numbers. The session then checks that they fit."""
    if isinstance(data, list | tuple):
        if set(map(type, data)) <= {int, float} and dtype.kind != "b":
            return data  # The usual case, which is too common for a Python call on each item.
        return [_as_numbers(item, dtype) for item in data]
    if type(data) is np.ndarray:
        return _array_as_numbers(data, dtype)
    if dtype.kind == "b":
        return bool(data) if isinstance(data, numbers.Real) else data
    if isinstance(data, str):
        with contextlib.suppress(ValueError):
            return float(data) if dtype.kind == "f" else int(data)
    if data is None and dtype.kind == "f":
        return math.nan
    return data


def _array_as_numbers(array: Array, dtype: DType) -> UserData:
    """An array inside a list takes the input's type, as the list's other items do."""
    if array.dtype.kind not in "biuf":
        return _as_numbers(array.tolist(), dtype)
    casting = {"f": "same_kind", "b": "unsafe"}.get(dtype.kind, "safe")
    try:
        with np.errstate(over="raise"):
            return array.astype(dtype, casting=casting, copy=False)  # type: ignore[call-overload]
    except (FloatingPointError, TypeError):
        # The cast could lose something. The session checks a list value by value.
        return array.tolist()


def _as_strings(data: UserData) -> UserData:
    """Replace each object with its `str`. Pipelines rely on that for None and NaN in a column."""
    is_array = type(data) is np.ndarray
    if is_array and data.dtype.kind == "V" and not data.dtype.names:
        return data.astype(object)  # As bytes objects, which keep the NULs at their end.
    if not (isinstance(data, list) or (is_array and data.dtype == object)):
        return data
    try:
        items = np.asarray(data, object)
    except ValueError:  # The lists are ragged, which the session explains.
        return data
    if set(map(type, items.flat)) <= {str}:
        return items
    texts = [item if isinstance(item, _NOT_FOR_STR) else str(item) for item in items.flat]
    return np.fromiter(texts, object, items.size).reshape(items.shape)
