"""Whether a compiled model suits this machine, without loading it."""

import contextlib
import hashlib
import json
import os
import platform
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from managed_ort._native import api
from managed_ort.environment import process
from managed_ort.environment.env import OrtEnv
from managed_ort.errors import InvalidModelError, printable
from managed_ort.loading import machine
from managed_ort.loading.inspecting import structure_of
from managed_ort.loading.source import ModelLike
from managed_ort.metadata.record import Record
from managed_ort.model_file import tags, writer
from managed_ort.model_file.reader import entry
from managed_ort.model_file.wire import Extent, parts, tag, text

# A field that onnx.proto does not have, so that every other reader passes over it.
_STAMP, _COMPANION = tag(28_000), tag(28_001)
_PROVIDERS_STAMP = "ep_compatibility_info."  # the runtime's, in the model's metadata
_VERDICTS = {2: "would rather compile it again", 3: "cannot run what was compiled"}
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


def check_compiled_model(model: ModelLike) -> Suitability:
    """Whether this runtime, CPU and its providers are those that `compile_model` worked for.

    A provider that left a note of its own, in a model compiled by any tool, is asked too. The
    weights are not read.
    """
    with structure_of(model) as found:
        if isinstance(found, bytes):
            return Suitability(("a .ort file does not say what it was compiled for",))
        note, entries = text(found.whole, _STAMP), parts(found.whole, tags.MODEL_PROPERTY)
        notes = {
            key.removeprefix(_PROVIDERS_STAMP): value
            for key, value in map(entry, entries)
            if key.startswith(_PROVIDERS_STAMP) and "\0" not in value
        }
    reasons = [*_differences(note)] if note else []
    if not (note or notes):
        reasons.append("it does not say what it was compiled for")
    reasons += [objection for each in notes.items() if (objection := _objection(*each))]
    return Suitability(tuple(map(printable, dict.fromkeys(reasons))))


def _differences(note: bytes) -> Iterator[str]:
    env = OrtEnv.instance()
    try:
        version, cpu, providers = json.loads(note)
        missing = [name for name in providers if name not in env.providers]
    except (ValueError, TypeError, RecursionError):
        raise InvalidModelError("the model's note of what it was compiled for is damaged") from None
    if version != env.version:
        yield f"it was compiled by ONNX Runtime {version}, and this is {env.version}"
    if cpu != _kind_of_cpu():
        yield "it was compiled on another kind of CPU"
    yield from map(_absent, missing)


def _objection(provider: str, note: str) -> str | None:
    env = OrtEnv.instance()
    offered = [device for device in env.devices if device.provider == provider]
    if not offered:
        return None if provider in env.providers else _absent(provider)
    with process.native_work():
        devices = [env._address_of(device) for device in offered]
        verdict = api.GetModelCompatibilityForEpDevices(devices, len(devices), note)
    return f"{provider} {_VERDICTS[verdict]}" if verdict in _VERDICTS else None


def _absent(provider: object) -> str:
    return f"it was compiled for {provider}, which is not here"


def _kind_of_cpu() -> str:
    """The optimiser lays weights out for the vector instructions, whatever the processor's name."""
    facts = machine.processor()
    vectors = sorted(set(_SIMD.findall(ascii(facts).encode()))) or facts
    return hashlib.sha256(ascii((platform.machine(), vectors)).encode()).hexdigest()[:16]
