"""LoraAdapter: weights that replace some of a model's own, for the runs that name it."""

import itertools
import os
from collections.abc import Mapping
from typing import NamedTuple

from managed_ort._native import api
from managed_ort._native.handles import Handle
from managed_ort.environment import fields, process
from managed_ort.environment.env import OrtEnv
from managed_ort.errors import (
    InvalidArgumentError,
    InvalidTypeError,
    ModelNotFoundError,
    OnnxRuntimeError,
)
from managed_ort.metadata.frozen_map import FrozenMap
from managed_ort.metadata.node import NodeMetadata
from managed_ort.values.adapter_file import parameters_in
from managed_ort.values.owner import CLOSED, Owner

_serials = itertools.count()


class Adapter(NamedTuple):
    handle: Handle
    parameters: Mapping[str, NodeMetadata]
    serial: int  # tells it from every other, to those who must not keep it alive


class LoraAdapter(Owner[Adapter]):
    """LoRA weights, for `RunOptions(adapters=[adapter])`. It serves any session, on any thread.

    Args:
        source: The path or the bytes of a `.onnx_adapter` file. They are copied.
    """

    def __init__(self, source: fields.StrPath | bytes | bytearray | memoryview) -> None:
        self._held = CLOSED
        file, subject = _read(source)
        OrtEnv.instance()
        try:
            self._parameters = FrozenMap(parameters_in(file))
            with process.native_work():  # from a path it would be mapped, and a rewrite would crash
                handle = api.CreateLoraAdapterFromArray(file, len(file), None)
        except OnnxRuntimeError as error:
            cause = f"cannot load {subject}: {error}"
            raise InvalidArgumentError(cause)._in_place_of(error) from None
        self._held = Adapter(handle, self._parameters, next(_serials))

    @property
    def parameters(self) -> Mapping[str, NodeMetadata]:
        """Each tensor in it, by the name of the overridable initializer that it replaces."""
        return self._parameters

    def __repr__(self) -> str:
        return f"<LoraAdapter of {len(self._parameters)} parameters{', closed' * self.closed}>"


def _read(source: object) -> tuple[bytes, str]:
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
