"""Checking the options against a model, before the runtime sees either."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from managed_ort.errors import InvalidArgumentError, InvalidModelError, listing
from managed_ort.loading import config_keys, shared_weights
from managed_ort.loading.source import Source
from managed_ort.options.session import SessionOptions


def check_options(source: Source, options: SessionOptions) -> SessionOptions:
    """Refuse what the options forbid or would overwrite, and return the options to load with."""
    if options.optimized_model_path:
        require_folder("optimized_model_path", Path(options.optimized_model_path))
    if options.profile_prefix:
        require_folder("profile_prefix", Path(options.profile_prefix))
    for option, file in _files_written(options):
        refuse_to_overwrite(option, file, files_read(source, options))

    may_have_external_data = options.allow_external_data or options.external_data
    if not may_have_external_data and source.analysis.external_files:
        raise InvalidModelError(
            f"cannot load {source}: it refers to {listing(source.analysis.external_files)}, "
            "and allow_external_data is off"
        )
    if options.shared_initializers:
        return shared_weights.check_against_model(source, options)
    return options


def external_data_files(source: Source) -> list[Path]:
    """The paths of a model's external data. There are none if it has no folder to read from."""
    if source.data_dir is None:
        return []
    return [source.data_dir / location for location in source.analysis.external_files]


def files_read(source: Source, options: SessionOptions) -> list[Path]:
    """The model's file, its external data and its custom-operator libraries."""
    model_file = [source.path] if source.path else []
    libraries = [Path(library) for library in options.custom_op_libraries]
    return model_file + external_data_files(source) + libraries


def require_folder(option: str, file: Path) -> None:
    """Raise unless the folder exists that an option wants to write `file` into."""
    if not file.parent.is_dir():
        raise InvalidArgumentError(f"{option}: there is no folder {str(file.parent)!r}")


def refuse_to_overwrite(option: str, file: Path, read: Iterable[Path]) -> None:
    """Raise if `file`, which an option would write, is one of the files that are `read`."""
    for other in read:
        with contextlib.suppress(OSError):  # one of the two does not exist, so they differ
            if file.samefile(other):
                raise InvalidArgumentError(
                    f"{option} would overwrite {str(other)!r}, which the model is read from"
                )


def _files_written(options: SessionOptions) -> Iterator[tuple[str, Path]]:
    """Each file that the runtime may write, after the name of the option that asks for it."""
    config = options.config
    if options.optimized_model_path:
        model = Path(options.optimized_model_path)
        yield "optimized_model_path", model
        if weights := config.get(config_keys.OPTIMIZED_WEIGHTS_FILE):
            yield config_keys.OPTIMIZED_WEIGHTS_FILE, model.parent / str(weights)
    if compiled := config.get(config_keys.COMPILED_MODEL_FILE):
        model = Path(str(compiled))
        yield config_keys.COMPILED_MODEL_FILE, model
        if weights := config.get(config_keys.COMPILED_WEIGHTS_FILE):
            yield config_keys.COMPILED_WEIGHTS_FILE, model.parent / str(weights)
    if options.profile_prefix:
        # The runtime names a trace `<prefix>_<time>.json`, so any such file could be replaced.
        folder, prefix = os.path.split(options.profile_prefix)
        for file in Path(folder).iterdir():
            if file.name.startswith(f"{prefix}_") and file.suffix == ".json":
                yield "profile_prefix", file
