"""One-node models, which make the values that the C API has no function for."""

import functools

import numpy as np

from managed_ort._native import api, tensors
from managed_ort._native.handles import Handle
from managed_ort._native.pointers import run_once
from managed_ort._protobuf import LENGTH, VARINT, field, tag
from managed_ort.environment import process
from managed_ort.environment.native_env import native_env
from managed_ort.metadata.element_types import TensorElementType

_ML_DOMAIN = b"ai.onnx.ml"

# The numbers that onnx.proto gives the fields used here, for each kind of message.
_FIELD_NUMBERS = {
    "model": {"ir_version": 1, "graph": 7, "opset_import": 8},
    "opset": {"domain": 1, "version": 2},
    "graph": {"node": 1, "name": 2, "input": 11, "output": 12},
    "node": {"input": 1, "output": 2, "op_type": 4, "attribute": 5, "domain": 7},
    "attribute": {"name": 1, "i": 3, "ints": 8, "strings": 9, "type": 20},
    "value": {"name": 1, "type": 2},
    "type": {"tensor_type": 1},
    "tensor_type": {"elem_type": 1, "shape": 2},
    "shape": {"dim": 1},
    "dimension": {"dim_value": 1},
}

# The values of an attribute's `type`.
_INT = 2
_INTS = 7
_STRINGS = 8


def relu() -> bytes:
    """A model that every working provider can load."""
    shape = _message("shape", dim=_message("dimension", dim_value=1))
    node = _message("node", op_type=b"Relu", input=b"x", output=b"y")
    return _model(node, input=_float_input(shape=shape))


@functools.cache
def empty_sequence(element_type: TensorElementType) -> Handle:
    """An empty sequence of tensors. CreateValue refuses to make one, but SequenceEmpty does."""
    dtype = _message("attribute", name=b"dtype", type=_INT, i=element_type)
    node = _message("node", op_type=b"SequenceEmpty", attribute=dtype, output=b"y")
    return _output_of(_model(node), {})


@functools.cache
def no_maps(key_type: TensorElementType) -> Handle:
    """An empty sequence of maps, which ZipMap makes from a matrix with no rows."""
    if key_type is TensorElementType.STRING:
        labels = _message("attribute", name=b"classlabels_strings", type=_STRINGS, strings=b"")
    else:
        labels = _message("attribute", name=b"classlabels_int64s", type=_INTS, ints=0)
    node = _message(
        "node", op_type=b"ZipMap", domain=_ML_DOMAIN, attribute=labels, input=b"x", output=b"y"
    )
    model = _model(node, input=_float_input())
    model += _message("model", opset_import=_message("opset", domain=_ML_DOMAIN, version=1))
    no_rows = tensors.wrap(np.empty((0, 1), np.float32), TensorElementType.FLOAT)
    return _output_of(model, {"x": no_rows})


def _message(kind: str, /, **fields: int | bytes) -> bytes:
    """Encode a message from its fields, which have the names that onnx.proto gives them."""
    encoded = b""
    for name, value in fields.items():
        wire_type = VARINT if isinstance(value, int) else LENGTH
        encoded += field(tag(_FIELD_NUMBERS[kind][name], wire_type), value)
    return encoded


def _model(node: bytes, **graph_fields: bytes) -> bytes:
    """A model whose one node writes the output `y`."""
    output = _message("value", name=b"y")
    graph = _message("graph", name=b"tiny", node=node, output=output, **graph_fields)
    return _message("model", ir_version=8, graph=graph, opset_import=_message("opset", version=16))


def _float_input(**tensor_fields: bytes) -> bytes:
    """The declaration of `x`, a tensor of floats."""
    tensor_type = _message("tensor_type", elem_type=TensorElementType.FLOAT, **tensor_fields)
    return _message("value", name=b"x", type=_message("type", tensor_type=tensor_type))


def _output_of(model: bytes, inputs: dict[str, Handle]) -> Handle:
    """Run a model for its output `y`, which is kept for the life of the process."""
    env = native_env()
    options = api.CreateSessionOptions()
    api.SetIntraOpNumThreads(options, 1)
    with process.native_work():
        session = api.CreateSessionFromArray(env.address, model, len(model), options)
        output = run_once(session, inputs, "y")
    api.VALUE.live.remove(output)  # or `live_handles()` would report it as a leak
    return output
