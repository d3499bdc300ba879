"""From a managed error to the exception that the official module raises in its place."""

import managed_ort
from managed_ort import OnnxRuntimeError
from managed_ort.compat.capi import onnxruntime_pybind11_state as official

_FAIL, _INVALID_ARGUMENT, _NO_SUCH_FILE, _INVALID_PROTOBUF = 1, 2, 3, 7
_BY_CODE: dict[int, tuple[type[Exception], str]] = {  # by OrtErrorCode
    _FAIL: (official.Fail, "FAIL"),
    _INVALID_ARGUMENT: (official.InvalidArgument, "INVALID_ARGUMENT"),
    _NO_SUCH_FILE: (official.NoSuchFile, "NO_SUCHFILE"),
    4: (official.NoModel, "NO_MODEL"),
    5: (official.EngineError, "ENGINE_ERROR"),
    6: (official.RuntimeException, "RUNTIME_EXCEPTION"),
    _INVALID_PROTOBUF: (official.InvalidProtobuf, "INVALID_PROTOBUF"),
    8: (official.ModelLoaded, "MODEL_LOADED"),
    9: (official.NotImplemented, "NOT_IMPLEMENTED"),
    10: (official.InvalidGraph, "INVALID_GRAPH"),
    11: (official.EPFail, "EP_FAIL"),
    12: (official.ModelLoadCanceled, "MODEL_LOAD_CANCELED"),
    13: (official.ModelRequiresCompilation, "MODEL_REQUIRES_COMPILATION"),
    14: (official.NotFound, "NOT_FOUND"),
    15: (official.DeviceReset, "DEVICE_RESET"),
}
# For what the core refuses by itself, the code that the runtime would have given.
_CODES = {
    managed_ort.InvalidArgumentError: _INVALID_ARGUMENT,
    managed_ort.ModelNotFoundError: _NO_SUCH_FILE,
    managed_ort.InvalidModelError: _INVALID_PROTOBUF,
}


def of(error: OnnxRuntimeError) -> Exception:
    implied = (code for kind, code in _CODES.items() if isinstance(error, kind))
    code = error.code or next(implied, _FAIL)
    kind, label = _BY_CODE.get(code, _BY_CODE[_FAIL])
    return kind(f"[ONNXRuntimeError] : {code} : {label} : {text_of(error)}")


def text_of(error: OnnxRuntimeError) -> str:
    """The runtime's own words where there are any, since programs search them."""
    if isinstance(error, managed_ort.RunCancelledError):
        return "Exiting due to terminate flag being set to true."
    return error.runtime_message or str(error)


class _AsRuntimeError:
    """Values and bindings raise a plain `RuntimeError` for everything."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, _type: object, error: object, _traceback: object) -> None:
        if isinstance(error, OnnxRuntimeError):
            raise RuntimeError(str(error)) from error


as_runtime_error = _AsRuntimeError()
