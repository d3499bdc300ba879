"""Saying why a model did not load, in one line that has the cause and the remedy."""

import contextlib
import os
import re
from pathlib import Path

from managed_ort._native import library
from managed_ort.errors import InvalidModelError, OnnxRuntimeError, in_place_of, listing
from managed_ort.loading import config_keys
from managed_ort.loading.checks import external_data_files
from managed_ort.loading.source import Source
from managed_ort.model_file.wire import DAMAGED
from managed_ort.options.session import SessionOptions

INVALID_PROTOBUF = 7  # an OrtErrorCode
_UPGRADE = "Upgrade onnxruntime, or export the model"
_UNKNOWN = "{runtime} has no operator {operator}"
# A pattern for the runtime's message, and our wording, which is filled in from its groups.
_CAUSES = {
    r"Opset (?P<given>\d+) is under.* domain (?P<domain>\S+) is till opset (?P<most>\d+)": (
        "it needs opset {given} of {domain}, and {runtime} has up to {most}. "
        f"{_UPGRADE} with an older opset"
    ),
    r"IR version: (?P<given>\d+), max supported IR version: (?P<most>\d+)": (
        "its IR version is {given}, and {runtime} reads up to {most}. "
        f"{_UPGRADE} with ir_version={{most}}"
    ),
    r"No Op registered for (?P<operator>\S+) with domain_version of (?P<given>\d+)": (
        f"{_UNKNOWN} at opset {{given}}. {_UPGRADE} without it"
    ),
    r"(?P<operator>\S+)\(-?\d+\) is not a registered function/op": (
        f"{_UNKNOWN}. Name its library in SessionOptions(custom_op_libraries=...)"
    ),
    r"Could not find an implementation for (?P<operator>\S+)\((?P<given>\d+)\) node": (
        "{runtime} cannot run version {given} of {operator} on these element types. "
        f"{_UPGRADE} with another opset or type"
    ),
    r"Failed to construct locale with name:(?P<locale>[^:]*):": (
        "its StringNormalizer needs the locale {locale}, which this system lacks. "
        "Install it (on Debian, the package locales-all), or export the model with the locale C"
    ),
    r"^(?=.*escapes model directory).*?External data path: (?P<file>\".*?\")": (
        "its external data {file} leads out of its folder. If that is a hub's cache of links, "
        "open the model by its path there, or copy the files into one folder"
    ),
}
_FAILED_TO_SAVE = r"[Ss]erialization failed|Failed to (?:save|write)|open file .* failed"


def explain_load_error(
    error: OnnxRuntimeError, source: Source, options: SessionOptions
) -> OnnxRuntimeError:
    """The error to raise in place of the one that the runtime gave for a load."""
    saved_to = options.optimized_model_path or options.config.get(config_keys.COMPILED_MODEL_FILE)
    if saved_to and re.search(_FAILED_TO_SAVE, str(error)):
        file = Path(str(saved_to))
        if fault := _why_not_writable(file):
            return in_place_of(error, WriteError.of(file, fault))
    return in_place_of(error, InvalidModelError(f"cannot load {source}: {_cause(error, source)}"))


class WriteError(OnnxRuntimeError, OSError):
    """An optimised or compiled model could not be saved."""

    @classmethod
    def of(cls, file: Path, fault: OSError) -> "WriteError":
        cause = os.strerror(fault.errno) if fault.errno else fault
        error = cls(f"cannot write {str(file)!r}: {cause}. Make room, or choose another place")
        error.errno = fault.errno
        return error


def _why_not_writable(file: Path) -> OSError | None:
    """The runtime does not say why it could not write a file, so append to it and see."""
    try:
        with file.open("ab", buffering=0) as stream:
            size = stream.tell()
            try:
                for _ in range(2):  # on a nearly full disk, the first write succeeds in part
                    stream.write(bytes(1 << 16))
            finally:
                stream.truncate(size)
    except OSError as fault:
        return fault
    return None


def _cause(error: OnnxRuntimeError, source: Source) -> str:
    text = str(error)
    if error.code == INVALID_PROTOBUF and not re.search(_FAILED_TO_SAVE, text):
        return DAMAGED
    with contextlib.suppress(InvalidModelError, OSError):
        if not (source.data_dir or source.buffers) and source.analysis.external_files:
            return (
                f"its weights are in {listing(source.analysis.external_files)}. A model given as "
                "bytes reads no files unless SessionOptions(external_data_dir=...) says where they "
                "are. Or give their bytes as external_data"
            )
        if missing := [str(file) for file in external_data_files(source) if not file.exists()]:
            return f"its external data is missing: {listing(missing)}"
    for pattern, wording in _CAUSES.items():
        if found := re.search(pattern, text):
            return wording.format(
                runtime=f"ONNX Runtime {library.load().version}", **found.groupdict()
            )
    return re.sub(r"^Load model from .*? failed:", "", text)
