"""Optimising a model ahead of time."""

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
    clear_our_frames,
)
from managed_ort.loading import machine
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
from managed_ort.model_file.stamp import Stamp, stamp_in
from managed_ort.options.session import GraphOptimization, SessionOptions, session_options

_NEARLY_2_GIB = MAX_BYTES - (64 << 20)
_LONGEST_STAMP = 16 * 1024


def compile_model(
    source: ModelLike,
    destination: fields.StrPath,
    options: SessionOptions | None = None,
    *,
    external_weights: bool | None = None,
) -> Path:
    """Write an optimised, self-contained ONNX file, which `SessionOptions.hardened()` can load.

    Optimisation and compilation are on even if `options` are hardened, so the same options serve
    both steps. The file suits this runtime version, these providers and this kind of CPU: see
    `check_compiled_model`. It replaces `destination` only once it has loaded, and never a file that
    the model is read from. Returns its path.

    With `external_weights`, the weights go into a second file beside it, whose name starts with
    its own. The default is to do that for a model past ONNX's limit of 2 GiB.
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
    opened_as = getattr(source, "name", None) if hasattr(source, "read") else None
    read = files_read(model, options) + ([Path(opened_as)] if isinstance(opened_as, str) else [])
    refuse_to_overwrite("destination", target, read)
    external = _goes_external(model, external_weights)
    try:
        outdated = [file for file in _weights_of(target) if file not in read]
        with tempfile.TemporaryDirectory(dir=target.parent) as folder:
            # Weights get a new name each time, so that no model ever meets another's.
            draft = Path(folder, f"{target.name[:100]}.{os.urandom(8).hex()}.onnx")
            _save(model, options, draft, external)
            companions = [file for file in Path(folder).iterdir() if file != draft]
            for file in companions:  # whose names the options' `config` may have chosen
                if file.name == target.name:
                    raise InvalidArgumentError(f"the weights and the model are both {file.name!r}")
                refuse_to_overwrite("the compiled weights", target.with_name(file.name), read)
            for file in companions:
                file.replace(target.with_name(file.name))
            draft.replace(target)
        for file in outdated:
            with contextlib.suppress(OSError):  # on Windows, a session may have it open
                if not _is_needed(file):
                    file.unlink()
    except BaseException as error:
        clear_our_frames(error)
        if isinstance(error, OSError) and error.errno:  # which names the draft
            raise WriteError.of(target, error) from None
        raise
    return target


def _goes_external(model: Source, asked: object) -> bool:
    files = [file.stat().st_size for file in external_data_files(model) if file.is_file()]
    size = sum([model.size, *files, *map(len, model.buffers.values())])
    if asked is None:
        return size > _NEARLY_2_GIB
    if not fields.checked("external_weights", fields.flag, asked) and size > MAX_BYTES:
        raise InvalidArgumentError(f"external_weights: {model} is past the 2 GiB of one ONNX file")
    return bool(asked)


def _weights_of(target: Path) -> list[Path]:
    """The files that an earlier `compile_model` wrote for the model that is there now."""
    ours = rf"{re.escape(target.name[:100])}\.[0-9a-f]{{16}}[\w.]+"
    folder = Path(os.path.realpath(target.parent))
    with contextlib.suppress(OSError, InvalidModelError), target.open("rb") as file:
        if stamp := stamp_in(file):
            return [folder / name for name in stamp.companions if re.fullmatch(ours, name)]
    return []


def _is_needed(weights: Path) -> bool:
    """Whether a model beside them names them in its stamp, as a copy of the replaced one does."""
    name = json.dumps(weights.name).encode()
    for other in weights.parent.iterdir():
        with contextlib.suppress(OSError):
            if other.is_file() and name in _end_of(other):
                return True
    return False


def _end_of(path: Path) -> bytes:
    with path.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - _LONGEST_STAMP))
        return file.read()


def _save(model: Source, options: SessionOptions, file: Path, external: bool) -> None:
    # Neither session ever runs, and packed weights are not saved.
    options = attrs.evolve(options, config={"session.disable_prepacking": True, **options.config})
    weights = file.with_suffix(".data").name
    # With a threshold that nothing reaches, weights that were external are written inline.
    config: dict[str, object] = {
        "session.optimized_model_external_initializers_file_name": weights,
        "session.optimized_model_external_initializers_min_size_in_bytes": (
            1024 if external else MAX_BYTES
        ),
    }
    config = (config if external or model.analysis.external_files else {}) | dict(options.config)
    try:
        open_on_first_working_provider(
            prepare_for_runtime(model),
            attrs.evolve(options, optimized_model_path=file, config=config),
        )
    except InvalidModelError as error:
        if "compiled nodes" not in str(error):
            raise
    if not file.exists():  # a provider compiled part of the graph, which only it can save
        config = {"ep.context_enable": True, "ep.context_embed_mode": not external}
        config["ep.context_file_path"] = file
        if external:
            config["ep.context_model_external_initializers_file_name"] = weights
        open_on_first_working_provider(
            prepare_for_runtime(model), attrs.evolve(options, config=config | dict(options.config))
        )
    if (unused := file.with_name(weights)).exists() and not unused.stat().st_size:
        unused.unlink()
    try:
        providers = open_optimized_file(file, options).providers
    except OnnxRuntimeError as error:
        raise error._about("the provider cannot load what it compiled") from None
    companions = sorted(other.name for other in file.parent.iterdir() if other != file)
    Stamp(OrtEnv.instance().version, machine.kind_of_cpu(), [*providers], companions).add_to(file)
