"""Whether a compiled model suits this machine."""

import os
from collections.abc import Iterator

import attrs

from managed_ort.environment.devices import CPU_PROVIDER
from managed_ort.environment.env import OrtEnv
from managed_ort.errors import (
    InvalidModelError,
    ProviderUnavailableError,
    printable,
)
from managed_ort.loading import loader, machine
from managed_ort.loading.model_input import ModelLike, bytes_of
from managed_ort.model_file import tags
from managed_ort.model_file.reader import entry
from managed_ort.model_file.stamp import Stamp, stamp_in
from managed_ort.model_file.wire import parts
from managed_ort.options.session import SessionOptions, session_options
from managed_ort.tools.inspecting import structure_of

_PROVIDERS_STAMP = "ep_compatibility_info."  # the runtime's, in the model's metadata


@attrs.frozen
class Suitability:
    """The answer of `check_compiled_model`. It is true if the model suits this machine."""

    reasons: tuple[str, ...]
    """Why it should be compiled again here, if it should."""

    def __bool__(self) -> bool:
        return not self.reasons


def check_compiled_model(model: ModelLike, options: SessionOptions | None = None) -> Suitability:
    """Whether this runtime, CPU and its providers are those that `compile_model` worked for.

    A model for the CPU is not loaded. One that another provider compiled, through any tool, is
    loaded for that provider to judge, with `options` or else with the provider's defaults.
    """
    given = session_options(options)
    model = model if isinstance(model, str | os.PathLike) else bytes_of(model)
    with structure_of(model) as found:
        if isinstance(found, bytes):
            return Suitability(("a .ort file does not say what it was compiled for",))
        stamp, entries = stamp_in(found.whole.file), parts(found.whole, tags.MODEL_PROPERTY)
        keys = [key for key, _ in map(entry, entries) if key.startswith(_PROVIDERS_STAMP)]
    reasons, providers = ([*_differences(stamp)], stamp.providers) if stamp else ([], [])
    providers = [*dict.fromkeys(providers + [key.removeprefix(_PROVIDERS_STAMP) for key in keys])]
    if not providers:
        reasons.append("it does not say what it was compiled for")
    here = OrtEnv.instance().providers
    reasons += [
        f"it was compiled for {name}, which is not here" for name in providers if name not in here
    ]
    if not reasons and providers != [CPU_PROVIDER]:
        chosen = (
            given if given.providers or given.device else attrs.evolve(given, providers=providers)
        )
        reasons += _objections(model, chosen)
    return Suitability(tuple(map(printable, reasons)))


def _differences(stamp: Stamp) -> Iterator[str]:
    if stamp.runtime != (ours := OrtEnv.instance().version):
        yield f"it was compiled by ONNX Runtime {stamp.runtime}, and this is {ours}"
    if stamp.cpu != machine.kind_of_cpu():
        yield "it was compiled on another kind of CPU"


def _objections(model: ModelLike, options: SessionOptions) -> list[str]:
    """Load it. The C API can ask without a load, but QNN then crashes if a session has closed."""
    strict = {"session.fail_on_suboptimal_compiled_model": True, **options.config}
    options = attrs.evolve(options, config=strict, graph_optimization="disabled", cache_dir=None)
    try:
        loader.load(model, options)
    except (InvalidModelError, ProviderUnavailableError) as error:
        return [str(error)]
    return []
