"""A model as the user gave it: a file or bytes, and where its external data may come from."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from io import BytesIO
from pathlib import Path
from typing import NamedTuple

from managed_ort._cached import cached_property
from managed_ort._untyped import Array
from managed_ort.environment import fields
from managed_ort.errors import InvalidArgumentError, InvalidModelError, about
from managed_ort.graph.facts import Facts, facts_of
from managed_ort.loading import config_keys, external_data, input_edits
from managed_ort.loading.fingerprints import Fingerprints, quick_fingerprint
from managed_ort.loading.model_input import (
    HEAD_BYTES,
    MAX_BYTES,
    TOO_LARGE,
    ModelLike,
    bytes_of,
    is_ort_format,
    open_file,
    why_not_a_model,
)
from managed_ort.loading.output_edits import OutputEdits, plan_output_edits
from managed_ort.model_file.outline import outline_of
from managed_ort.model_file.reader import ModelFile
from managed_ort.options.session import SessionOptions

_LARGE_MODEL_BYTES = 1 << 20


class Analysis(NamedTuple):
    """Everything that we learn from a model's graph, which is parsed once for all of it."""

    facts: Facts
    external_files: list[str]  # the locations of external data, as the model spells them
    output_edits: OutputEdits | None
    outline: bytes | None  # the graph without its weights; None for a `.ort` file


class Source:
    """A model that is about to be opened. `read_source` makes one from what the user gave.

    Attributes:
        path: The model's file, or None if it came as bytes or through a pipe.
        data: The model's bytes, or None if they were left in the file.
        data_dir: The only folder that external data may come from, if there is any.
        size: The number of bytes in the model, without its external data.
        ort_format: Whether it is in the runtime's own `.ort` format, which we cannot parse.
        fingerprints: That of the model's file, taken before anything was read from it.
        buffers: The contents of each external file, if the user gave them in memory.
        fixed_inputs: The value of each input that has become a constant of `data`.
        extra_outputs: The tensors that are to become outputs.
        lift_zip_maps: Whether a final ZipMap may be taken out. See `output_edits.py`.
    """

    def __init__(
        self, *, path: Path | None = None, data: bytes | None = None, data_dir: Path | None = None
    ) -> None:
        self.path = path
        self.data = data
        self.data_dir = data_dir
        self.size = len(data or b"")
        self.ort_format = False
        self.fingerprints: Fingerprints = {}
        self.buffers: dict[str, Array] = {}
        self.fixed_inputs: dict[str, Array] = {}
        self.extra_outputs: Sequence[str] = ()
        self.lift_zip_maps = False

    def __str__(self) -> str:
        return repr(str(self.path)) if self.path else "the model"

    @property
    def is_large(self) -> bool:
        """Whether a freed copy of the model is worth giving back to the system."""
        return self.size > _LARGE_MODEL_BYTES

    @contextlib.contextmanager
    def parsed(self) -> Iterator[ModelFile]:
        """Parse a model in the ONNX format. Its weights are skipped, and stay where they are."""
        try:
            in_file = self.path if self.data is None else None
            with open_file(in_file) if in_file else BytesIO(self.data or b"") as file:
                yield ModelFile(file)
        except InvalidModelError as error:
            raise about(f"cannot load {self}", error) from None

    def external_data_for_a_copy(
        self, locations: Sequence[str]
    ) -> tuple[Path | None, dict[str, str]]:
        """The folder of an edited copy's external data, and the locations that change for it."""
        if self.path and self.data is None:
            return external_data.follow_hub_links(self.path, locations)
        return self.data_dir, {}

    @cached_property
    def analysis(self) -> Analysis:
        """What the graph shows. It is read on first use, since a warm cache does not need it."""
        if self.ort_format:
            return Analysis(Facts(), [], None, None)
        with self.parsed() as model:
            output_edits = plan_output_edits(model, self.extra_outputs, self.lift_zip_maps)
            return Analysis(
                facts_of(model), model.external_files(), output_edits, outline_of(model)
            )


def read_source(model: ModelLike, options: SessionOptions, *, to_be_saved: bool = False) -> Source:
    """Find out what the user gave, and refuse it early if it cannot be a usable model.

    `to_be_saved` says that the loaded graph will be written to a file of the user's. Such a graph
    keeps its ZipMaps, since other programs may open that file.
    """
    data_dir = _resolved(Path(options.external_data_dir)) if options.external_data_dir else None
    if isinstance(model, str | os.PathLike):
        path = fields.checked("model", fields.path, model)
        source, head = _read_file(path, data_dir, options)
    else:
        head = bytes_of(model)
        source = Source(data=head, data_dir=data_dir)

    if source.size > MAX_BYTES:
        raise InvalidModelError(f"{source} is {TOO_LARGE}")
    if problem := why_not_a_model(head):
        raise InvalidModelError(f"{source} is {problem}")
    source.ort_format = is_ort_format(head)
    if source.ort_format:
        _check_options_for_ort_format(source, options)
    if options.external_data:
        _attach_external_data(source, options)
    if options.fixed_inputs or options.input_shapes:
        _write_promises_into(source, options)

    runtime_saves_it = (
        options.optimized_model_path or config_keys.SAVE_COMPILED_MODEL in options.config
    )
    source.lift_zip_maps = not (to_be_saved or runtime_saves_it)
    source.extra_outputs = options.extra_outputs
    return source


def _read_file(given: Path, data_dir: Path | None, options: SessionOptions) -> tuple[Source, bytes]:
    """Return the source for a path, and at least the first bytes of its file."""
    # A deployment may point a link to the folder at another release at any time, so that link is
    # resolved once, here. A link to the file stays, because external data lies beside the link.
    path = _resolved(given.parent) / given.name
    fingerprints = {}
    with contextlib.suppress(OSError):  # `open_file` reports the cause below
        if path.is_file():
            fingerprints[str(path)] = quick_fingerprint(path)
    can_be_read_again = bool(fingerprints)  # which a pipe cannot

    # Given a path, the runtime always takes external data from the model's folder. If the options
    # want it from elsewhere or from nowhere, we read the file and pass its bytes instead.
    data_is_beside_it = (
        options.allow_external_data
        and not options.external_data
        and data_dir in (None, path.parent)
    )
    stays_in_file = can_be_read_again and data_is_beside_it
    with open_file(path) as file:
        size = os.fstat(file.fileno()).st_size
        content = file.read(HEAD_BYTES if stays_in_file or size > MAX_BYTES else -1)

    if stays_in_file:
        source = Source(path=path, data_dir=path.parent)
    else:
        source = Source(path=path if can_be_read_again else None, data=content, data_dir=data_dir)
    source.size = max(size, len(content))
    source.fingerprints = fingerprints
    return source, content


def _check_options_for_ort_format(source: Source, options: SessionOptions) -> None:
    if not options.allow_ort_format:
        raise InvalidModelError(f"{source} is in the ORT format, and allow_ort_format is off")
    if options.extra_outputs:
        raise InvalidArgumentError("extra_outputs need a model in the ONNX format")
    if options.fixed_inputs or options.input_shapes:
        raise InvalidArgumentError("fixed_inputs and input_shapes need a model in the ONNX format")
    if options.external_data:
        raise InvalidArgumentError("external_data needs a model in the ONNX format")


def _attach_external_data(source: Source, options: SessionOptions) -> None:
    try:
        source.data, source.buffers = external_data.match_to_model(
            source.data or b"", options.external_data
        )
    except InvalidModelError as error:
        raise about(f"cannot load {source}", error) from None
    if len(source.data) > MAX_BYTES:
        raise InvalidModelError(f"{source}, with the weights of its subgraphs, is {TOO_LARGE}")


def _write_promises_into(source: Source, options: SessionOptions) -> None:
    with source.parsed() as model:
        source.data_dir, new_locations = source.external_data_for_a_copy(model.external_files())
        source.data, source.fixed_inputs = input_edits.with_promises(model, options, new_locations)


def _resolved(folder: Path) -> Path:
    return Path(os.path.realpath(folder))  # `Path.resolve` would raise on a loop of links
