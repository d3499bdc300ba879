"""The `run` command."""

import argparse
import reprlib

import numpy as np

from managed_ort import InferenceSession, SparseArray
from managed_ort._untyped import Array, UserData
from managed_ort.cli import inputs, npz_files, sessions
from managed_ort.errors import printable

_ELEMENTS_SHOWN = 6


def add_arguments(parser: argparse.ArgumentParser) -> None:
    sessions.add_arguments(parser)
    inputs.add_arguments(parser)
    parser.add_argument(
        "--tensor",
        action="append",
        default=[],
        metavar="NAME",
        help="a tensor from inside the graph, to give as an output too",
    )
    parser.add_argument("--output", metavar="FILE.npz", help="save the results here")
    parser.add_argument(
        "--timeout", type=float, metavar="SECONDS", help="cancel the run after this long"
    )


def run(arguments: argparse.Namespace) -> int:
    """Run a model once, and summarise or save its results."""
    options = sessions.options_of(arguments, extra_outputs=arguments.tensor)
    with InferenceSession(arguments.model, options) as session:
        output_path = None
        if arguments.output is not None:
            files_read = [*session.files, *inputs.files_named(arguments.input, session)]
            output_path = npz_files.destination(arguments.output, files_read)
        feed = inputs.read_inputs(arguments.input, session)
        outputs = session.run(feed, timeout=arguments.timeout).to_dict()
    if output_path is not None:
        npz_files.write(output_path, outputs)
    else:
        for name, value in outputs.items():
            print(printable(f"{name}: {_summary(value)}"))
    return 0


def _summary(value: UserData) -> str:
    if isinstance(value, np.ndarray):
        return _summary_of_array(value)
    if isinstance(value, SparseArray):
        return f"sparse {list(value.shape)}, storing {_summary(value.data)}"
    if isinstance(value, list):
        first = f", first {_summary(value[0])}" if value else ""
        return f"sequence of {len(value)}{first}"
    return "empty" if value is None else reprlib.repr(value)


def _summary_of_array(array: Array) -> str:
    is_cut = array.size > _ELEMENTS_SHOWN
    if array.dtype == object:
        first = " ".join(map(reprlib.repr, array.flat[:_ELEMENTS_SHOWN]))
        return f"string{list(array.shape)} = {first}{' ...' if is_cut else ''}"
    numbers = npz_files.widened(array)
    first = " ".join(map(str, numbers.flat[:_ELEMENTS_SHOWN]))
    text = f"{array.dtype.name}{list(array.shape)} = {first}"
    if is_cut:
        with np.errstate(all="ignore"):
            mean = numbers.mean(dtype=np.float64)
        text += f" ... (min {numbers.min()!s}, mean {mean:.6g}, max {numbers.max()!s})"
    return text
