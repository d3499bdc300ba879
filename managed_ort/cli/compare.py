"""`compare`."""

import argparse
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

import managed_ort
from managed_ort import InferenceSession, InvalidArgumentError, OnnxRuntimeError
from managed_ort._untyped import UserData
from managed_ort.cli import generated, sessions
from managed_ort.cli.differences import Difference, Tolerance, between
from managed_ort.cli.display import short
from managed_ort.cli.input_files import read_inputs
from managed_ort.errors import printable


class _Side(NamedTuple):
    model: str | bytes
    arguments: argparse.Namespace
    placement: dict[str, UserData]  # in place of that of the flags

    def open(self, extra_outputs: Sequence[str] = ()) -> InferenceSession:
        options = sessions.options_of(self.arguments, extra_outputs=extra_outputs, **self.placement)
        return InferenceSession(self.model, options)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("other", metavar="OTHER", nargs="?", help="the second model; by default, the first again")
    sessions.add_placement(parser, "-b", "for the second model alone, ")
    add("--atol", type=tolerance, default=1e-4, help="the absolute tolerance (default 1e-4)")
    add("--rtol", type=tolerance, default=1e-3, help="the relative tolerance (default 1e-3)")
    add("--all-tensors", action="store_true", help="also find the first tensor that differs")


def tolerance(text: str) -> float:
    if not 0 <= float(text) < float("inf"):
        raise ValueError(text)
    return float(text)


def compare(arguments: argparse.Namespace) -> int:
    """Run two models, or one on two providers, and show how far their results differ."""
    a, b = _sides(arguments)
    allowed, timeout = Tolerance(arguments.atol, arguments.rtol), arguments.timeout
    with a.open() as first, b.open() as second:
        given = read_inputs(arguments.input, first)
        made = generated.generate(first, arguments, given)
        feeds = given | made, _adapted(given | made, first, second)
        with generated.blamed(first, made):
            ours = first.run(feeds[0], timeout=timeout).to_dict()
        try:
            theirs = second.run(feeds[1], timeout=timeout).to_dict()
        except OnnxRuntimeError as error:
            raise OnnxRuntimeError(f"the second model: {error}") from None
    for label, session in ("A", first), ("B", second):
        print(f"{label}: {', '.join(session.providers)}")
    for name, array in made.items():
        print("Generated:", short(name), list(array.shape))
    differences = _of_outputs(ours, theirs, allowed)
    for name, difference in differences:
        print(f"{short(name)}: {difference}")
    parted = arguments.all_tensors and _show_where_they_part((a, b), feeds, allowed, timeout)
    return int(parted or any(difference.matters for _, difference in differences))


def _sides(arguments: argparse.Namespace) -> tuple[_Side, _Side]:
    placement = {"providers": arguments.provider_b, "device": arguments.device_b}
    if arguments.other is None and not any(placement.values()):
        raise InvalidArgumentError("name a second model, or give --provider-b or --device-b")
    model = sessions.rereadable(arguments.model)
    other = model if arguments.other is None else sessions.rereadable(arguments.other)
    moved = placement if any(placement.values()) else {}
    return _Side(model, arguments, {}), _Side(other, arguments, moved)


def _paired(ours: Sequence[str], theirs: Sequence[str]) -> dict[str, str]:
    """Names are paired with their like. If as many are left on each side, those pair in order."""
    common = set(ours) & set(theirs)
    left = [[name for name in names if name not in common] for names in (ours, theirs)]
    renamed = dict(zip(*left, strict=True)) if len(left[0]) == len(left[1]) else {}
    return {name: renamed.get(name, name) for name in ours if name in common or renamed}


def _adapted(
    feed: Mapping[str, UserData], first: InferenceSession, second: InferenceSession
) -> dict[str, UserData]:
    """The same inputs under the second model's names, and in its precision."""
    names, adapted = _paired(first.input_names, second.input_names), {}
    nodes = {**second.overridable_initializer_metadata, **second.input_metadata}
    for name, data in feed.items():
        if node := nodes.get(names.get(name, name)):
            recast = isinstance(data, np.ndarray) and data.dtype != object and node.dtype
            if recast and "float" in data.dtype.name and "float" in recast.name:
                with np.errstate(over="ignore"):
                    data = data.astype(recast, copy=False)
            elif recast and data.dtype != recast:
                data = data.tolist()  # which is refused if a value does not fit
            adapted[node.name] = data
    return adapted


def _of_outputs(
    ours: Mapping[str, UserData], theirs: Mapping[str, UserData], allowed: Tolerance
) -> list[tuple[str, Difference]]:
    pairs = _paired(list(ours), list(theirs))
    rows = [
        (
            name if name == other else f"{name} and {other}",
            between(ours[name], theirs[other], allowed),
        )
        for name, other in pairs.items()
    ]
    for label, names, matched in ("A", ours, set(pairs)), ("B", theirs, set(pairs.values())):
        alone = Difference(mismatch=f"only {label} has it")
        rows += [(name, alone) for name in names if name not in matched]
    return rows


def _show_where_they_part(
    sides: tuple[_Side, _Side],
    feeds: Sequence[Mapping[str, UserData]],
    allowed: Tolerance,
    timeout: float | None,
) -> bool:
    """In sessions of their own, since the optimiser cannot fuse away a tensor that is an output."""
    producers, others = (managed_ort.ModelInfo.read(side.model).producers for side in sides)
    if not (names := [name for name in producers if name in others]):
        raise InvalidArgumentError(
            "--all-tensors needs ONNX files with some tensor names in common"
        )
    results = []
    for side, feed in zip(sides, feeds, strict=True):
        with side.open(names) as session:
            results.append(session.run(feed, names, timeout=timeout))
    found = [between(a.to_python(), b.to_python(), allowed) for a, b in zip(*results, strict=True)]
    parted = [(name, each) for name, each in zip(names, found, strict=True) if each.matters]
    print(f"Tensors: {len(parted):,} of the {len(names):,} that both compute differ")
    for name, difference in parted[:1]:
        print(f"First: {short(name)}, from {printable(producers[name])}: {difference}")
    return bool(parted)
