"""The flags that say how a model is opened."""

import argparse

from managed_ort import GraphOptimization, SessionOptions
from managed_ort._untyped import UserData
from managed_ort.cli.data_files import path_of

SECOND_SIDE = "-b"  # The suffix of the flags that apply only to the second side of `compare`.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="an ONNX file")
    add_side_arguments(parser)
    parser.add_argument("--threads", type=int, metavar="N", help="intra-op threads")
    parser.add_argument(
        "--custom-ops",
        action="append",
        default=[],
        metavar="LIBRARY",
        help="a shared library of custom operators",
    )


def add_side_arguments(parser: argparse.ArgumentParser, suffix: str = "") -> None:
    """Add the flags that the two sides of `compare` can set differently."""
    scope = "for the second side alone, " if suffix else ""
    placement = parser.add_mutually_exclusive_group()
    for flag, example in ("--provider", "trt,cuda,cpu"), ("--device", "npu,gpu,cpu"):
        placement.add_argument(
            flag + suffix,
            action="extend",
            type=lambda names: [name.strip() for name in names.split(",")],
            metavar="NAMES",
            help=f"{scope}in priority order, such as {example}",
        )
    parser.add_argument(
        "--graph-optimization" + suffix,
        type=str.lower,
        choices=[level.name.lower() for level in GraphOptimization],
        help=f"{scope}how far the runtime optimises the graph",
    )
    parser.add_argument(
        "--rewrite" + suffix,
        action=argparse.BooleanOptionalAction,
        help=f"{scope}whether managed_ort rewrites slow patterns (it does by default)",
    )


def side_fields(arguments: argparse.Namespace, suffix: str = "") -> dict[str, UserData]:
    """The fields of `SessionOptions` that one side's flags set."""

    def flag(name: str) -> UserData:
        return getattr(arguments, name + suffix.replace("-", "_"))

    fields = {}
    if flag("provider") or flag("device"):
        fields["providers"] = flag("provider")
        fields["device"] = flag("device")
    if flag("graph_optimization"):
        fields["graph_optimization"] = flag("graph_optimization")
    if flag("rewrite") is not None:
        fields["rewrite"] = flag("rewrite")
    return fields


def options_of(arguments: argparse.Namespace, **overrides: UserData) -> SessionOptions:
    return SessionOptions(
        intra_op_threads=arguments.threads,
        custom_op_libraries=arguments.custom_ops,
        **(side_fields(arguments) | overrides),
    )


def rereadable(argument: str) -> str | bytes:
    """A model's path. If that is a pipe, which can be read only once, the model's bytes."""
    path = path_of(argument)
    return path.read_bytes() if path.is_fifo() or path.is_char_device() else argument
