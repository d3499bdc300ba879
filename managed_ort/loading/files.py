"""The files that opening a model reads, and keeping every writer away from them."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from managed_ort.errors import InvalidArgumentError
from managed_ort.loading.source import Source
from managed_ort.options.session import SessionOptions

_SAVED_WEIGHTS = "session.optimized_model_external_initializers_file_name"
_COMPILED_FILE, _COMPILED_WEIGHTS = (
    "ep.context_file_path",
    "ep.context_model_external_initializers_file_name",
)


def data_files(source: Source) -> list[Path]:
    """Where a model's external data is, if it may read any."""
    return [source.data_dir / name for name in source.external_files] if source.data_dir else []


def files_read(source: Source, options: SessionOptions) -> list[Path]:
    """The model's file, its external data and its custom-operator libraries."""
    libraries = map(Path, options.custom_op_libraries)
    return [*filter(None, [source.path]), *data_files(source), *libraries]


def check_writers(source: Source, options: SessionOptions) -> None:
    """Refuse options that would write where they cannot, or over a file that is being read."""
    for field in "optimized_model_path", "profile_prefix":
        if path := getattr(options, field):
            require_folder(field, path)
    for writer, file in _files_written(options):
        refuse_to_overwrite(writer, file, files_read(source, options))


def require_folder(field: str, file: Path) -> None:
    if not file.parent.is_dir():
        raise InvalidArgumentError(f"{field}: there is no folder {str(file.parent)!r}")


def refuse_to_overwrite(writer: str, file: Path, read: Iterable[Path]) -> None:
    for other in read:
        with contextlib.suppress(OSError):  # one of them does not exist
            if file.samefile(other):
                raise InvalidArgumentError(
                    f"{writer} would overwrite {str(other)!r}, which the model is read from"
                )


def _files_written(options: SessionOptions) -> Iterator[tuple[str, Path]]:
    config = options.config
    for writer, model, weights in (
        ("optimized_model_path", options.optimized_model_path, _SAVED_WEIGHTS),
        (_COMPILED_FILE, config.get(_COMPILED_FILE), _COMPILED_WEIGHTS),
    ):
        if model:
            yield writer, Path(str(model))
            if weights in config:
                yield weights, Path(str(model)).parent / str(config[weights])
    if options.profile_prefix:  # the runtime adds the time, and `.json`
        folder, start = os.path.split(options.profile_prefix)
        for file in Path(folder).iterdir():
            if file.name.startswith(f"{start}_") and file.suffix == ".json":
                yield "profile_prefix", file
