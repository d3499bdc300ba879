"""The flags that say how a model is opened."""

import argparse
import os
from pathlib import Path

from managed_ort import InferenceSession, SessionOptions
from managed_ort._untyped import UserData


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="an ONNX file")
    add_placement(parser)
    parser.add_argument("--threads", type=int, metavar="N", help="intra-op threads")
    parser.add_argument(
        "--custom-ops",
        action="append",
        default=[],
        metavar="LIBRARY",
        help="a shared library of custom operators",
    )


def add_placement(parser: argparse.ArgumentParser, suffix: str = "", whose: str = "") -> None:
    where = parser.add_mutually_exclusive_group()
    for flag, example in ("--provider", "trt,cuda,cpu"), ("--device", "npu,gpu,cpu"):
        where.add_argument(
            flag + suffix,
            action="extend",
            type=lambda names: [name.strip() for name in names.split(",")],
            metavar="NAMES",
            help=f"{whose}in priority order, such as {example}",
        )


def options_of(arguments: argparse.Namespace, **more: UserData) -> SessionOptions:
    flagged = {
        "providers": arguments.provider,
        "device": arguments.device,
        "intra_op_threads": arguments.threads,
        "custom_op_libraries": arguments.custom_ops,
    }
    return SessionOptions(**flagged | more)


def open_session(arguments: argparse.Namespace, **more: UserData) -> InferenceSession:
    return InferenceSession(arguments.model, options_of(arguments, **more))


def rereadable(spelled: str) -> str | bytes:
    """A model's path, or its bytes if that is a pipe, which can be read only once."""
    path = Path(os.path.expanduser(spelled))
    return path.read_bytes() if path.is_fifo() or path.is_char_device() else spelled
