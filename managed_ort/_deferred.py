"""The larger part of the package, which is imported on first use, or while the runtime starts.

The two take about as long, and the runtime does not need the GIL for it.
"""

from managed_ort.execution import load_control as load_control
from managed_ort.execution.io_binding import IoBinding
from managed_ort.execution.prepared import PreparedRun
from managed_ort.metadata.model import ModelMetadata
from managed_ort.metadata.node import NodeMetadata, OnnxValueType
from managed_ort.values.collection import NativeOrtValueCollectionOwner
from managed_ort.values.named import DisposableNamedOnnxValue, NamedOnnxValue
from managed_ort.values.ort_value import OrtValue
from managed_ort.values.results import RunResults
from managed_ort.values.tensor import OrtValueTensor, Pin

__all__ = [
    "DisposableNamedOnnxValue",
    "IoBinding",
    "ModelMetadata",
    "NamedOnnxValue",
    "NativeOrtValueCollectionOwner",
    "NodeMetadata",
    "OnnxValueType",
    "OrtValue",
    "OrtValueTensor",
    "Pin",
    "PreparedRun",
    "RunResults",
]
