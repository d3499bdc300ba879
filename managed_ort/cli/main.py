"""The command line's grammar, and how it ends."""

import argparse
import io
import logging
import os
import sys
from collections.abc import Callable, Sequence
from typing import NoReturn

from managed_ort import OnnxRuntimeError
from managed_ort.cli import bench, compare, describe, generated, run, sessions
from managed_ort.errors import printable


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {printable(message)} (see --help)\n")


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> NoReturn:
        from importlib import metadata  # which would slow every command

        found = (each.version for each in metadata.distributions(name="managed-ort"))
        print("managed-ort", next(found, "(not installed)"))
        parser.exit()


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="managed-ort", description="Inspect, run, time and compare ONNX models.")
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(action: Callable[[argparse.Namespace], int | None]) -> argparse.ArgumentParser:
        sub = commands.add_parser(action.__name__, help=action.__doc__, description=action.__doc__)
        sub.set_defaults(action=action)
        return sub

    inspect, running, timing, comparing, devices = map(
        command, (describe.inspect, run.run, bench.bench, compare.compare, describe.devices)
    )
    for sub in inspect, running, timing, comparing:
        sessions.add_arguments(sub)
    for sub in inspect, timing, devices:
        sub.add_argument("--json", action="store_true", help="print JSON")
    for sub in running, timing, comparing:
        sub.add_argument(
            "--input",
            action="append",
            default=[],
            metavar="NAME=FILE",
            help="one input from a .npy or .json file, or a literal such as sr=16000; "
            "without NAME=, a .npz or .json file of many",
        )
    for sub in timing, comparing:
        generated.add_arguments(sub)
    running.add_argument(
        "--tensor",
        action="append",
        default=[],
        metavar="NAME",
        help="a tensor from inside the graph, to give as an output too",
    )
    running.add_argument("--output", metavar="FILE.npz", help="save the results here")
    for sub in running, comparing:
        sub.add_argument("--timeout", type=float, metavar="SECONDS", help="give up after this long")
    bench.add_arguments(timing)
    compare.add_arguments(comparing)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    arguments = _parser().parse_args(argv)
    logging.basicConfig(format="managed-ort: %(message)s")
    try:
        status: int | None = arguments.action(arguments)
        print(end="", flush=True)
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as under `| head`; the flush at exit must not fail again
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (OnnxRuntimeError, OSError, MemoryError) as error:
        print(f"managed-ort: error: {printable(str(error) or 'out of memory')}", file=sys.stderr)
        return 1
    return status or 0
