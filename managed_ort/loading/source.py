"""A model as the user gave it, checked for the mistakes that the runtime words badly."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from io import BytesIO
from pathlib import Path
from typing import IO, TYPE_CHECKING, NamedTuple, Protocol

from managed_ort._cached import cached_property
from managed_ort._untyped import Array, UserData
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

if TYPE_CHECKING:
    from managed_ort.loading.rewriting import Rewrite


class ModelProto(Protocol):
    """An `onnx.ModelProto`, which is accepted without importing that package."""

    def SerializeToString(self) -> bytes: ...


ModelLike = fields.StrPath | bytes | bytearray | memoryview | IO[bytes] | ModelProto
MAX_BYTES = 2**31 - 1  # protobuf's limit, and that of the runtime's `int` for the length
HEAD = 64
_TOO_LARGE = "larger than ONNX's limit of 2 GiB. Save its weights as external data"
_IMPOSTORS = {
    b"version https://git-lfs": "a Git LFS pointer. Run `git lfs pull`, or download the real file",
    b"<!doctype": "a web page. Download the raw file instead",
    b"<html": "a web page. Download the raw file instead",
    b"pk\x03\x04": "a zip archive, such as a PyTorch checkpoint. Unpack it or export it to ONNX",
    b"\x1f\x8b": "a gzip archive. Unpack it first",
}


class Content(NamedTuple):
    """What the runtime is given for one load."""

    data: bytes | Array | None  # None lets it read the source's path
    data_dir: Path | None
    ort_format: bool


class Source:
    """Where a model came from. What is loaded may differ from that: see `content`."""

    def __init__(self, path: Path | None, data: bytes | None, data_dir: Path | None) -> None:
        self.path = path  # where it can be opened again
        self.data = data  # the model's own bytes, or None if they stay in the file
        self.data_dir = data_dir  # the only folder that external data may come from
        self.ort_format = False
        self.size = len(data or b"")
        self.files: Fingerprints = {}  # the path's, from before anything of it was read
        self.buffers: dict[str, Array] = {}  # its external data, if the caller holds that
        self.extra_outputs: Sequence[str] = ()
        self.lifts_zip_maps = False

    def __str__(self) -> str:
        return repr(str(self.path)) if self.path else "the model"

    @contextlib.contextmanager
    def reading(self) -> Iterator[ModelFile]:
        """The model's structure, which must be in the ONNX format."""
        try:
            by_path = self.path if self.data is None else None
            with open_file(by_path) if by_path else BytesIO(self.data or b"") as file:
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

    @property
    def rewrite(self) -> "Rewrite | None":
        return self._survey[2]

    @cached_property
    def _survey(self) -> "tuple[Facts, list[str], Rewrite | None]":
        if self.ort_format:
            return Facts(), [], None
        with self.reading() as model:
            rewrite, lifts = None, self.lifts_zip_maps and _has_zip_map(model)
            if lifts or self.extra_outputs:
                from managed_ort.loading.rewriting import Rewrite  # most models need none

                rewrite = Rewrite.plan(model, self.extra_outputs, lifts)
            return facts_of(model), model.external_files(), rewrite

    def content(self) -> Content:
        if not ((self.lifts_zip_maps or self.extra_outputs) and self.rewrite):
            return Content(self.data, self.data_dir, self.ort_format)
        from managed_ort.loading.rewriting import past_links

        folder, locations = self.data_dir, dict[str, str]()
        if self.path and self.data is None:
            folder, locations = past_links(self.path, self.external_data)
        with self.reading() as model:
            data = self.rewrite.apply(model, locations)
        if len(data) > MAX_BYTES:
            raise InvalidModelError(f"{self}, with its extra outputs, is {_TOO_LARGE}")
        return Content(data, folder, ort_format=False)


def _has_zip_map(model: ModelFile) -> bool:
    return any(node.operator.endswith(b".ZipMap") for node in model.graph.nodes(b"ZipMap"))


def read_source(model: ModelLike, options: SessionOptions, *, for_a_file: bool = False) -> Source:
    """A model that is loaded to be written to a user's file keeps its ZipMaps."""
    data_dir = _real(Path(options.external_data_dir)) if options.external_data_dir else None
    if isinstance(model, str | os.PathLike):
        source, head = _from_path(fields.checked("model", fields.path, model), data_dir, options)
    else:
        source = Source(None, head := bytes_of(model), data_dir)
    source.ort_format = is_ort_format(head)
    if problem := _TOO_LARGE if source.size > MAX_BYTES else problem_in(head):
        raise InvalidModelError(f"{source} is {problem}")
    if source.ort_format and not options.allow_ort_format:
        raise InvalidModelError(f"{source} is in the ORT format, and allow_ort_format is off")
    if source.ort_format and options.extra_outputs:
        raise InvalidArgumentError("extra_outputs need a model in the ONNX format")
    if options.external_data:
        _take_buffers(source, options)
    saves = for_a_file or options.optimized_model_path or "ep.context_enable" in options.config
    source.extra_outputs, source.lifts_zip_maps = options.extra_outputs, not saves
    return source


def _take_buffers(source: Source, options: SessionOptions) -> None:
    from managed_ort.loading import in_memory  # which most programs never need

    if source.ort_format:
        raise InvalidArgumentError("external_data needs a model in the ONNX format")
    try:
        source.data, source.buffers = in_memory.with_nested_weights(
            source.data or b"", options.external_data
        )
    except InvalidModelError as error:
        raise error._about(f"cannot load {source}") from None
    if len(source.data) > MAX_BYTES:
        raise InvalidModelError(f"{source}, with the weights of its subgraphs, is {_TOO_LARGE}")


def _from_path(given: Path, data_dir: Path | None, options: SessionOptions) -> tuple[Source, bytes]:
    # A link to the folder may move to another release at any time. The file itself may be a link,
    # as in a hub's cache, whose external data lies beside the link.
    path = _real(given.parent) / given.name
    files = {}
    with contextlib.suppress(OSError):  # opening it will say why
        if path.is_file():  # a pipe can be read only once
            files[str(path)] = glance(path)
    # The runtime takes external data from beside a path, whatever it is told.
    beside = options.allow_external_data and not options.external_data
    by_path = bool(files) and beside and data_dir in (None, path.parent)
    with open_file(path) as file:
        size = os.fstat(file.fileno()).st_size
        head = file.read(HEAD if by_path or size > MAX_BYTES else -1)
    source = (
        Source(path, None, path.parent)
        if by_path
        else Source(path if files else None, head, data_dir)
    )
    source.size, source.files = max(size, len(head)), files
    return source, head


def _real(folder: Path) -> Path:
    return Path(os.path.realpath(folder))  # unlike `resolve`, it never raises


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
            f"cannot serialise the ModelProto ({error}); it may be {_TOO_LARGE}"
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
