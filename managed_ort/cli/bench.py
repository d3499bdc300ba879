"""`bench`."""

import argparse
import array
import collections
import json
import math
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from managed_ort import (
    InferenceSession,
    InvalidArgumentError,
    NodeMetadata,
    OnnxRuntimeError,
    OnnxValueType,
)
from managed_ort._untyped import UserData
from managed_ort.cli.input_files import read_inputs
from managed_ort.cli.sessions import open_session
from managed_ort.errors import printable, unknown_name

_MOST_RUNS = 10_000_000
_MOST_GENERATED_ELEMENTS = 2**31
_WARM_UP_RUNS, _PROFILED_RUNS, _SHOWN_OPERATORS = 5, 20, 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--dim",
        action="append",
        default=[],
        type=dimension,
        metavar="NAME=N",
        help="the size of a named dimension in generated inputs; free ones are otherwise 1",
    )
    add("--seconds", type=seconds, default=3.0, help="how long to measure (default 3)")
    add("--timeout", type=seconds, default=60.0, help="the limit for the first run (default 60)")
    add("--profile", action="store_true", help="also list the slowest operators")


def dimension(text: str) -> tuple[str, int]:
    name, _, size = text.rpartition("=")
    if not name or int(size) < 0:
        raise ValueError(text)
    return name, int(size)


def seconds(text: str) -> float:
    if not 0 < float(text) < float("inf"):
        raise ValueError(text)
    return float(text)


def bench(arguments: argparse.Namespace) -> None:
    """Time a model, on generated inputs where none are given."""
    started = time.perf_counter()
    with open_session(arguments) as session:
        loaded = time.perf_counter() - started
        given = read_inputs(arguments.input, session)
        generated = _generate(session, dict(arguments.dim), given)
        feed = given | generated
        started = time.perf_counter()
        try:
            session.run(feed, timeout=arguments.timeout)
        except OnnxRuntimeError as error:
            hint = " (generated inputs may not suit this model: see --input and --dim)"
            raise OnnxRuntimeError(f"{error}{hint * bool(generated)}") from None
        first = time.perf_counter() - started
        latencies = _measure(session, feed, arguments.seconds)
    print("Providers: ", ", ".join(session.providers))
    for name, value in generated.items():
        print("Generated: ", printable(name), list(value.shape))
    print("Load:      ", _duration(loaded))
    print("First run: ", _duration(first))
    ranks = {"min": 0, "p50": 50, "p90": 90, "p99": 99, "max": 100}
    marks = [f"{rank} {_duration(np.percentile(latencies, at))}" for rank, at in ranks.items()]
    print("Latency:   ", ", ".join(marks))
    print(f"Throughput: {len(latencies) / sum(latencies):,.1f} runs/s over {len(latencies):,} runs")
    if arguments.profile:
        _profile(arguments, feed, min(len(latencies), _PROFILED_RUNS))


def _generate(
    session: InferenceSession, sizes: dict[str, int], given: dict[str, UserData]
) -> dict[str, UserData]:
    nodes = session.input_metadata.values()
    known = {size for node in nodes for size in node.shape or () if isinstance(size, str)}
    if unknown := sizes.keys() - known:
        raise InvalidArgumentError(unknown_name("dimension", min(unknown), sorted(known)))
    for node in nodes:  # generated inputs must agree with the given ones
        if node.name in given and node.shape:
            data = given[node.name]
            shape = (data if isinstance(data, np.ndarray) else np.array(data, object)).shape
            actual = zip(node.shape, shape, strict=False)
            sizes = {name: size for name, size in actual if isinstance(name, str)} | sizes
    return {
        node.name: _example(node, sizes)
        for node in nodes
        if node.name not in given and node.value_type is not OnnxValueType.OPTIONAL
    }


def _example(node: NodeMetadata, sizes: dict[str, int]) -> UserData:
    if node.value_type is not OnnxValueType.TENSOR or node.shape is None or node.dtype is None:
        raise InvalidArgumentError(f"cannot generate {node}; give it with --input")
    shape = [size if isinstance(size, int) else sizes.get(size or "", 1) for size in node.shape]
    if math.prod(size or 1 for size in shape) > _MOST_GENERATED_ELEMENTS:
        raise InvalidArgumentError(f"{node} is too large to generate as {shape}")
    if "float" in node.dtype.name:
        return np.random.default_rng(0).random(shape, np.float32).astype(node.dtype, copy=False)
    return np.full(shape, "text" if node.dtype == object else 1, node.dtype)  # a valid mask or id


def _measure(
    session: InferenceSession, feed: dict[str, UserData], budget: float
) -> "array.array[float]":
    latencies, clock, progress = array.array("d"), time.perf_counter, sys.stderr.isatty()
    began = shown = now = clock()
    while not latencies or (now - began < budget and len(latencies) < _MOST_RUNS):
        started = clock()
        session.run(feed)
        now = clock()
        latencies.append(now - started)
        if progress and now - shown > 0.2:
            shown = now
            print(
                f"\r{now - began:.1f} of {budget:g} s, {len(latencies):,} runs",
                end="",
                file=sys.stderr,
            )
    if progress:
        print("\r\x1b[K", end="", file=sys.stderr, flush=True)
    return latencies[_WARM_UP_RUNS:] if len(latencies) > 4 * _WARM_UP_RUNS else latencies


def _profile(arguments: argparse.Namespace, feed: dict[str, UserData], runs: int) -> None:
    """In a session of its own, since profiling slows every run."""
    with (
        tempfile.TemporaryDirectory() as folder,
        open_session(arguments, profile_prefix=Path(folder, "trace")) as session,
    ):
        for _ in range(runs):
            session.run(feed)
        try:
            events = json.loads(session.end_profiling().read_text("utf-8", "replace"), strict=False)
        except ValueError as error:  # the runtime does not escape the names of nodes
            raise OnnxRuntimeError(f"the runtime's trace is not valid JSON: {error}") from None
    spent = collections.Counter[str]()
    for event in events:
        if event["name"].endswith("_kernel_time"):
            spent[event["args"]["op_name"]] += event["dur"]
    print("Slowest operators, per run:")
    for operator, microseconds in spent.most_common(_SHOWN_OPERATORS):
        share = microseconds / max(spent.total(), 1)
        print(f"  {share:6.1%}  {_duration(microseconds / runs / 1e6):>9}  {printable(operator)}")


def _duration(value: UserData) -> str:
    scale, unit = (1, "s") if value >= 1 else (1e3, "ms") if value >= 1e-3 else (1e6, "us")
    return f"{value * scale:.4g} {unit}"
