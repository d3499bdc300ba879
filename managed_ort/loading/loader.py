"""The whole way from a source to a session that is ready to run."""

from pathlib import Path
from typing import NamedTuple

from managed_ort._native import library, memory
from managed_ort._native.api import allocator, api, take_text
from managed_ort._native.handles import Handle
from managed_ort.environment import process
from managed_ort.environment.devices import CPU_PROVIDER
from managed_ort.errors import InvalidArgumentError, InvalidModelError, listing
from managed_ort.loading import scan, shared_weights
from managed_ort.loading.describe import describe
from managed_ort.loading.opening import open_session
from managed_ort.loading.source import Source
from managed_ort.metadata.model import Description
from managed_ort.options.session import ExecutionMode, SessionOptions

_WORTH_TRIMMING = 1 << 20


class Model(NamedTuple):
    session: Handle
    providers: tuple[str, ...]
    description: Description
    options: SessionOptions
    # A run that was quick once will always be, and no other thread will need the GIL for it.
    steady: bool


def load(source: Source, options: SessionOptions) -> Model:
    check(source, options)
    cached = None
    if options.cache_dir:
        from managed_ort.loading import cache  # its imports would slow every other start

        cached = cache.load(source, options)
    if cached:
        opened, description = cached
    else:
        opened = open_session(source, options)
        description = describe(opened.session)
    with source.contents() as contents:
        steady = (
            opened.providers == (CPU_PROVIDER,)
            and options.execution_mode is ExecutionMode.SEQUENTIAL
            and not (options.custom_op_libraries or options.log_level or source.ort_format)
            and not library.Settings.always_release_gil
            and scan.is_steady(contents)
        )
        if len(contents) > _WORTH_TRIMMING:
            memory.trim_heap()  # the parsed file, which has been freed
    return Model(*opened, description, options, steady)


def check(source: Source, options: SessionOptions) -> None:
    """Refuse what the options forbid, before the runtime sees the model."""
    saved = Path(options.optimized_model_path or "")
    if source.path and saved.is_file() and saved.samefile(source.path):
        raise InvalidArgumentError(f"optimized_model_path would overwrite {source} itself")
    if source.ort_format:
        if options.shared_initializers:
            raise InvalidArgumentError("shared_initializers need a model in the ONNX format")
        return
    try:
        if not options.allow_external_data and (files := scan.external_files(source.data or b"")):
            raise InvalidModelError(
                f"it refers to {listing(sorted(files))}, and allow_external_data is off"
            )
        if options.shared_initializers:
            shared_weights.check(options.shared_initializers, source)
    except InvalidModelError as error:
        raise error._about(f"cannot load {source}") from None


def end_profiling(model: Model) -> Path | None:
    with process.native_work():
        trace = take_text(api.SessionEndProfiling(model.session, allocator()))
    return Path(trace) if trace else None
