"""Turns a managed error into the exception that the official module raises in its place."""

import managed_ort
from managed_ort import OnnxRuntimeError
from managed_ort.compat.capi import onnxruntime_pybind11_state as official

# Values of the C API's OrtErrorCode.
_FAIL = 1
_INVALID_ARGUMENT = 2
_NO_SUCH_FILE = 3
_INVALID_PROTOBUF = 7

# For each code, the official exception class and the label that its message starts with.
_BY_CODE: dict[int, tuple[type[Exception], str]] = {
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
# An error that managed_ort raises before it calls the runtime has no code. These are the codes
# that the runtime gives for the same mistakes.
_CODE_BY_CLASS = {
    managed_ort.InvalidArgumentError: _INVALID_ARGUMENT,
    managed_ort.ModelNotFoundError: _NO_SUCH_FILE,
    managed_ort.InvalidModelError: _INVALID_PROTOBUF,
}


def official_error(error: OnnxRuntimeError) -> Exception:
    """The exception that the official module raises when opening or running a model fails."""
    code = _code_of(error)
    exception_class, label = _BY_CODE.get(code, _BY_CODE[_FAIL])
    return exception_class(f"[ONNXRuntimeError] : {code} : {label} : {official_text(error)}")


def _code_of(error: OnnxRuntimeError) -> int:
    if error.code:
        return error.code
    for error_class, code in _CODE_BY_CLASS.items():
        if isinstance(error, error_class):
            return code
    return _FAIL


def official_text(error: OnnxRuntimeError) -> str:
    """The runtime's own message where there is one, because programs search it for phrases."""
    if isinstance(error, managed_ort.RunCancelledError):
        return "Exiting due to terminate flag being set to true."
    return error.runtime_message or str(error)


class _AsRuntimeError:
    """A context that turns a managed error into a plain `RuntimeError`.

    The official values, bindings and options raise that class for every failure. This is not a
    `contextlib` generator because a decoder enters it over a hundred times for each token.
    """

    def __enter__(self) -> None:
        pass

    def __exit__(self, _type: object, error: object, _traceback: object) -> None:
        if isinstance(error, OnnxRuntimeError):
            raise RuntimeError(str(error)) from error


as_runtime_error = _AsRuntimeError()
