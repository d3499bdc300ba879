"""`inspect` and `devices`."""

import argparse
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import managed_ort
from managed_ort import LibraryError, OrtEnv
from managed_ort.cli import sessions
from managed_ort.cli.display import print_json, print_sections, short
from managed_ort.errors import printable

if TYPE_CHECKING:
    from managed_ort import ModelInfo


def inspect(arguments: argparse.Namespace) -> None:
    """Show what a model takes, gives and holds, what this runtime lacks, and where it runs."""
    model, options = sessions.rereadable(arguments.model), sessions.options_of(arguments)
    info = managed_ort.ModelInfo.read(model, options)
    try:
        unsupported = list(managed_ort.find_unsupported(model, options))
    except LibraryError as error:
        print(f"managed-ort: support is not checked: {printable(str(error))}", file=sys.stderr)
        unsupported = None
    placement = None
    if (arguments.provider or arguments.device) and not unsupported:
        with managed_ort.InferenceSession(model, options) as session:
            placement = session.placement
    nodes = {
        "inputs": list(info.input_metadata.values()),
        "outputs": list(info.output_metadata.values()),
        "overridable_initializers": list(info.overridable_initializer_metadata.values()),
    }
    folder = Path(os.path.expanduser(arguments.model)).parent
    missing = [name for name in info.external_files if not os.path.exists(folder / name)]  # noqa: PTH110 (this one never raises)
    if arguments.json:
        names = "ir_version opsets operators parameter_count weight_bytes file_bytes external_files"
        contents = {name: getattr(info, name) for name in f"{names} tensor_names".split()}
        lacking = {"missing_files": missing, "unsupported": unsupported, "placement": placement}
        print_json({**nodes, "model": info.model_metadata, **contents, **lacking})
        return
    sections: dict[str, list[object]] = {
        **{title: [*each] for title, each in nodes.items()},
        "model": [*str(info.model_metadata).splitlines()],
        "format": [*_format(info)],
        "size": [*_sizes(info)],
        "external_data": [name + " (missing)" * (name in missing) for name in info.external_files],
        "operators": [f"{count:6,} {name}" for name, count in info.operators.items()],
        "this_runtime_lacks": [*(unsupported or ())],
        "placement": [*str(placement or "").splitlines()],
    }
    print_sections({title: list(map(short, lines)) for title, lines in sections.items()})


def _format(info: "ModelInfo") -> list[str]:
    if info.ir_version is None:
        return ["ORT"]
    opsets = [
        f"opset {version} of {domain or 'ai.onnx'}" for domain, version in info.opsets.items()
    ]
    return [f"IR version {info.ir_version}", *opsets]


def _sizes(info: "ModelInfo") -> list[str]:
    weights = f"{info.parameter_count or 0:,} parameters in {_amount(info.weight_bytes or 0)}"
    return [f"{_amount(info.file_bytes)} file", *[weights] * bool(info.parameter_count)]


def _amount(size: int) -> str:
    for unit, scale in ("GB", 10**9), ("MB", 10**6), ("KB", 10**3):
        if size >= scale:
            return f"{size // scale:,}.{size % scale * 10 // scale} {unit}"
    return f"{size} B"


def devices(arguments: argparse.Namespace) -> None:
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
    (print_json if arguments.json else print_sections)(sections)
