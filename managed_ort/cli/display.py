"""Prints reports. A model's text is escaped, so that it cannot control the terminal."""

import argparse
import enum
import json
from collections.abc import Mapping

import attrs

from managed_ort._untyped import Reflected
from managed_ort.errors import printable

_LONGEST_LINE = 160
_KEPT_AT_THE_END = 30


def add_json_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def short(text: object, most: int = _LONGEST_LINE) -> str:
    """One line of limited length. The middle is cut, because names often differ at the end."""
    line = printable(str(text))
    if len(line) <= most:
        return line
    gap = f" ... ({len(line):,} characters) ... "
    return line[: most - _KEPT_AT_THE_END - len(gap)] + gap + line[-_KEPT_AT_THE_END:]


def print_json(report: Mapping[str, object]) -> None:
    # json escapes every control character except DEL.
    print(json.dumps(_as_json_data(report), indent=2).replace("\x7f", "\\u007f"))


def print_sections(sections: Mapping[str, object]) -> None:
    """Print each section that is not empty under its title. A list has one item on each line."""
    for title, content in sections.items():
        lines = content if isinstance(content, list) else str(content).splitlines()
        if lines:
            print(f"{title.replace('_', ' ').capitalize()}:", *lines, sep="\n  ")


def _as_json_data(value: Reflected) -> object:
    if attrs.has(type(value)):
        value = attrs.asdict(value, recurse=False)
    if isinstance(value, Mapping):
        return {key: _as_json_data(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_json_data(item) for item in value]
    return str(value) if isinstance(value, enum.Enum) else value
