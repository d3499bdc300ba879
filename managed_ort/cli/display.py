"""Printing what may hold a model's text."""

import enum
import json
from collections.abc import Mapping

from managed_ort._untyped import Reflected
from managed_ort.errors import printable

_WIDEST, _KEPT_AT_THE_END = 160, 30


def short(text: object) -> str:
    """One line of limited length. The end stays, since names often differ only there."""
    line = printable(str(text))
    if len(line) <= _WIDEST:
        return line
    gap = f" ... ({len(line):,} characters) ... "
    return line[: _WIDEST - _KEPT_AT_THE_END - len(gap)] + gap + line[-_KEPT_AT_THE_END:]


def print_json(report: Mapping[str, object]) -> None:
    print(json.dumps(_plain(report), indent=2).replace("\x7f", "\\u007f"))


def print_sections(sections: Mapping[str, object]) -> None:
    """Each under its title: a list with an item to a line, and anything else as it prints."""
    for title, content in sections.items():
        lines = content if isinstance(content, list) else str(content).splitlines()
        if lines:
            print(f"{title.replace('_', ' ').capitalize()}:", *lines, sep="\n  ")


def _plain(value: Reflected) -> object:
    import attrs  # which would slow the other commands

    if attrs.has(type(value)):
        value = attrs.asdict(value, recurse=False)
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return str(value) if isinstance(value, enum.Enum) else value
