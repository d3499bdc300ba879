"""The command line's grammar, and how it ends."""

import argparse
import io
import logging
import os
import sys
from collections.abc import Callable, Sequence
from typing import NoReturn

from managed_ort import OnnxRuntimeError
from managed_ort.cli import bench, describe, run, sessions
from managed_ort.errors import printable


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {printable(message)} (see --help)\n")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="managed-ort", description="Inspect, run and time ONNX models.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(action: Callable[[argparse.Namespace], None]) -> argparse.ArgumentParser:
        sub = commands.add_parser(action.__name__, help=action.__doc__, description=action.__doc__)
        sub.set_defaults(action=action)
        return sub

    inspect, running, timing, devices = map(
        command, (describe.inspect, run.run, bench.bench, describe.devices)
    )
    for sub in inspect, running, timing:
        sessions.add_arguments(sub)
    for sub in inspect, devices:
        sub.add_argument("--json", action="store_true", help="print JSON")
    for sub in running, timing:
        sub.add_argument(
            "--input",
            action="append",
            default=[],
            metavar="NAME=FILE",
            help="one input from a .npy or .json file; without NAME=, a .npz or .json file of many",
        )
    running.add_argument("--output", metavar="FILE.npz", help="save the results here")
    running.add_argument("--timeout", type=float, metavar="SECONDS", help="give up after this long")
    bench.add_arguments(timing)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    arguments = _parser().parse_args(argv)
    logging.basicConfig(format="managed-ort: %(message)s")
    try:
        arguments.action(arguments)
        print(end="", flush=True)
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as under `| head`; the flush at exit must not fail again
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (OnnxRuntimeError, OSError, MemoryError) as error:
        print(f"managed-ort: error: {printable(str(error) or 'out of memory')}", file=sys.stderr)
        return 1
    return 0
