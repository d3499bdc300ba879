"""ONNX Runtime with owned handles, typed metadata and results that are safe to keep."""

import importlib
from typing import TYPE_CHECKING

from managed_ort._native.handles import live_handles
from managed_ort.environment.devices import Device, DeviceType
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
from managed_ort.metadata.element_types import TensorElementType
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
from managed_ort.options.session import ExecutionMode, GraphOptimization, SessionOptions, Spinning
from managed_ort.session import InferenceSession

# The modules of names that a plain session does not need. They would slow every start.
_ON_FIRST_USE = {
    "Batcher": "serving.batcher",
    "BatcherStatistics": "serving.batch_queue",
    "LoraAdapter": "values.adapter",
    "MemoryUsage": "metadata.usage",
    "ModelInfo": "loading.info",
    "NodePlacement": "metadata.placement",
    "Placement": "metadata.placement",
    "SparseArray": "values.sparse_array",
    "Suitability": "loading.suitability",
    "check_compiled_model": "loading.suitability",
    "Stream": "serving.stream",
    "compile_model": "loading.compiling",
    "find_unsupported": "loading.unsupported",
}

if TYPE_CHECKING:
    from managed_ort._deferred import (
        DisposableNamedOnnxValue,
        IoBinding,
        ModelMetadata,
        NamedOnnxValue,
        NativeOrtValueCollectionOwner,
        NodeMetadata,
        OnnxValueType,
        OrtValue,
        OrtValueTensor,
        Pin,
        PreparedRun,
        RunResults,
    )
    from managed_ort.loading.compiling import compile_model
    from managed_ort.loading.info import ModelInfo
    from managed_ort.loading.suitability import Suitability, check_compiled_model
    from managed_ort.loading.unsupported import find_unsupported
    from managed_ort.metadata.placement import NodePlacement, Placement
    from managed_ort.metadata.usage import MemoryUsage
    from managed_ort.serving.batch_queue import BatcherStatistics
    from managed_ort.serving.batcher import Batcher
    from managed_ort.serving.stream import Stream
    from managed_ort.values.adapter import LoraAdapter
    from managed_ort.values.sparse_array import SparseArray
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'managed_ort' has no attribute {name!r}")
        module = importlib.import_module(f"managed_ort.{_ON_FIRST_USE.get(name, '_deferred')}")
        globals()[name] = found = getattr(module, name)
        return found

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
