"""ONNX Runtime with owned handles, typed metadata and results that are safe to keep."""

import importlib
from typing import TYPE_CHECKING

from managed_ort._native.handles import live_handles
from managed_ort.environment import process as _process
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
from managed_ort.execution.io_binding import IoBinding
from managed_ort.execution.prepared import PreparedRun
from managed_ort.execution.stream import Stream
from managed_ort.loading.model_input import ModelProtoLike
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
from managed_ort.session import InferenceSession
from managed_ort.values.adapter import LoraAdapter
from managed_ort.values.collection import NativeOrtValueCollectionOwner
from managed_ort.values.kinds.sparse_array import SparseArray
from managed_ort.values.named import DisposableNamedOnnxValue, NamedOnnxValue
from managed_ort.values.ort_value import OrtValue
from managed_ort.values.pin import Pin
from managed_ort.values.results import RunResults
from managed_ort.values.tensor import OrtValueTensor

if TYPE_CHECKING:
    from managed_ort.batching.batcher import Batcher
    from managed_ort.batching.statistics import BatcherStatistics
    from managed_ort.tools.compiling import compile_model
    from managed_ort.tools.model_info import ModelInfo
    from managed_ort.tools.suitability import Suitability, check_compiled_model
    from managed_ort.tools.unsupported import find_unsupported
else:
    # The batcher and the tools are large and optional, so each is imported on first use.
    _OPTIONAL_PARTS = {
        "Batcher": "batching.batcher",
        "BatcherStatistics": "batching.statistics",
        "ModelInfo": "tools.model_info",
        "Suitability": "tools.suitability",
        "check_compiled_model": "tools.suitability",
        "compile_model": "tools.compiling",
        "find_unsupported": "tools.unsupported",
    }

    def __getattr__(name: str) -> object:
        if name not in _OPTIONAL_PARTS:
            raise AttributeError(f"module 'managed_ort' has no attribute {name!r}")
        # A fork waits for native work, so a child never inherits a half-imported module.
        with _process.native_work():
            module = importlib.import_module(f"managed_ort.{_OPTIONAL_PARTS[name]}")
        return getattr(module, name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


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
    "ModelProtoLike",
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
