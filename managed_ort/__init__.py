"""ONNX Runtime with owned handles, typed metadata and results that are safe to keep."""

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
    ModelNotFoundError,
    ObjectDisposedError,
    OnnxRuntimeError,
    ProviderUnavailableError,
    RunCancelledError,
    RunTimeoutError,
)
from managed_ort.execution.io_binding import IoBinding
from managed_ort.execution.prepared import PreparedRun
from managed_ort.loading.compiling import compile_model
from managed_ort.metadata.element_types import TensorElementType
from managed_ort.metadata.model import ModelMetadata
from managed_ort.metadata.node import NodeMetadata, OnnxValueType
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
from managed_ort.values.collection import NativeOrtValueCollectionOwner
from managed_ort.values.named import DisposableNamedOnnxValue, NamedOnnxValue
from managed_ort.values.ort_value import OrtValue
from managed_ort.values.results import RunResults
from managed_ort.values.tensor import OrtValueTensor, Pin

__all__ = [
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
    "ModelMetadata",
    "ModelNotFoundError",
    "NamedOnnxValue",
    "NamedProvider",
    "NativeOrtValueCollectionOwner",
    "NnapiProvider",
    "NodeMetadata",
    "ObjectDisposedError",
    "OnnxRuntimeError",
    "OnnxValueType",
    "OpenVINOProvider",
    "OrtEnv",
    "OrtValue",
    "OrtValueTensor",
    "Pin",
    "PreparedRun",
    "Provider",
    "ProviderUnavailableError",
    "RunCancelledError",
    "RunOptions",
    "RunResults",
    "RunTimeoutError",
    "SessionOptions",
    "Spinning",
    "TensorElementType",
    "TensorRTProvider",
    "ThreadPoolOptions",
    "WebGpuProvider",
    "XnnpackProvider",
    "compile_model",
    "live_handles",
    "select_devices",
]
