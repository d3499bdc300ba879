"""The `compare` command."""

import argparse
import math
from collections.abc import Collection, Mapping, Sequence

import attrs
import numpy as np

from managed_ort import (
    InferenceSession,
    InvalidArgumentError,
    ModelInfo,
    OnnxRuntimeError,
    SessionOptions,
)
from managed_ort._untyped import DType, UserData
from managed_ort.cli import data_files, generated, inputs, sessions
from managed_ort.cli.differences import Difference, Tolerance, between
from managed_ort.cli.display import short
from managed_ort.errors import listing, printable

Values = Mapping[str, UserData]


@attrs.frozen
class _Side:
    """One of the two runs that are compared."""

    model: str | bytes
    options: SessionOptions
    feed: Values


def add_arguments(parser: argparse.ArgumentParser) -> None:
    sessions.add_arguments(parser)
    inputs.add_arguments(parser)
    generated.add_arguments(parser)
    sessions.add_side_arguments(parser, sessions.SECOND_SIDE)
    add = parser.add_argument
    add("other", metavar="OTHER", nargs="?", help="the second model; by default, the first again")
    add("--expected", metavar="FILE.npz", help="compare with saved outputs, not with a second run")
    add("--atol", type=tolerance, default=1e-4, help="the absolute tolerance (default 1e-4)")
    add("--rtol", type=tolerance, default=1e-3, help="the relative tolerance (default 1e-3)")
    add("--all-tensors", action="store_true", help="also find the first tensor that differs")
    add("--timeout", type=float, metavar="SECONDS", help="cancel a run after this long")


def tolerance(argument: str) -> float:
    value = float(argument)
    if not 0 <= value < math.inf:
        raise ValueError(argument)
    return value


def compare(arguments: argparse.Namespace) -> int:
    """Show how far a model's results are from another model's, another setup's, or saved ones."""
    allowed = Tolerance(absolute=arguments.atol, relative=arguments.rtol)
    second_fields = sessions.side_fields(arguments, sessions.SECOND_SIDE)
    has_second_side = arguments.other is not None or bool(second_fields)
    if arguments.expected is not None:
        if has_second_side or arguments.all_tensors or arguments.dim or arguments.shape:
            raise InvalidArgumentError(
                "--expected compares one run on given inputs with a file. It cannot be used with a "
                "second model, a flag that ends in -b, --all-tensors, --dim or --shape"
            )
        agree = _compare_with_file(arguments, allowed)
    elif has_second_side:
        agree = _compare_two_runs(arguments, second_fields, allowed)
    else:
        raise InvalidArgumentError(
            "name a second model, or give --expected, or a flag for the second side such as "
            "--provider-b or --graph-optimization-b"
        )
    return 0 if agree else 1


def _compare_with_file(arguments: argparse.Namespace, allowed: Tolerance) -> bool:
    with InferenceSession(arguments.model, sessions.options_of(arguments)) as session:
        expected = _read_expected(arguments.expected, session)
        feed = inputs.read_inputs(arguments.input, session)
        actual = session.run(feed, timeout=arguments.timeout).to_dict()
    pairs = _pair_names(expected, actual)
    if not pairs:
        raise InvalidArgumentError(
            f"{arguments.expected!r} holds {listing(expected) or 'no outputs'}, and the model "
            f"gives {listing(actual)}. Save each array under the name of its output"
        )
    print(f"A: {printable(arguments.expected)}")
    print(f"B: {', '.join(session.providers)}")
    # A file often has only the outputs that matter, such as a decoder's logits.
    paired_outputs = {name: actual[name] for name in pairs.values()}
    agree = _show_outputs(expected, paired_outputs, allowed)
    for name in actual:
        if name not in paired_outputs:
            print(f"{short(name)}: not in the file")
    return agree


def _read_expected(argument: str, session: InferenceSession) -> dict[str, UserData]:
    saved = data_files.read(data_files.path_of(argument))
    if isinstance(saved, np.ndarray):
        expected = {argument: saved}
    elif isinstance(saved, data_files.Archive):
        outputs = session.output_metadata
        input_names = inputs.input_nodes(session)
        names = saved.value_names({*outputs, *input_names})
        # The file may hold the inputs too.
        names = [name for name in names if name in outputs or name not in input_names]
        expected = {name: saved.value(name) for name in names}
    else:
        raise InvalidArgumentError(
            f"--expected takes a .npz or .npy file, and {argument!r} is JSON"
        )
    return {name: _comparable(name, value) for name, value in expected.items()}


def _comparable(name: str, saved: UserData) -> UserData:
    """A saved value in the form that a run gives, where strings are objects."""
    if not isinstance(saved, np.ndarray) or saved.dtype.kind in "biufO":
        return saved
    if saved.dtype.kind == "U":
        return saved.astype(object)
    if saved.dtype.kind == "S":
        return np.char.decode(saved, "utf-8", "replace").astype(object)
    raise InvalidArgumentError(
        f"--expected: {name!r} holds {saved.dtype} elements. Save real numbers or strings, and "
        "convert bfloat16 to float32 first"
    )


def _compare_two_runs(
    arguments: argparse.Namespace, second_fields: Values, allowed: Tolerance
) -> bool:
    model_a = sessions.rereadable(arguments.model)
    model_b = model_a if arguments.other is None else sessions.rereadable(arguments.other)
    options_a = sessions.options_of(arguments)
    options_b = sessions.options_of(arguments, **second_fields)
    with (
        InferenceSession(model_a, options_a) as session_a,
        InferenceSession(model_b, options_b) as session_b,
    ):
        given = inputs.read_inputs(arguments.input, session_a)
        examples = generated.generate(session_a, arguments, given)
        feed_a = given | examples
        feed_b = _feed_for_second(feed_a, session_a, session_b)
        with generated.explaining_failure(session_a, examples):
            outputs_a = session_a.run(feed_a, timeout=arguments.timeout).to_dict()
        try:
            outputs_b = session_b.run(feed_b, timeout=arguments.timeout).to_dict()
        except OnnxRuntimeError as error:
            raise OnnxRuntimeError(f"the second model: {error}") from None
    print(f"A: {', '.join(session_a.providers)}")
    print(f"B: {', '.join(session_b.providers)}")
    for name, example in examples.items():
        print("Generated:", short(name), list(example.shape))
    agree = _show_outputs(outputs_a, outputs_b, allowed)
    if arguments.all_tensors:
        side_a = _Side(model_a, options_a, feed_a)
        side_b = _Side(model_b, options_b, feed_b)
        agree &= _show_first_difference(side_a, side_b, allowed, arguments.timeout)
    return agree


def _pair_names(names_a: Collection[str], names_b: Collection[str]) -> dict[str, str]:
    """Pair equal names. If both sides then have the same number left, pair those in order."""
    only_a = [name for name in names_a if name not in names_b]
    only_b = [name for name in names_b if name not in names_a]
    renamed = dict(zip(only_a, only_b, strict=True)) if len(only_a) == len(only_b) else {}
    return {name: renamed.get(name, name) for name in names_a if name in names_b or name in renamed}


def _feed_for_second(feed: Values, first: InferenceSession, second: InferenceSession) -> Values:
    """The same inputs, under the second model's names and in its element types."""
    pairs = _pair_names(first.input_metadata, second.input_metadata)
    nodes = inputs.input_nodes(second)
    second_feed = {}
    for name, data in feed.items():
        node = nodes.get(pairs.get(name, name))
        if node is not None:
            second_feed[node.name] = _converted(data, node.dtype)
    return second_feed


def _converted(data: UserData, dtype: DType | None) -> UserData:
    if not isinstance(data, np.ndarray) or dtype is None or data.dtype in (dtype, object):
        return data
    if "float" in data.dtype.name and "float" in dtype.name:
        with np.errstate(over="ignore"):
            return data.astype(dtype)
    return data.tolist()  # The session converts a list, and refuses a value that does not fit.


def _show_outputs(outputs_a: Values, outputs_b: Values, allowed: Tolerance) -> bool:
    """Print a line for each output, and return whether they all agree."""
    pairs = _pair_names(outputs_a, outputs_b)
    rows = []
    for name_a, name_b in pairs.items():
        label = name_a if name_a == name_b else f"{name_a} and {name_b}"
        rows.append((label, between(outputs_a[name_a], outputs_b[name_b], allowed)))
    for name in outputs_a:
        if name not in pairs:
            rows.append((name, Difference(mismatch="only A has it")))
    for name in outputs_b:
        if name not in pairs.values():
            rows.append((name, Difference(mismatch="only B has it")))
    for label, difference in rows:
        print(f"{short(label)}: {difference}")
    return all(difference.agrees for _, difference in rows)


def _show_first_difference(a: _Side, b: _Side, allowed: Tolerance, timeout: float | None) -> bool:
    """Compare every tensor that both models compute, and return whether they all agree."""
    producers_a = ModelInfo.read(a.model).producers
    producers_b = ModelInfo.read(b.model).producers
    names = [name for name in producers_a if name in producers_b]
    if not names:
        raise InvalidArgumentError(
            "--all-tensors needs ONNX files with some tensor names in common"
        )
    tensors_a = _compute(names, a, timeout)
    tensors_b = _compute(names, b, timeout)
    differences = {name: between(tensors_a[name], tensors_b[name], allowed) for name in names}
    differing = [name for name in names if not differences[name].agrees]
    print(f"Tensors: {len(differing):,} of the {len(names):,} that both compute differ")
    if differing:
        first = differing[0]
        print(f"First: {short(first)}, from {printable(producers_a[first])}: {differences[first]}")
    return not differing


def _compute(names: Sequence[str], side: _Side, timeout: float | None) -> Values:
    """Run in a new session. Extra outputs prevent fusions, so the main run must not have them."""
    options = attrs.evolve(side.options, extra_outputs=names)
    with InferenceSession(side.model, options) as session:
        return session.run(side.feed, names, timeout=timeout).to_dict()
