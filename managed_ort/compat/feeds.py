"""The inputs that the official module takes and the core refuses, in a form that the core takes.

Only a run that the core has refused comes here, so the usual inputs cost nothing.
"""

from __future__ import annotations

import contextlib
import math
import numbers
from collections.abc import Mapping

import numpy as np

import managed_ort
from managed_ort._untyped import DType, UserData
from managed_ort.compat import failures
from managed_ort.compat.values import OrtValue


def adapted(
    feed: Mapping[str, UserData], session: managed_ort.InferenceSession
) -> dict[str, UserData]:
    """The feed for a second try. It raises the official `ValueError` if an input is missing."""
    given, inputs = list(feed.keys()), session.input_metadata
    optional = managed_ort.OnnxValueType.OPTIONAL
    required = [name for name, node in inputs.items() if node.value_type is not optional]
    if missing := [name for name in required if name not in given]:
        raise ValueError(f"Required inputs ({missing}) are missing from input feed ({given}).")
    nodes = {**inputs, **session.overridable_initializer_metadata}
    return {
        name: _value(data, nodes.get(name))
        for name, data in feed.items()
        if data is not None or name in inputs  # None stands for "not given", under any name
    }


def _value(data: UserData, node: managed_ort.NodeMetadata | None) -> UserData:
    if isinstance(data, OrtValue):
        return data.managed
    if node is None or data is None:
        return data
    if node.contained:
        if node.value_type is managed_ort.OnnxValueType.OPTIONAL:
            return _value(data, node.contained)
        if isinstance(data, list):
            return [_value(item, node.contained) for item in data]
    elif node.element_type is managed_ort.TensorElementType.STRING:
        return _strings(data)
    elif node.dtype is not None and isinstance(data, list):
        return _numbers(data, node.dtype)
    return data


def refusal(error: managed_ort.OnnxRuntimeError, feed: Mapping[str, UserData]) -> Exception:
    """The official module's class depends on whether it could make a value of the input at all."""
    for name, data in feed.items():
        about_it = error.code is None and error.subject == f"input {name!r}"
        if about_it and not isinstance(data, np.ndarray | dict | OrtValue | None):
            return RuntimeError(str(error))
    return failures.of(error)


def _numbers(data: UserData, dtype: DType) -> UserData:
    """A list takes the declared type, whatever is in it. The core then checks that values fit."""
    if isinstance(data, list | tuple):
        return [_numbers(item, dtype) for item in data]
    if type(data) is np.ndarray:
        if data.dtype.kind not in "biuf":
            return _numbers(data.tolist(), dtype)
        rule = {"f": "same_kind", "b": "unsafe"}.get(dtype.kind, "safe")
        with contextlib.suppress(FloatingPointError, TypeError), np.errstate(over="raise"):
            return data.astype(dtype, casting=rule, copy=False)  # type: ignore[call-overload]
        return data.tolist()
    if dtype.kind == "b":
        return bool(data) if isinstance(data, numbers.Real) else data
    if isinstance(data, str):
        with contextlib.suppress(ValueError):
            return float(data) if dtype.kind == "f" else int(data)
    return math.nan if data is None and dtype.kind == "f" else data


def _strings(data: UserData) -> UserData:
    """Any object stands for its `str`. Pipelines rely on that for None and NaN in a column."""
    if type(data) is np.ndarray and data.dtype.kind == "V" and not data.dtype.names:
        return data.view(f"S{data.itemsize}")
    if isinstance(data, list) or (type(data) is np.ndarray and data.dtype == object):
        with contextlib.suppress(ValueError):  # lists that form no tensor
            items = np.array(data, object)
            texts = [
                item if isinstance(item, str | bytes | list | tuple | np.ndarray) else str(item)
                for item in items.flat
            ]
            return np.fromiter(texts, object, items.size).reshape(items.shape)
    return data
