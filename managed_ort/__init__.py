"""ONNX Runtime with owned handles, typed metadata and results that are safe to keep."""

import importlib
from typing import TYPE_CHECKING

from managed_ort._native.handles import live_handles
from managed_ort.environment import process as _process
from managed_ort.environment.env import OrtEnv
from managed_ort.environment.logs import LogLevel
from managed_ort.environment.threads import ThreadPoolOptions
from managed_ort.errors import (
    ForkError,
    InvalidArgumentError,
    InvalidModelError,
    InvalidTypeError,
    LibraryError,
    MemoryLimitError,
    ModelNotFoundError,
    ObjectDisposedError,
    OnnxRuntimeError,
    ProviderUnavailableError,
    QueueFullError,
    RunCancelledError,
    RunTimeoutError,
)
from managed_ort.session import InferenceSession

# Until the runtime has begun to start, every import delays the first session; see _deferred.py.
_ON_FIRST_USE = {
    "environment.devices": ("Device", "DeviceType"),
    "execution.io_binding": ("IoBinding",),
    "execution.prepared": ("PreparedRun",),
    "loading.compiling": ("compile_model",),
    "loading.info": ("ModelInfo",),
    "loading.suitability": ("Suitability", "check_compiled_model"),
    "loading.unsupported": ("find_unsupported",),
    "metadata.element_types": ("TensorElementType",),
    "metadata.model": ("ModelMetadata",),
    "metadata.node": ("NodeMetadata", "OnnxValueType"),
    "metadata.placement": ("NodePlacement", "Placement"),
    "metadata.usage": ("MemoryUsage",),
    "options.providers": (
        "CoreMLProvider",
        "CpuProvider",
        "CudaProvider",
        "DirectMLProvider",
        "NamedProvider",
        "NnapiProvider",
        "OpenVINOProvider",
        "Provider",
        "TensorRTProvider",
        "WebGpuProvider",
        "XnnpackProvider",
    ),
    "options.run": ("CancellationToken", "RunOptions"),
    "options.selection": ("DevicePolicy", "select_devices"),
    "options.session": ("ExecutionMode", "GraphOptimization", "SessionOptions", "Spinning"),
    "serving.batch_queue": ("BatcherStatistics",),
    "serving.batcher": ("Batcher",),
    "serving.stream": ("Stream",),
    "values.adapter": ("LoraAdapter",),
    "values.collection": ("NativeOrtValueCollectionOwner",),
    "values.named": ("DisposableNamedOnnxValue", "NamedOnnxValue"),
    "values.ort_value": ("OrtValue",),
    "values.results": ("RunResults",),
    "values.sparse_array": ("SparseArray",),
    "values.tensor": ("OrtValueTensor", "Pin"),
}

if TYPE_CHECKING:
    from managed_ort.environment.devices import Device, DeviceType
    from managed_ort.execution.io_binding import IoBinding
    from managed_ort.execution.prepared import PreparedRun
    from managed_ort.loading.compiling import compile_model
    from managed_ort.loading.info import ModelInfo
    from managed_ort.loading.suitability import Suitability, check_compiled_model
    from managed_ort.loading.unsupported import find_unsupported
    from managed_ort.metadata.element_types import TensorElementType
    from managed_ort.metadata.model import ModelMetadata
    from managed_ort.metadata.node import NodeMetadata, OnnxValueType
    from managed_ort.metadata.placement import NodePlacement, Placement
    from managed_ort.metadata.usage import MemoryUsage
    from managed_ort.options.providers import (
        CoreMLProvider,
        CpuProvider,
        CudaProvider,
        DirectMLProvider,
        NamedProvider,
        NnapiProvider,
        OpenVINOProvider,
        Provider,
        TensorRTProvider,
        WebGpuProvider,
        XnnpackProvider,
    )
    from managed_ort.options.run import CancellationToken, RunOptions
    from managed_ort.options.selection import DevicePolicy, select_devices
    from managed_ort.options.session import (
        ExecutionMode,
        GraphOptimization,
        SessionOptions,
        Spinning,
    )
    from managed_ort.serving.batch_queue import BatcherStatistics
    from managed_ort.serving.batcher import Batcher
    from managed_ort.serving.stream import Stream
    from managed_ort.values.adapter import LoraAdapter
    from managed_ort.values.collection import NativeOrtValueCollectionOwner
    from managed_ort.values.named import DisposableNamedOnnxValue, NamedOnnxValue
    from managed_ort.values.ort_value import OrtValue
    from managed_ort.values.results import RunResults
    from managed_ort.values.sparse_array import SparseArray
    from managed_ort.values.tensor import OrtValueTensor, Pin
else:

    def __getattr__(name: str) -> object:
        for module, names in _ON_FIRST_USE.items():
            if name in names:
                with _process.native_work():  # or a forked child would inherit the module's lock
                    found = getattr(importlib.import_module(f"managed_ort.{module}"), name)
                return globals().setdefault(name, found)
        raise AttributeError(f"module 'managed_ort' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


def _import_the_rest() -> object:
    import managed_ort._deferred as deferred

    return deferred


OrtEnv._while_starting = _import_the_rest

__all__ = [
    "Batcher",
    "BatcherStatistics",
    "CancellationToken",
    "CoreMLProvider",
    "CpuProvider",
    "CudaProvider",
    "Device",
    "DevicePolicy",
    "DeviceType",
    "DirectMLProvider",
    "DisposableNamedOnnxValue",
    "ExecutionMode",
    "ForkError",
    "GraphOptimization",
    "InferenceSession",
    "InvalidArgumentError",
    "InvalidModelError",
    "InvalidTypeError",
    "IoBinding",
    "LibraryError",
    "LogLevel",
    "LoraAdapter",
    "MemoryLimitError",
    "MemoryUsage",
    "ModelInfo",
    "ModelMetadata",
    "ModelNotFoundError",
    "NamedOnnxValue",
    "NamedProvider",
    "NativeOrtValueCollectionOwner",
    "NnapiProvider",
    "NodeMetadata",
    "NodePlacement",
    "ObjectDisposedError",
    "OnnxRuntimeError",
    "OnnxValueType",
    "OpenVINOProvider",
    "OrtEnv",
    "OrtValue",
    "OrtValueTensor",
    "Pin",
    "Placement",
    "PreparedRun",
    "Provider",
    "ProviderUnavailableError",
    "QueueFullError",
    "RunCancelledError",
    "RunOptions",
    "RunResults",
    "RunTimeoutError",
    "SessionOptions",
    "SparseArray",
    "Spinning",
    "Stream",
    "Suitability",
    "TensorElementType",
    "TensorRTProvider",
    "ThreadPoolOptions",
    "WebGpuProvider",
    "XnnpackProvider",
    "check_compiled_model",
    "compile_model",
    "find_unsupported",
    "live_handles",
    "select_devices",
]
