"""Reading a model's structure in order to look at it, and not to load it.

Unlike `read_source`, this neither copies nor hashes the weights, wherever the model is held.
"""

import contextlib
import io
import os
from collections.abc import Iterator
from typing import IO, cast

from managed_ort._untyped import UserData
from managed_ort.environment import fields
from managed_ort.errors import InvalidModelError, about
from managed_ort.loading.model_input import (
    HEAD_BYTES,
    bytes_of,
    is_ort_format,
    open_file,
    why_not_a_model,
)
from managed_ort.model_file.reader import ModelFile


@contextlib.contextmanager
def structure_of(model: object) -> Iterator[ModelFile | bytes]:
    """Parse a model in the ONNX format. For one in the ORT format, give all its bytes instead."""
    with contextlib.ExitStack() as stack:
        subject = "the model"
        if isinstance(model, str | os.PathLike):
            path = fields.checked("model", fields.path, model)
            subject = repr(str(path))
            model = stack.enter_context(open_file(path))
        file = _as_seekable_file(model, stack)
        head = file.read(HEAD_BYTES)
        if problem := why_not_a_model(head):
            raise InvalidModelError(f"{subject} is {problem}")
        try:
            yield head + file.read() if is_ort_format(head) else ModelFile(file)
        except InvalidModelError as error:
            raise about(f"cannot read {subject}", error) from None


def _as_seekable_file(model: UserData, stack: contextlib.ExitStack) -> IO[bytes]:
    """A file over the model, with no copy where possible. `stack` undoes what this does."""
    # Only these classes seek cheaply. A compressed stream seeks by decompressing from its start.
    if isinstance(model, io.BufferedReader | io.BufferedRandom | io.BytesIO) and not model.closed:
        if model.seekable() and model.tell() == 0:
            stack.callback(model.seek, 0)  # so that a session can be opened from it next
            return cast("IO[bytes]", model)
    else:
        with contextlib.suppress(TypeError):  # it is no buffer, or is not contiguous
            view = stack.enter_context(memoryview(model))
            byte_view = stack.enter_context(view.cast("B"))
            return cast("IO[bytes]", _BufferFile(byte_view))
    return io.BytesIO(bytes_of(model))


class _BufferFile(io.RawIOBase):
    """A read-only file over a buffer. `BytesIO` would copy the buffer."""

    def __init__(self, buffer: memoryview) -> None:
        self._buffer = buffer
        self._position = 0

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (len(self._buffer) if whence == io.SEEK_END else 0)
        return self._position

    def readinto(self, target: UserData) -> int:
        with self._buffer[self._position : self._position + len(target)] as piece:
            target[: len(piece)] = piece
            self._position += len(piece)
            return len(piece)
