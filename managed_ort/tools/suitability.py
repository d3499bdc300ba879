"""`check_compiled_model`: whether a compiled model suits this machine."""

import os

import attrs

from managed_ort.environment.devices import CPU_PROVIDER
from managed_ort.environment.env import OrtEnv
from managed_ort.errors import (
    InvalidModelError,
    ProviderUnavailableError,
    clears_frames,
    printable,
)
from managed_ort.loading import loader, machine
from managed_ort.loading.model_input import ModelLike, bytes_of
from managed_ort.model_file import tags
from managed_ort.model_file.reader import ModelFile, entry
from managed_ort.model_file.wire import parts
from managed_ort.options.session import SessionOptions, session_options
from managed_ort.tools.compile_note import CompileNote, read_note, was_changed
from managed_ort.tools.inspecting import structure_of

# A provider that compiles a model adds a key to its metadata: this prefix, and the provider's name.
_PROVIDER_KEY_PREFIX = "ep_compatibility_info."


@attrs.frozen
class Suitability:
    """The answer of `check_compiled_model`. It is true if the model suits this machine.

    Attributes:
        reasons: Each reason to compile the model again here. It is empty if there is none.
    """

    reasons: tuple[str, ...]

    def __bool__(self) -> bool:
        return not self.reasons


@clears_frames
def check_compiled_model(model: ModelLike, options: SessionOptions | None = None) -> Suitability:
    """Check that a model is as `compile_model` wrote it, and for this runtime, CPU and providers.

    A model for the CPU is read, but not loaded. One that another provider compiled, through any
    tool, is loaded so that the provider can judge it. A separate weights file is not checked.
    A model that was edited afterwards, or compiled by release 0.1.0, does not pass.

    Args:
        model: Anything that `InferenceSession` takes as a model.
        options: The options for that load. If they name no provider or device, the providers that
            compiled the model are used with their defaults.

    Returns:
        Plain data, which is true if the model suits this machine, and otherwise has the reasons.

    Raises:
        ModelNotFoundError: There is no such file.
        InvalidModelError: The file is damaged, or is no model.

    Example:
        >>> bool(check_compiled_model(compile_model("model.onnx", "compiled.onnx")))
        True
        >>> check_compiled_model("model.onnx").reasons
        ('it does not say what it was compiled for',)
    """
    options = session_options(options)
    if not isinstance(model, str | os.PathLike):
        model = bytes_of(model)  # a file object could not be read a second time
    reasons = []
    with structure_of(model) as found:
        if isinstance(found, bytes):
            return Suitability(("a .ort file does not say what it was compiled for",))
        note = read_note(found.whole.file)
        providers = _providers_compiled_for(found, note)
        if was_changed(found.whole.file):
            reasons.append("it was changed after it was compiled")

    if note:
        reasons += _differences_from_this_machine(note)
    if not providers:
        reasons.append("it does not say what it was compiled for")
    here = OrtEnv.instance().providers
    for name in providers:
        if name not in here:
            reasons.append(f"it was compiled for {name}, which is not here")
    if not reasons and providers != [CPU_PROVIDER]:
        reasons += _objections_of_providers(model, options, providers)
    return Suitability(tuple(map(printable, reasons)))


def _providers_compiled_for(model: ModelFile, note: CompileNote | None) -> list[str]:
    names = list(note.providers) if note else []
    for key, _ in map(entry, parts(model.whole, tags.MODEL_PROPERTY)):
        if key.startswith(_PROVIDER_KEY_PREFIX):
            names.append(key.removeprefix(_PROVIDER_KEY_PREFIX))
    return list(dict.fromkeys(names))


def _differences_from_this_machine(note: CompileNote) -> list[str]:
    differences = []
    version = OrtEnv.instance().version
    if note.runtime != version:
        differences.append(f"it was compiled by ONNX Runtime {note.runtime}, and this is {version}")
    if note.cpu != machine.kind_of_cpu():
        differences.append("it was compiled on another kind of CPU")
    return differences


def _objections_of_providers(
    model: ModelLike, options: SessionOptions, providers: list[str]
) -> list[str]:
    """Load the model strictly, and return the error if there is one.

    The C API has a function that asks a provider without a load, but QNN crashes in it once any
    session has been closed.
    """
    if not (options.providers or options.device):
        options = attrs.evolve(options, providers=providers)
    strict = {"session.fail_on_suboptimal_compiled_model": True, **options.config}
    options = attrs.evolve(options, config=strict, graph_optimization="disabled", cache_dir=None)
    try:
        loader.open_model(model, options)
    except (InvalidModelError, ProviderUnavailableError) as error:
        return [str(error)]
    return []
