"""Whether a compiled model suits this machine."""

import contextlib
import hashlib
import json
import os
import platform
import re
from collections.abc import Sequence
from pathlib import Path

from managed_ort.environment.devices import CPU_PROVIDER
from managed_ort.environment.env import OrtEnv
from managed_ort.errors import (
    InvalidModelError,
    ProviderUnavailableError,
    printable,
)
from managed_ort.loading import loader, machine
from managed_ort.loading.inspecting import structure_of
from managed_ort.loading.source import ModelLike, bytes_of
from managed_ort.metadata.record import Record
from managed_ort.model_file import tags, writer
from managed_ort.model_file.reader import entry
from managed_ort.model_file.wire import Extent, parts, tag, text
from managed_ort.options.session import SessionOptions, session_options

# A field that onnx.proto does not have, so that every other reader passes over it.
_STAMP, _COMPANION = tag(28_000), tag(28_001)
_PROVIDERS_STAMP = "ep_compatibility_info."  # the runtime's, in the model's metadata
_SIMD = re.compile(rb"\b(?:sse|avx|amx|fma|f16c|asimd|sve|sme|i8mm|bf16)\w*")


class Suitability(Record):
    """The answer of `check_compiled_model`. It is true if the model suits this machine."""

    reasons: tuple[str, ...]
    """Why it should be compiled again here, if it should."""

    def __bool__(self) -> bool:
        return not self.reasons


def stamp(file: Path, providers: Sequence[str]) -> None:
    """Note in a compiled model what it was compiled for, and the other files in its folder."""
    note = json.dumps([OrtEnv.instance().version, _kind_of_cpu(), providers])
    with file.open("ab") as stream:
        stream.write(writer.field(_STAMP, note.encode()))
        for other in sorted({*file.parent.iterdir()} - {file}):
            stream.write(writer.field(_COMPANION, os.fsencode(other.name)))


def companions(file: Path) -> list[str]:
    """The names that `stamp` noted, if this is such a model."""
    with contextlib.suppress(OSError, InvalidModelError), file.open("rb") as stream:
        whole = Extent(stream, 0, stream.seek(0, os.SEEK_END))
        return [os.fsdecode(bytes(name)) for name in parts(whole, _COMPANION)]
    return []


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
        note, entries = text(found.whole, _STAMP), parts(found.whole, tags.MODEL_PROPERTY)
        keys = [key for key, _ in map(entry, entries) if key.startswith(_PROVIDERS_STAMP)]
    reasons, providers = _differences(note) if note else ([], [])
    providers = [*dict.fromkeys(providers + [key.removeprefix(_PROVIDERS_STAMP) for key in keys])]
    if not providers:
        reasons.append("it does not say what it was compiled for")
    here = OrtEnv.instance().providers
    reasons += [
        f"it was compiled for {name}, which is not here" for name in providers if name not in here
    ]
    if not reasons and providers != [CPU_PROVIDER]:
        chosen = given if given.providers or given.device else given._replace(providers=providers)
        reasons += _objections(model, chosen)
    return Suitability(tuple(map(printable, reasons)))


def _differences(note: bytes) -> tuple[list[str], list[str]]:
    """From a stamp: how this machine differs, and the providers that it names."""
    try:
        version, cpu, providers = json.loads(note)
        names = list(map(str, providers))
    except (ValueError, TypeError, RecursionError):
        raise InvalidModelError("the model's note of what it was compiled for is damaged") from None
    reasons = ["it was compiled on another kind of CPU"] * (cpu != _kind_of_cpu())
    if version != (ours := OrtEnv.instance().version):
        reasons.insert(0, f"it was compiled by ONNX Runtime {version}, and this is {ours}")
    return reasons, names


def _objections(model: ModelLike, options: SessionOptions) -> list[str]:
    """GetModelCompatibilityForEpDevices needs no load, but QNN's crashes once a session closed."""
    strict = {"session.fail_on_suboptimal_compiled_model": True, **options.config}
    options = options._replace(config=strict, graph_optimization="disabled", cache_dir=None)
    try:
        loader.load(model, options)
    except (InvalidModelError, ProviderUnavailableError) as error:
        return [str(error)]
    return []


def _kind_of_cpu() -> str:
    """The optimiser lays weights out for the vector instructions, whatever the processor's name."""
    facts = machine.processor()
    vectors = sorted(set(_SIMD.findall(ascii(facts).encode()))) or facts
    return hashlib.sha256(ascii((platform.machine(), vectors)).encode()).hexdigest()[:16]
