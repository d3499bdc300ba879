"""`compile_model`: optimising a model ahead of time."""

import contextlib
import json
import os
import re
import tempfile
from pathlib import Path

import attrs

from managed_ort.environment import fields
from managed_ort.environment.env import OrtEnv
from managed_ort.errors import (
    InvalidArgumentError,
    InvalidModelError,
    OnnxRuntimeError,
    about,
    clears_frames,
)
from managed_ort.loading import config_keys, machine
from managed_ort.loading.checks import (
    check_options,
    external_data_files,
    files_read,
    refuse_to_overwrite,
)
from managed_ort.loading.failures import WriteError
from managed_ort.loading.fallback import open_on_first_working_provider, open_optimized_file
from managed_ort.loading.model_input import MAX_BYTES, ModelLike
from managed_ort.loading.runtime_model import prepare_for_runtime
from managed_ort.loading.source import Source, read_source
from managed_ort.loading.with_rewrites import open_with_rewrites
from managed_ort.options.session import GraphOptimization, SessionOptions, session_options
from managed_ort.tools.compile_note import CompileNote, append_note, read_note

_NEARLY_2_GIB = MAX_BYTES - (64 << 20)  # optimising may make a model a little larger
_LONGEST_NOTE = 16 * 1024
_LONGEST_NAME_PREFIX = 100  # leaves room for what we add to a file's name


@clears_frames
def compile_model(
    source: ModelLike,
    destination: str | os.PathLike[str],
    options: SessionOptions | None = None,
    *,
    external_weights: bool | None = None,
) -> Path:
    """Write an optimised, self-contained ONNX file, which `SessionOptions.hardened()` can load.

    The file suits this version of the runtime, these providers and this kind of CPU.
    `check_compiled_model` tells whether it suits another machine.

    This is tested with the CPU and QNN providers. OpenVINO 1.24.1 cannot load the CPU models that
    it compiles, so this function raises instead of writing one.

    Args:
        source: Anything that `InferenceSession` takes as a model.
        destination: The file to write. An existing one is replaced only once the new one has
            loaded.
        options: The options that the model will be opened with. Optimisation and compilation are
            on here even if they are hardened, so the same options serve both steps.
        external_weights: Whether the weights go into a second file beside the model, whose name
            starts with the model's and is new each time. By default they do if the model is near
            ONNX's 2 GiB limit. Compiling again removes the old weights file, unless the folder has
            a copy of the old model.

    Returns:
        The absolute path of `destination`. No session stays open.

    Raises:
        InvalidArgumentError: `destination` is one of the files that the model is read from, or its
            folder does not exist.
        InvalidModelError: The model does not load.
        ProviderUnavailableError: No provider that `options` ask for can run it.
        OSError: The file cannot be written.

    Example:
        >>> hardened = SessionOptions.hardened()
        >>> compiled = compile_model("model.onnx", "compiled.onnx", hardened)
        >>> with InferenceSession(compiled, hardened) as session:
        ...     session.output_names
        ('y',)
    """
    options = session_options(options)
    target = fields.checked("destination", fields.path, destination)
    if not target.parent.is_dir() or (target.exists() and not target.is_file()):
        raise InvalidArgumentError(f"destination: {str(target)!r} is not a file in a folder")
    if not options.allow_compilation:
        options = attrs.evolve(
            options, allow_compilation=True, graph_optimization=GraphOptimization.ALL
        )
    model = read_source(source, options, to_be_saved=True)
    if options.shared_initializers:
        raise InvalidArgumentError("shared_initializers cannot be compiled into a model")
    options = check_options(model, options)
    inputs = files_read(model, options) + _path_of_file_object(source)
    refuse_to_overwrite("destination", target, inputs)
    external = _needs_external_weights(model, external_weights)

    try:
        old_weights = [file for file in _weight_files_of(target) if file not in inputs]
        with tempfile.TemporaryDirectory(dir=target.parent) as folder:
            # The weights are named after this draft. A new name each time ensures that a model
            # never meets the weights of an earlier or a later one.
            name = f"{target.name[:_LONGEST_NAME_PREFIX]}.{os.urandom(8).hex()}.onnx"
            draft = Path(folder, name)
            _write_draft(model, options, draft, external)
            _move_into_place(draft, target, inputs)
    except OSError as error:
        if error.errno:  # its message would name the draft, which the user has never heard of
            raise WriteError.of(target, error) from None
        raise
    for file in old_weights:
        with contextlib.suppress(OSError):  # on Windows, a session may have it open
            if not _is_used_by_a_neighbour(file):
                file.unlink()
    return target


def _path_of_file_object(source: object) -> list[Path]:
    """The path behind a model that was given as an open file, if it has one."""
    name = getattr(source, "name", None) if hasattr(source, "read") else None
    return [Path(name)] if isinstance(name, str) else []


def _needs_external_weights(model: Source, asked: object) -> bool:
    size = model.size
    size += sum(file.stat().st_size for file in external_data_files(model) if file.is_file())
    size += sum(len(buffer) for buffer in model.buffers.values())
    if asked is None:
        return size > _NEARLY_2_GIB
    external = fields.checked("external_weights", fields.flag, asked)
    if not external and size > MAX_BYTES:
        raise InvalidArgumentError(f"external_weights: {model} is past the 2 GiB of one ONNX file")
    return external


def _write_draft(source: Source, options: SessionOptions, draft: Path, external: bool) -> None:
    """Have the runtime save the model into an empty folder, check that it loads, and add a note."""
    # These sessions never run, so packing their weights for the kernels would be wasted time.
    options = _with_default_config(options, {"session.disable_prepacking": True})
    weights = draft.with_suffix(".data")
    _save_optimized(source, options, draft, weights.name, external)
    if not draft.exists():
        _save_compiled_by_provider(source, options, draft, weights.name, external)
    if weights.exists() and weights.stat().st_size == 0:
        weights.unlink()

    try:
        providers = open_optimized_file(draft, options).providers
    except OnnxRuntimeError as error:
        raise about("the provider cannot load what it compiled", error) from None
    note = CompileNote(
        runtime=OrtEnv.instance().version,
        cpu=machine.kind_of_cpu(),
        providers=list(providers),
        weight_files=[file.name for file in _files_beside(draft)],
    )
    append_note(draft, note)


def _save_optimized(
    source: Source, options: SessionOptions, draft: Path, weights_name: str, external: bool
) -> None:
    """Save the optimised graph. Nothing is saved if a provider has compiled a part of it."""
    config: dict[str, object] = {}
    if external or source.analysis.external_files:
        config[config_keys.OPTIMIZED_WEIGHTS_FILE] = weights_name
        # No tensor reaches MAX_BYTES, so with that even the external weights are written inline.
        config[config_keys.OPTIMIZED_WEIGHTS_MIN_BYTES] = 1024 if external else MAX_BYTES
    options = attrs.evolve(_with_default_config(options, config), optimized_model_path=draft)
    try:
        open_with_rewrites(prepare_for_runtime(source), options)
    except InvalidModelError as error:
        if "compiled nodes" not in str(error):
            raise


def _save_compiled_by_provider(
    source: Source, options: SessionOptions, draft: Path, weights_name: str, external: bool
) -> None:
    """Have the provider save the graph together with the code that it compiled."""
    config: dict[str, object] = {
        config_keys.SAVE_COMPILED_MODEL: True,
        config_keys.COMPILED_MODEL_FILE: draft,
        "ep.context_embed_mode": not external,
    }
    if external:
        config[config_keys.COMPILED_WEIGHTS_FILE] = weights_name
    options = _with_default_config(options, config)
    open_on_first_working_provider(prepare_for_runtime(source), options)


def _with_default_config(options: SessionOptions, defaults: dict[str, object]) -> SessionOptions:
    """Add raw entries to the options. Those that the user has set win."""
    return attrs.evolve(options, config={**defaults, **options.config})


def _move_into_place(draft: Path, target: Path, inputs: list[Path]) -> None:
    """Move the weights first and the model last, so that the model is never without them."""
    weight_files = _files_beside(draft)
    for file in weight_files:  # the user's `config` may have chosen any name for them
        if file.name == target.name:
            raise InvalidArgumentError(f"the weights and the model are both {file.name!r}")
        refuse_to_overwrite("the compiled weights", target.with_name(file.name), inputs)
    for file in weight_files:
        file.replace(target.with_name(file.name))
    draft.replace(target)


def _files_beside(draft: Path) -> list[Path]:
    return sorted(file for file in draft.parent.iterdir() if file != draft)


def _weight_files_of(target: Path) -> list[Path]:
    """The files that an earlier `compile_model` wrote beside the model that is at `target` now."""
    # Only a name that we would have made counts, since these files are about to be removed.
    our_name = rf"{re.escape(target.name[:_LONGEST_NAME_PREFIX])}\.[0-9a-f]{{16}}[\w.]+"
    folder = Path(os.path.realpath(target.parent))
    with contextlib.suppress(OSError, InvalidModelError), target.open("rb") as file:
        if note := read_note(file):
            return [folder / name for name in note.weight_files if re.fullmatch(our_name, name)]
    return []


def _is_used_by_a_neighbour(weights: Path) -> bool:
    """Whether the note of a model in the same folder names this file, as that of a backup does."""
    quoted_name = json.dumps(weights.name).encode()
    for other in weights.parent.iterdir():
        with contextlib.suppress(OSError):
            if other.is_file() and quoted_name in _last_bytes(other):
                return True
    return False


def _last_bytes(path: Path) -> bytes:
    with path.open("rb") as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(max(0, size - _LONGEST_NOTE))
        return file.read()
