"""One-node models, for what the C API offers no call for."""

import functools

import numpy as np

from managed_ort._native import api
from managed_ort._native.call import Call
from managed_ort._native.functions import check
from managed_ort._native.handles import Handle
from managed_ort._untyped import Array
from managed_ort.environment import process
from managed_ort.environment.env import OrtEnv
from managed_ort.metadata.element_types import TensorElementType

_ML = b"ai.onnx.ml"


def _field(number: int, value: int | bytes) -> bytes:
    """A protobuf field. Every number and length here is below 128, so each takes one byte."""
    if isinstance(value, int):
        return bytes([number << 3, value]) if number < 16 else bytes([number << 3, 1, value])
    return bytes([number << 3 | 2, len(value)]) + value


def _model(operator: bytes, node: bytes, graph: bytes) -> bytes:
    """A model of IR version 8 and opset 16, whose one node writes the output `y`."""
    node += _field(2, b"y") + _field(4, operator)
    graph += _field(1, node) + _field(2, b"tiny") + _field(12, _field(1, b"y"))
    return _field(1, 8) + _field(7, graph) + _field(8, _field(2, 16))


def _input(shape: bytes) -> bytes:
    """The graph's input `x`, a tensor of floats."""
    return _field(11, _field(1, b"x") + _field(2, _field(1, _field(1, 1) + shape)))


def relu() -> bytes:
    """A model that every working provider can load."""
    return _model(b"Relu", _field(1, b"x"), _input(_field(2, _field(1, _field(1, 1)))))


@functools.cache
def empty_sequence(element_type: TensorElementType) -> Handle:
    """CreateValue refuses an empty sequence, so the engine's SequenceEmpty makes it."""
    dtype = _field(1, b"dtype") + _field(3, element_type) + _field(20, 2)  # an INT attribute
    return _output_of(_model(b"SequenceEmpty", _field(5, dtype), b""), {})


@functools.cache
def no_maps(key_type: TensorElementType) -> Handle:
    """An empty sequence of maps, which ZipMap makes of no rows."""
    labels = _field(1, b"classlabels_int64s") + _field(8, 0) + _field(20, 7)  # INTS
    if key_type is TensorElementType.STRING:
        labels = _field(1, b"classlabels_strings") + _field(9, b"") + _field(20, 8)  # STRINGS
    node = _field(1, b"x") + _field(5, labels) + _field(7, _ML)
    model = _model(b"ZipMap", node, _input(b"")) + _field(8, _field(1, _ML) + _field(2, 1))
    return _output_of(model, {"x": np.empty((0, 1), np.float32)})


def _output_of(model: bytes, floats: dict[str, Array]) -> Handle:
    """The value of `y`, which is kept for the life of the process."""
    env, options = OrtEnv.instance(), api.CreateSessionOptions()
    api.SetIntraOpNumThreads(options, 1)
    with process.native_work():
        session = api.CreateSessionFromArray(env._address, model, len(model), options)
        codes = [TensorElementType.FLOAT] * (len(floats) + 1)
        call = Call(session, list(floats), ["y"], codes, run_options := api.CreateRunOptions())
        call.fill(list(floats.values()))
        check(call.invoke(run_options))
    sequence = api.VALUE.take(call.cells[-1])
    api.VALUE.live.remove(sequence)
    return sequence
