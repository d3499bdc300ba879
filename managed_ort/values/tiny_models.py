"""One-node models, for what the C API offers no call for."""

import functools

from managed_ort._native import api
from managed_ort._native.call import Call
from managed_ort._native.functions import check
from managed_ort._native.handles import Handle
from managed_ort.environment import process
from managed_ort.environment.env import OrtEnv
from managed_ort.metadata.element_types import TensorElementType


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


def relu() -> bytes:
    """A model that every working provider can load."""
    one_float = _field(1, _field(1, 1) + _field(2, _field(1, _field(1, 1))))
    return _model(b"Relu", _field(1, b"x"), _field(11, _field(1, b"x") + _field(2, one_float)))


@functools.cache
def empty_sequence(element_type: TensorElementType) -> Handle:
    """CreateValue refuses an empty sequence, so the engine's SequenceEmpty makes it."""
    dtype = _field(1, b"dtype") + _field(3, element_type) + _field(20, 2)  # an INT attribute
    model = _model(b"SequenceEmpty", _field(5, dtype), b"")
    env, options = OrtEnv.instance(), api.CreateSessionOptions()
    api.SetIntraOpNumThreads(options, 1)
    with process.native_work():
        session = api.CreateSessionFromArray(env._address, model, len(model), options)
        call = Call(session, [], ["y"], [0], run_options := api.CreateRunOptions())
        check(call.invoke(run_options))
    sequence = api.VALUE.take(call.cells[0])
    api.VALUE.live.remove(sequence)
    return sequence
