"""LoraAdapter: weights that replace some of a model's own, for the runs that name it."""

import itertools
import os
from collections.abc import Mapping
from typing import NamedTuple

from managed_ort._native import api
from managed_ort._native.handles import Handle
from managed_ort.environment import fields, process
from managed_ort.environment.devices import CUDA_PROVIDER
from managed_ort.environment.native_env import native_env
from managed_ort.errors import (
    InvalidArgumentError,
    InvalidTypeError,
    ModelNotFoundError,
    OnnxRuntimeError,
    in_place_of,
)
from managed_ort.metadata.frozen_map import FrozenMap
from managed_ort.metadata.node import NodeMetadata
from managed_ort.values.adapter_file import parameters_in
from managed_ort.values.owner import CLOSED, Owner

_serials = itertools.count()


class Adapter(NamedTuple):
    """What a `LoraAdapter` owns."""

    handle: Handle
    parameters: Mapping[str, NodeMetadata]
    serial: int  # identifies the adapter without keeping it alive
    file: bytes | None  # kept where CUDA is available, to make a copy on a GPU from


class LoraAdapter(Owner[Adapter]):
    """LoRA weights, which replace some of a model's initializers in the runs that ask for them.

    One adapter can be used with any session, and on any thread. A CUDA session uploads its
    parameters once. With `graph_capture`, or on other devices, each run copies them.

    Args:
        source: The path or the bytes of a `.onnx_adapter` file. The contents are copied.

    Raises:
        ModelNotFoundError: There is no file at the path.
        InvalidArgumentError: The file is damaged, or is not an adapter.

    Example:
        >>> import onnxruntime
        >>> file = onnxruntime.AdapterFormat()
        >>> shift = onnxruntime.OrtValue.ortvalue_from_numpy(np.float32([10]))
        >>> file.set_parameters({"shift": shift})
        >>> file.export_adapter("shift.onnx_adapter")
        >>> with LoraAdapter("shift.onnx_adapter") as adapter:
        ...     with InferenceSession("adaptable.onnx") as session:
        ...         session.run({"x": [1]}, options=RunOptions(adapters=[adapter]))[0].numpy()
        array([11.], dtype=float32)
    """

    def __init__(self, source: fields.StrPath | bytes | bytearray | memoryview) -> None:
        self._held = CLOSED
        file, subject = _read(source)
        has_cuda = CUDA_PROVIDER in native_env().registry.built_in  # this starts the runtime
        try:
            self._parameters = FrozenMap(parameters_in(file))
            # Given a path, the runtime would map the file, and crash if the file were rewritten.
            with process.native_work():
                handle = api.CreateLoraAdapterFromArray(file, len(file), None)
        except OnnxRuntimeError as error:
            cause = f"cannot load {subject}: {error}"
            raise in_place_of(error, InvalidArgumentError(cause)) from None
        self._held = Adapter(handle, self._parameters, next(_serials), file if has_cuda else None)

    @property
    def parameters(self) -> Mapping[str, NodeMetadata]:
        """Each tensor's description, by the name of the initializer that it replaces."""
        return self._parameters

    def __repr__(self) -> str:
        state = ", closed" if self.closed else ""
        return f"<LoraAdapter of {len(self._parameters)} parameters{state}>"


def _read(source: object) -> tuple[bytes, str]:
    """The file's contents, and what to call it in a message."""
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source), "the adapter"
    if not isinstance(source, str | os.PathLike):
        raise InvalidTypeError(f"an adapter is a path or bytes, not a {type(source).__name__}")
    path = fields.checked("source", fields.path, source)
    try:
        return path.read_bytes(), repr(str(path))
    except OSError as error:
        kind = ModelNotFoundError if isinstance(error, FileNotFoundError) else OnnxRuntimeError
        raise kind(f"cannot open the adapter {str(path)!r}: {error.strerror}") from None
