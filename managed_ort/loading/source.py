"""A model as the user gave it, checked for the mistakes that the runtime words badly."""

import contextlib
import os
from collections.abc import Iterator
from io import BytesIO
from pathlib import Path
from typing import IO

from managed_ort._cached import cached_property
from managed_ort._untyped import UserData
from managed_ort.environment import fields
from managed_ort.errors import (
    InvalidArgumentError,
    InvalidModelError,
    InvalidTypeError,
    ModelNotFoundError,
    OnnxRuntimeError,
)
from managed_ort.loading.fingerprints import Fingerprints, glance
from managed_ort.model_file.facts import Facts, facts_of
from managed_ort.model_file.reader import ModelFile
from managed_ort.options.session import SessionOptions

ModelLike = fields.StrPath | bytes | bytearray | memoryview | IO[bytes]
MAX_BYTES = 2**31 - 1  # protobuf's limit, and that of the runtime's `int` for the length
_HEAD = 64
_IMPOSTORS = {
    b"version https://git-lfs": "a Git LFS pointer. Run `git lfs pull`, or download the real file",
    b"<!doctype": "a web page. Download the raw file instead",
    b"<html": "a web page. Download the raw file instead",
    b"pk\x03\x04": "a zip archive, such as a PyTorch checkpoint. Unpack it or export it to ONNX",
    b"\x1f\x8b": "a gzip archive. Unpack it first",
}


class Source:
    def __init__(self, path: Path | None, data: bytes | None, data_dir: Path | None) -> None:
        self.path = path  # where it can be opened again
        self.data = data  # what to load, or None to let the runtime read the path
        self.data_dir = data_dir  # the only folder that external data may come from
        self.ort_format = False
        self.size = len(data or b"")
        self.files: Fingerprints = {}  # the path's, from before anything of it was read

    def __str__(self) -> str:
        return repr(str(self.path)) if self.path else "the model"

    @contextlib.contextmanager
    def reading(self) -> Iterator[ModelFile]:
        """The model's structure, which must be in the ONNX format."""
        try:
            by_path = self.path if self.data is None else None
            with _opened(by_path) if by_path else BytesIO(self.data or b"") as file:
                yield ModelFile(file)
        except InvalidModelError as error:
            raise error._about(f"cannot load {self}") from None

    @property
    def facts(self) -> Facts:
        return self._survey[0]

    @property
    def external_data(self) -> list[str]:
        """The locations that the model names."""
        return self._survey[1]

    @cached_property
    def _survey(self) -> tuple[Facts, list[str]]:
        if self.ort_format:
            return Facts(), []
        with self.reading() as model:
            return facts_of(model), model.external_files()


def read_source(model: ModelLike, options: SessionOptions) -> Source:
    data_dir = _real(Path(options.external_data_dir)) if options.external_data_dir else None
    if isinstance(model, str | os.PathLike):
        source, head = _from_path(fields.checked("model", fields.path, model), data_dir, options)
    else:
        source = Source(None, head := _bytes_of(model), data_dir)
    source.ort_format = head[4:8] == b"ORTM"
    if problem := _problem(head[:_HEAD], source.size):
        raise InvalidModelError(f"{source} is {problem}")
    if source.ort_format and not options.allow_ort_format:
        raise InvalidModelError(f"{source} is in the ORT format, and allow_ort_format is off")
    return source


def _from_path(given: Path, data_dir: Path | None, options: SessionOptions) -> tuple[Source, bytes]:
    # A link to the folder may move to another release at any time. The file itself may be a link,
    # as in a hub's cache, whose external data lies beside the link.
    path = _real(given.parent) / given.name
    files = {}
    with contextlib.suppress(OSError):  # opening it will say why
        if path.is_file():  # a pipe can be read only once
            files[str(path)] = glance(path)
    # The runtime takes external data from beside a path, whatever it is told.
    by_path = bool(files) and options.allow_external_data and data_dir in (None, path.parent)
    with _opened(path) as file:
        size = os.fstat(file.fileno()).st_size
        head = file.read(_HEAD if by_path or size > MAX_BYTES else -1)
    source = (
        Source(path, None, path.parent)
        if by_path
        else Source(path if files else None, head, data_dir)
    )
    source.size, source.files = max(size, len(head)), files
    return source, head


def _real(folder: Path) -> Path:
    return Path(os.path.realpath(folder))  # unlike `resolve`, it never raises


def _opened(path: Path) -> IO[bytes]:
    try:
        return path.open("rb")
    except OSError as error:
        folder = os.path.isdir(path)  # noqa: PTH112 (this one never raises)
        denied = isinstance(error, PermissionError) and not folder
        cause = "it is a folder; name the .onnx file" if folder else error.strerror
        raise (OnnxRuntimeError if denied else ModelNotFoundError)(
            f"cannot open the model {str(path)!r}: {cause}"
        ) from None


def _bytes_of(model: UserData) -> bytes:
    if isinstance(model, bytes):
        return model
    with contextlib.suppress(TypeError), memoryview(model) as buffer:
        return buffer.tobytes()
    try:
        if hasattr(model, "read") and isinstance(model.read(0), bytes):
            return bytes(model.read())
    except ValueError as error:  # it is closed, or open for writing
        raise InvalidArgumentError(f"cannot read the model's file object: {error!r}") from None
    remedy = "; call its SerializeToString()" if hasattr(model, "SerializeToString") else ""
    raise InvalidTypeError(
        f"a model is a path, bytes or a file opened with 'rb', not a {type(model).__name__}{remedy}"
    )


def _problem(head: bytes, size: int) -> str | None:
    if not head:
        return "empty. Download it again, or rewind a file object that was already read"
    if size > MAX_BYTES:
        return "larger than ONNX's limit of 2 GiB. Save its weights as external data"
    start = head.lstrip().lower()
    return next((what for magic, what in _IMPOSTORS.items() if start.startswith(magic)), None)
