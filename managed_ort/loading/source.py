"""Where a model came from, and what the runtime is given for it."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from io import BytesIO
from pathlib import Path
from typing import NamedTuple

from managed_ort._cached import cached_property
from managed_ort._untyped import Array
from managed_ort.environment import fields
from managed_ort.errors import (
    InvalidArgumentError,
    InvalidModelError,
)
from managed_ort.loading import in_memory
from managed_ort.loading.fingerprints import Fingerprints, glance
from managed_ort.loading.model_input import (
    HEAD,
    MAX_BYTES,
    TOO_LARGE,
    ModelLike,
    bytes_of,
    is_ort_format,
    open_file,
    problem_in,
)
from managed_ort.loading.rewriting import Rewrite, past_links
from managed_ort.model_file.facts import Facts, facts_of
from managed_ort.model_file.reader import ModelFile
from managed_ort.options.session import SessionOptions


class Content(NamedTuple):
    """What the runtime is given for one load."""

    data: bytes | Array | None  # None lets it read the source's path
    data_dir: Path | None
    ort_format: bool


class _Survey(NamedTuple):
    """What one reading of the structure finds."""

    facts: Facts
    external_files: list[str]
    rewrite: "Rewrite | None"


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
        return self._survey.facts

    @property
    def external_files(self) -> list[str]:
        """The locations that the model names."""
        return self._survey.external_files

    @property
    def rewrite(self) -> "Rewrite | None":
        return self._survey.rewrite

    @cached_property
    def _survey(self) -> _Survey:
        if self.ort_format:
            return _Survey(Facts(), [], None)
        with self.reading() as model:
            rewrite, lifts = None, self.lifts_zip_maps and _has_zip_map(model)
            if lifts or self.extra_outputs:
                rewrite = Rewrite.plan(model, self.extra_outputs, lifts)
            return _Survey(facts_of(model), model.external_files(), rewrite)

    def content(self) -> Content:
        if not ((self.lifts_zip_maps or self.extra_outputs) and self.rewrite):
            return Content(self.data, self.data_dir, self.ort_format)
        folder, locations = self.data_dir, dict[str, str]()
        if self.path and self.data is None:
            folder, locations = past_links(self.path, self.external_files)
        with self.reading() as model:
            data = self.rewrite.apply(model, locations)
        if len(data) > MAX_BYTES:
            raise InvalidModelError(f"{self}, with its extra outputs, is {TOO_LARGE}")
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
    if problem := TOO_LARGE if source.size > MAX_BYTES else problem_in(head):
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
    if source.ort_format:
        raise InvalidArgumentError("external_data needs a model in the ONNX format")
    try:
        source.data, source.buffers = in_memory.with_nested_weights(
            source.data or b"", options.external_data
        )
    except InvalidModelError as error:
        raise error._about(f"cannot load {source}") from None
    if len(source.data) > MAX_BYTES:
        raise InvalidModelError(f"{source}, with the weights of its subgraphs, is {TOO_LARGE}")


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
