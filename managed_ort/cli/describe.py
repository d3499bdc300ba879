"""`inspect` and `devices`."""

import argparse
import enum
import json
from collections.abc import Iterable, Mapping

from managed_ort import OrtEnv
from managed_ort._untyped import Reflected
from managed_ort.cli.sessions import open_session
from managed_ort.errors import printable


def inspect(arguments: argparse.Namespace) -> None:
    """Show a model's inputs, outputs, overridable initializers and metadata."""
    with open_session(arguments, graph_optimization="disabled") as session:  # it loads faster
        sections: dict[str, Reflected] = {
            "inputs": list(session.input_metadata.values()),
            "outputs": list(session.output_metadata.values()),
            "overridable_initializers": list(session.overridable_initializer_metadata.values()),
            "model": session.model_metadata,
        }
    _show(sections, arguments.json)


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
    _show(sections, arguments.json)


def _show(sections: Mapping[str, object], as_json: bool) -> None:
    if as_json:
        print(json.dumps(_plain(sections), indent=2).replace("\x7f", "\\u007f"))
        return
    for title, content in sections.items():
        lines: Iterable[object] = (
            content if isinstance(content, list) else str(content).splitlines()
        )
        if lines:
            print(f"{title.replace('_', ' ').capitalize()}:", *lines, sep="\n  ")


def _plain(value: Reflected) -> object:
    import attrs  # which would slow the other commands

    if attrs.has(type(value)):
        value = attrs.asdict(value, recurse=False)
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return str(value) if isinstance(value, enum.Enum) else value
