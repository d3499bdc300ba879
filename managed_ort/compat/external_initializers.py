"""Serves `SessionOptions.add_external_initializers`, with the help of the `onnx` package.

That method gives weights by the names of their initializers, while managed options take them by the
names of their files. So the model is edited to give each of those initializers a file of its own.
"""

from collections.abc import Mapping

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]

from managed_ort import InvalidModelError, ModelNotFoundError, OnnxRuntimeError
from managed_ort._untyped import Array
from managed_ort.compat.values import OrtValue


def as_external_data(
    model: str | bytes, values: Mapping[str, OrtValue]
) -> tuple[bytes, dict[str, Array | bytes]]:
    """The edited model, and the `external_data` for it. The weights are not copied."""
    proto = _parse(model)
    initializers = {tensor.name: tensor for tensor in proto.graph.initializer}
    files: dict[str, Array | bytes] = {}
    for name, value in values.items():
        tensor = initializers.get(name)
        if tensor is None or tensor.data_location != onnx.TensorProto.EXTERNAL:
            raise OnnxRuntimeError(f"the main graph has no external initializer {name!r}")
        if (value.element_type(), value.shape()) != (tensor.data_type, list(tensor.dims)):
            declared = onnx.helper.printable_tensor_proto(tensor)
            raise OnnxRuntimeError(f"{value.managed!r} cannot replace the initializer {declared}")
        location = f"external-initializer-{len(files)}"
        files[location] = _stored_form(value)
        del tensor.external_data[:]
        tensor.external_data.add(key="location", value=location)
    return proto.SerializeToString(), files


def _parse(model: str | bytes) -> onnx.ModelProto:
    try:
        if isinstance(model, bytes):
            return onnx.load_model_from_string(model)
        return onnx.load_model(model, "protobuf", load_external_data=False)
    except FileNotFoundError as error:
        raise ModelNotFoundError(str(error)) from None
    except DecodeError as error:
        raise InvalidModelError(str(error)) from None


def _stored_form(value: OrtValue) -> Array | bytes:
    """A tensor's bytes as a file would hold them."""
    array = value.numpy()
    if array.nbytes == value.tensor_size_in_bytes():
        return array.reshape(-1).view(np.uint8)
    # An array has a byte for each 4-bit or 2-bit element, and a file packs them.
    return onnx.numpy_helper.from_array(array).raw_data
