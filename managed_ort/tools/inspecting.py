"""Reading a model's structure for its own sake, with no copy or hash of its weights."""

import contextlib
import io
import os
from collections.abc import Iterator
from typing import IO, cast

from managed_ort._untyped import UserData
from managed_ort.environment import fields
from managed_ort.errors import InvalidModelError
from managed_ort.loading.model_input import (
    HEAD_BYTES,
    bytes_of,
    is_ort_format,
    open_file,
    why_not_a_model,
)
from managed_ort.model_file.reader import ModelFile


class _BufferFile(io.RawIOBase):
    """A file over a buffer, which `BytesIO` would copy."""

    def __init__(self, buffer: memoryview) -> None:
        self._buffer, self._at = buffer, 0

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = offset + (len(self._buffer) if whence == io.SEEK_END else 0)
        return self._at

    def readinto(self, target: UserData) -> int:
        with self._buffer[self._at : self._at + len(target)] as piece:
            target[: len(piece)] = piece
            self._at += len(piece)
            return len(piece)


@contextlib.contextmanager
def structure_of(model: object) -> Iterator[ModelFile | bytes]:
    """The structure of a model in the ONNX format, or all the bytes of one in the ORT format."""
    path = (
        fields.checked("model", fields.path, model)
        if isinstance(model, str | os.PathLike)
        else None
    )
    subject = repr(str(path)) if path else "the model"
    with contextlib.ExitStack() as stack:
        file = _seekable(stack.enter_context(open_file(path)) if path else model, stack)
        if problem := why_not_a_model(head := file.read(HEAD_BYTES)):
            raise InvalidModelError(f"{subject} is {problem}")
        try:
            yield head + file.read() if is_ort_format(head) else ModelFile(file)
        except InvalidModelError as error:
            raise error._about(f"cannot read {subject}") from None


def _seekable(model: UserData, stack: contextlib.ExitStack) -> IO[bytes]:
    # A compressed stream can seek too, but only by starting again.
    if isinstance(model, io.BufferedReader | io.BufferedRandom | io.BytesIO) and not model.closed:
        if model.seekable() and not model.tell():
            stack.callback(model.seek, 0)  # so that a session can be opened from it next
            return cast("IO[bytes]", model)
    else:
        with contextlib.suppress(TypeError):  # it is no buffer, or has gaps
            whole = stack.enter_context(memoryview(model))
            return cast("IO[bytes]", _BufferFile(stack.enter_context(whole.cast("B"))))
    return io.BytesIO(bytes_of(model))
