"""What a user may give as a model, and the mistakes that its first bytes show."""

import contextlib
import os
from pathlib import Path
from typing import IO, Protocol

from managed_ort._untyped import UserData
from managed_ort.environment import fields
from managed_ort.errors import (
    InvalidArgumentError,
    InvalidModelError,
    InvalidTypeError,
    ModelNotFoundError,
    OnnxRuntimeError,
)


class ModelProto(Protocol):
    """An `onnx.ModelProto`, which is accepted without importing that package."""

    def SerializeToString(self) -> bytes: ...


ModelLike = fields.StrPath | bytes | bytearray | memoryview | IO[bytes] | ModelProto
MAX_BYTES = 2**31 - 1  # protobuf's limit, and that of the runtime's `int` for the length
HEAD = 64
TOO_LARGE = "larger than ONNX's limit of 2 GiB. Save its weights as external data"
_IMPOSTORS = {
    b"version https://git-lfs": "a Git LFS pointer. Run `git lfs pull`, or download the real file",
    b"<!doctype": "a web page. Download the raw file instead",
    b"<html": "a web page. Download the raw file instead",
    b"pk\x03\x04": "a zip archive, such as a PyTorch checkpoint. Unpack it or export it to ONNX",
    b"\x1f\x8b": "a gzip archive. Unpack it first",
}


def open_file(path: Path) -> IO[bytes]:
    try:
        return path.open("rb")
    except OSError as error:
        folder = os.path.isdir(path)  # noqa: PTH112 (this one never raises)
        denied = isinstance(error, PermissionError) and not folder
        cause = "it is a folder; name the .onnx file" if folder else error.strerror
        raise (OnnxRuntimeError if denied else ModelNotFoundError)(
            f"cannot open the model {str(path)!r}: {cause}"
        ) from None


def bytes_of(model: UserData) -> bytes:
    if isinstance(model, bytes):
        return model
    if (
        hasattr(model, "SerializeToString")
        and hasattr(model, "opset_import")
        and hasattr(model, "graph")
    ):
        return _serialised(model)
    with contextlib.suppress(TypeError), memoryview(model) as buffer:
        return buffer.tobytes()
    try:
        if hasattr(model, "read") and isinstance(model.read(0), bytes):
            return bytes(model.read())
    except ValueError as error:  # it is closed, or open for writing
        raise InvalidArgumentError(f"cannot read the model's file object: {error!r}") from None
    raise InvalidTypeError(
        "a model is a path, bytes, a file opened with 'rb' or an onnx.ModelProto, "
        f"not a {type(model).__name__}"
    )


def _serialised(model: ModelProto) -> bytes:
    try:
        data = model.SerializeToString()
    except MemoryError:
        raise
    except Exception as error:  # each of protobuf's implementations has its own kind
        raise InvalidModelError(
            f"cannot serialise the ModelProto ({error}); it may be {TOO_LARGE}"
        ) from None
    if not data:
        raise InvalidModelError("the ModelProto is empty")
    return data


def is_ort_format(head: bytes) -> bool:
    return head[4:8] == b"ORTM"


def problem_in(head: bytes) -> str | None:
    """What a file that starts like this is, if it is plainly no model."""
    if not head:
        return "empty. Download it again, or rewind a file object that was already read"
    start = head[:HEAD].lstrip().lower()
    return next((what for magic, what in _IMPOSTORS.items() if start.startswith(magic)), None)
