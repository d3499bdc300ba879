"""`run`."""

import argparse
import reprlib

import numpy as np

from managed_ort._untyped import UserData
from managed_ort.cli import output_files
from managed_ort.cli.input_files import files_named, read_inputs
from managed_ort.cli.sessions import open_session
from managed_ort.errors import printable

_SHOWN = 6


def run(arguments: argparse.Namespace) -> None:
    """Run a model once, and summarise or save its results."""
    with open_session(arguments, extra_outputs=arguments.tensor) as session:
        path = None
        if arguments.output is not None:
            read = [*session.files, *files_named(arguments.input, session)]
            path = output_files.destination(arguments.output, read)
        results = session.run(read_inputs(arguments.input, session), timeout=arguments.timeout)
        outputs = results.to_dict()
    if path:
        output_files.write(path, outputs)
        return
    for name, value in outputs.items():
        print(printable(f"{name}: {_summary(value)}"))


def _summary(value: UserData) -> str:
    if isinstance(value, list):
        return f"sequence of {len(value)}" + (f", first {_summary(value[0])}" if value else "")
    if hasattr(value, "toarray"):
        return f"sparse {list(value.shape)}, storing {_summary(value.data)}"
    if not isinstance(value, np.ndarray):
        return "empty" if value is None else reprlib.repr(value)
    more = " ..." if value.size > _SHOWN else ""
    if value.dtype == object:
        first = " ".join(map(reprlib.repr, value.flat[:_SHOWN]))
        return f"string{list(value.shape)} = {first}{more}"
    numbers = output_files.storable(value)
    text = f"{value.dtype.name}{list(value.shape)} = {' '.join(map(str, numbers.flat[:_SHOWN]))}"
    if more:
        with np.errstate(all="ignore"):
            mean = numbers.mean(dtype=np.float64)
        text += f"{more} (min {numbers.min()!s}, mean {mean:.6g}, max {numbers.max()!s})"
    return text
