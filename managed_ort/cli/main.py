"""The entry point, which parses the command line and turns an error into an exit status."""

import argparse
import importlib.metadata
import io
import logging
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from managed_ort import OnnxRuntimeError
from managed_ort.cli import bench, compare, describe, display, run
from managed_ort.errors import printable

_COMMANDS = (
    (describe.inspect, describe.add_inspect_arguments),
    (run.run, run.add_arguments),
    (bench.bench, bench.add_arguments),
    (compare.compare, compare.add_arguments),
    (describe.devices, display.add_json_argument),
)
_INTERRUPTED = 130  # The status that shells give to a program that Ctrl-C has ended.


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """Report a wrong flag in one line, without the usage text."""
        self.exit(2, f"{self.prog}: error: {printable(message)} (see --help)\n")


class _ShowVersion(argparse.Action):
    """Looks the version up only when `--version` is given, because that searches `sys.path`."""

    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> NoReturn:
        try:
            version = importlib.metadata.version("managed-ort")
        except importlib.metadata.PackageNotFoundError:
            version = "(not installed)"
        print("managed-ort", version)
        parser.exit()


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="managed-ort", description="Inspect, run, time and compare ONNX models.")
    parser.add_argument("--version", action=_ShowVersion, nargs=0, help="show the version and exit")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for command, add_arguments in _COMMANDS:
        summary = command.__doc__
        subparser = subparsers.add_parser(command.__name__, help=summary, description=summary)
        subparser.set_defaults(command=command)
        add_arguments(subparser)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    arguments = _parser().parse_args(argv)
    logging.basicConfig(format="managed-ort: %(message)s")
    try:
        status: int = arguments.command(arguments)
        print(end="", flush=True)  # A closed pipe must fail here, where we can handle it.
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        # The reader has gone, as `| head` does. Python flushes stdout again at exit, and would
        # print that failure, so stdout now goes nowhere.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (OnnxRuntimeError, OSError, MemoryError) as error:
        print(f"managed-ort: error: {printable(str(error) or 'out of memory')}", file=sys.stderr)
        return 1
    return status
