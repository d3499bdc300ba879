"""Optimising a model ahead of time."""

from pathlib import Path

from managed_ort.environment import fields
from managed_ort.errors import (
    InvalidArgumentError,
    InvalidModelError,
    OnnxRuntimeError,
    clear_our_frames,
)
from managed_ort.loading import loader
from managed_ort.loading.failures import WriteError
from managed_ort.loading.files import files_read, refuse_to_overwrite
from managed_ort.loading.opening import open_saved, open_session
from managed_ort.loading.source import MAX_BYTES, ModelLike, Source, read_source
from managed_ort.options.session import GraphOptimization, SessionOptions, session_options


def compile_model(
    source: ModelLike, destination: fields.StrPath, options: SessionOptions | None = None
) -> Path:
    """Write an optimised, self-contained ONNX file, which `SessionOptions.hardened()` can load.

    Optimisation and compilation are on even if `options` are hardened, so the same options serve
    both steps. The file suits this runtime version, these providers and this kind of CPU, and
    holds at most 2 GiB. It replaces `destination` only once it has loaded, and never a file that
    the model is read from. Returns its path.
    """
    import tempfile  # would slow every start

    options = session_options(options)
    target = fields.checked("destination", fields.path, destination)
    if not target.parent.is_dir() or (target.exists() and not target.is_file()):
        raise InvalidArgumentError(f"destination: {str(target)!r} is not a file in a folder")
    if not options.allow_compilation:
        options = options._replace(allow_compilation=True, graph_optimization=GraphOptimization.ALL)
    model = read_source(source, options, for_a_file=True)
    if options.shared_initializers:
        raise InvalidArgumentError("shared_initializers cannot be compiled into a model")
    options = loader.vetted(options, model)
    opened_as = getattr(source, "name", None) if hasattr(source, "read") else None
    read = files_read(model, options) + ([Path(opened_as)] if isinstance(opened_as, str) else [])
    refuse_to_overwrite("destination", target, read)
    try:
        with tempfile.TemporaryDirectory(dir=target.parent) as folder:
            _save(model, options, draft := Path(folder, "model.onnx"))
            draft.replace(target)
    except BaseException as error:
        clear_our_frames(error)
        if isinstance(error, OSError) and error.errno:  # which names the draft
            raise WriteError.of(target, error) from None
        raise
    return target


def _save(model: Source, options: SessionOptions, file: Path) -> None:
    # With a threshold that nothing reaches, weights that were external are written inline.
    config: dict[str, object] = {
        "session.optimized_model_external_initializers_file_name": "unused",
        "session.optimized_model_external_initializers_min_size_in_bytes": MAX_BYTES,
    }
    config = (config if model.external_data else {}) | dict(options.config)
    try:
        open_session(model, options._replace(optimized_model_path=file, config=config))
    except InvalidModelError as error:
        if "compiled nodes" not in str(error):
            raise
    if not file.exists():  # a provider compiled part of the graph, which only it can save
        config = {
            "ep.context_enable": True,
            "ep.context_embed_mode": True,
            "ep.context_file_path": file,
            **options.config,
        }
        open_session(model, options._replace(config=config))
    try:
        open_saved(file, options)
    except OnnxRuntimeError as error:
        raise error._about("the provider cannot load what it compiled") from None
