"""The flags that say how a model is opened."""

import argparse

from managed_ort import InferenceSession, SessionOptions
from managed_ort._untyped import UserData


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="an ONNX file")
    where = parser.add_mutually_exclusive_group()
    for flag, example in ("--provider", "trt,cuda,cpu"), ("--device", "npu,gpu,cpu"):
        where.add_argument(
            flag,
            action="extend",
            type=lambda names: [name.strip() for name in names.split(",")],
            metavar="NAMES",
            help=f"in priority order, such as {example}",
        )
    parser.add_argument("--threads", type=int, metavar="N", help="intra-op threads")


def open_session(arguments: argparse.Namespace, **more: UserData) -> InferenceSession:
    options = SessionOptions(
        providers=arguments.provider,
        device=arguments.device,
        intra_op_threads=arguments.threads,
        **more,
    )
    return InferenceSession(arguments.model, options)
