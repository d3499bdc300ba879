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


class ModelProtoLike(Protocol):
    """Stands for `onnx.ModelProto` in type hints, so that `onnx` need not be installed."""

    def SerializeToString(self) -> bytes:
        """The model's bytes."""


ModelLike = fields.StrPath | bytes | bytearray | memoryview | IO[bytes] | ModelProtoLike

MAX_BYTES = 2**31 - 1  # protobuf's limit, and that of the runtime's `int` for the length
HEAD_BYTES = 64  # enough to tell what kind of file it is
TOO_LARGE = "larger than ONNX's limit of 2 GiB. Save its weights as external data"
# What people mistake for a model, by its first bytes in lower case.
_OTHER_KINDS_OF_FILE = {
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
        failure = f"cannot open the model {str(path)!r}"
        if os.path.isdir(path):  # noqa: PTH112 (`Path.is_dir` may raise)
            raise ModelNotFoundError(f"{failure}: it is a folder; name the .onnx file") from None
        if isinstance(error, PermissionError):
            raise OnnxRuntimeError(f"{failure}: {error.strerror}") from None
        raise ModelNotFoundError(f"{failure}: {error.strerror}") from None


def bytes_of(model: UserData) -> bytes:
    """The bytes of a model that was given in any form but a path."""
    if isinstance(model, bytes):
        return model
    if all(hasattr(model, name) for name in ("SerializeToString", "opset_import", "graph")):
        return _serialised(model)
    try:
        with contextlib.suppress(TypeError), memoryview(model) as buffer:
            return buffer.tobytes()
        if hasattr(model, "read") and isinstance(model.read(0), bytes):
            return bytes(model.read())
    except ValueError as error:  # it is closed, or open for writing
        raise InvalidArgumentError(f"cannot read the model's file object: {error!r}") from None
    raise InvalidTypeError(
        "a model is a path, bytes, a file opened with 'rb' or an onnx.ModelProto, "
        f"not a {type(model).__name__}"
    )


def _serialised(model: ModelProtoLike) -> bytes:
    try:
        data = model.SerializeToString()
    except MemoryError:
        raise
    except Exception as error:  # each implementation of protobuf raises another class
        raise InvalidModelError(
            f"cannot serialise the ModelProto ({error}); it may be {TOO_LARGE}"
        ) from None
    if not data:
        raise InvalidModelError("the ModelProto is empty")
    return data


def is_ort_format(head: bytes) -> bool:
    return head[4:8] == b"ORTM"


def why_not_a_model(head: bytes) -> str | None:
    """Say what a file is and what to do about it, if its first bytes show that it is no model."""
    if not head:
        return "empty. Download it again, or rewind a file object that was already read"
    start = head[:HEAD_BYTES].lstrip().lower()
    for magic, explanation in _OTHER_KINDS_OF_FILE.items():
        if start.startswith(magic):
            return explanation
    return None
