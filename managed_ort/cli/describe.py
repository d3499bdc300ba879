"""The `inspect` and `devices` commands."""

import argparse
import os
import re
import sys
from collections.abc import Iterable

import attrs

from managed_ort import (
    InferenceSession,
    InvalidModelError,
    LibraryError,
    ModelInfo,
    OrtEnv,
    Placement,
    SessionOptions,
    find_unsupported,
)
from managed_ort.cli import sessions
from managed_ort.cli.data_files import path_of
from managed_ort.cli.display import add_json_argument, print_json, print_sections, short
from managed_ort.errors import listing, printable

# How `find_unsupported` starts its line for a model that is at fault itself.
_DOES_NOT_LOAD = "does not load: "
# How the error of a failed load starts. The report has already said as much.
_ERROR_PREFIX = r"^cannot load (the model|'.*?'): "
_QUICK_TO_LOAD = 200_000_000  # bytes of the file and of its weights together


@attrs.define
class _Findings:
    """What `inspect` learns from the file system and from the runtime."""

    missing_files: list[str]
    unsupported: list[str] | None = None  # None if there is no runtime to ask.
    placement: Placement | None = None
    rewrites: dict[str, int] | None = None  # None if the model was not loaded.
    load_error: str | None = None


def add_inspect_arguments(parser: argparse.ArgumentParser) -> None:
    sessions.add_arguments(parser)
    add_json_argument(parser)
    parser.add_argument(
        "--check",
        action="store_true",
        help="load the model with its weights, and exit with 1 if that fails",
    )


def inspect(arguments: argparse.Namespace) -> int:
    """Show what a model takes, gives and holds, whether it loads, and where it runs."""
    model = sessions.rereadable(arguments.model)
    options = sessions.options_of(arguments)
    info = ModelInfo.read(model, options)
    folder = path_of(arguments.model).parent
    # Path.exists raises for some names that a model may hold, such as very long ones.
    missing = [name for name in info.external_files if not os.path.exists(folder / name)]  # noqa: PTH110
    findings = _Findings(missing)
    try:
        is_small = info.file_bytes + (info.weight_bytes or 0) <= _QUICK_TO_LOAD and not missing
        _ask_the_runtime(model, options, findings, always_load=arguments.check, is_small=is_small)
    except LibraryError as error:
        if arguments.check:
            raise
        print(f"managed-ort: support is not checked: {printable(str(error))}", file=sys.stderr)
    if arguments.json:
        _print_as_json(info, findings)
    else:
        _print_as_text(info, findings)
    return 1 if arguments.check and findings.load_error else 0


def _ask_the_runtime(
    model: str | bytes,
    options: SessionOptions,
    findings: _Findings,
    *,
    always_load: bool,
    is_small: bool,
) -> None:
    """Fill in the findings.

    `find_unsupported` needs no weights, so it is quick for a model of any size. A large model is
    loaded whole only for `--check`, or to show its placement on a provider that the user named.
    """
    lines = find_unsupported(model, options)
    findings.unsupported = [line for line in lines if not line.startswith(_DOES_NOT_LOAD)]
    names_a_provider = bool(options.providers or options.device)
    if always_load or ((names_a_provider or is_small) and not lines):
        try:
            with InferenceSession(model, options) as session:
                findings.placement = session.placement if names_a_provider else None
                findings.rewrites = dict(session.rewrites)
        except InvalidModelError as error:
            findings.load_error = str(error)
    elif findings.unsupported:
        findings.load_error = f"this runtime lacks {findings.unsupported[0]}"
    elif lines:
        findings.load_error = lines[0].removeprefix(_DOES_NOT_LOAD)
    elif findings.missing_files:
        findings.load_error = f"its external data is missing: {listing(findings.missing_files)}"


def _print_as_json(info: ModelInfo, findings: _Findings) -> None:
    print_json(
        {
            "inputs": list(info.input_metadata.values()),
            "outputs": list(info.output_metadata.values()),
            "overridable_initializers": list(info.overridable_initializer_metadata.values()),
            "model": info.model_metadata,
            "ir_version": info.ir_version,
            "opsets": info.opsets,
            "operators": info.operators,
            "parameter_count": info.parameter_count,
            "weight_bytes": info.weight_bytes,
            "file_bytes": info.file_bytes,
            "external_files": info.external_files,
            "tensor_names": info.tensor_names,
            **attrs.asdict(findings, recurse=False),
        }
    )


def _print_as_text(info: ModelInfo, findings: _Findings) -> None:
    sections: dict[str, Iterable[object]] = {
        "inputs": info.input_metadata.values(),
        "outputs": info.output_metadata.values(),
        "overridable_initializers": info.overridable_initializer_metadata.values(),
        "model": str(info.model_metadata).splitlines(),
        "format": _format_lines(info),
        "size": _size_lines(info),
        "external_data": [
            f"{name} (missing)" if name in findings.missing_files else name
            for name in info.external_files
        ],
        "operators": [f"{count:6,} {name}" for name, count in info.operators.items()],
        "rewrites": [f"{count:6,} {name}" for name, count in (findings.rewrites or {}).items()],
        "this_runtime_lacks": findings.unsupported or (),
        "placement": [] if findings.placement is None else str(findings.placement).splitlines(),
    }
    print_sections({title: list(map(short, lines)) for title, lines in sections.items()})
    if findings.load_error:
        cause = re.sub(_ERROR_PREFIX, "", findings.load_error)
        print(f"The model does not load: {short(cause, most=1000)}")


def _format_lines(info: ModelInfo) -> list[str]:
    if info.ir_version is None:
        return ["ORT"]
    lines = [f"IR version {info.ir_version}"]
    for domain, version in info.opsets.items():
        lines.append(f"opset {version} of {domain or 'ai.onnx'}")
    return lines


def _size_lines(info: ModelInfo) -> list[str]:
    lines = [f"{_byte_count(info.file_bytes)} file"]
    if info.parameter_count:
        lines.append(
            f"{info.parameter_count:,} parameters in {_byte_count(info.weight_bytes or 0)}"
        )
    return lines


def _byte_count(size: int) -> str:
    for unit, scale in ("GB", 10**9), ("MB", 10**6), ("KB", 10**3):
        if size >= scale:
            whole, tenths = divmod(size * 10 // scale, 10)
            return f"{whole:,}.{tenths} {unit}"
    return f"{size} B"


def devices(arguments: argparse.Namespace) -> int:
    """Show the runtime library in use, its version, its providers and their devices."""
    env = OrtEnv.instance()
    sections = {
        "library": printable(str(env.library_path)),
        "version": env.version,
        "providers": list(env.providers),
        "devices": list(env.devices),
    }
    if problem := env.install_problem:
        sections["install_problem"] = printable(problem)
    if arguments.json:
        print_json(sections)
    else:
        print_sections(sections)
    return 0
