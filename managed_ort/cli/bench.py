"""`bench`."""

import argparse
import array
import collections
import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from managed_ort import (
    InferenceSession,
    OnnxRuntimeError,
)
from managed_ort._untyped import UserData
from managed_ort.cli import generated
from managed_ort.cli.display import print_json, short
from managed_ort.cli.input_files import read_inputs
from managed_ort.cli.sessions import options_of, rereadable

_MOST_RUNS = 10_000_000
_RANKS = {"min": 0, "p50": 50, "p90": 90, "p99": 99, "max": 100}
_WARM_UP_RUNS, _PROFILED_RUNS, _SHOWN_OPERATORS = 5, 20, 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--seconds", type=seconds, default=3.0, help="how long to measure (default 3)")
    add("--timeout", type=seconds, default=60.0, help="the limit for the first run (default 60)")
    add("--profile", action="store_true", help="also list the slowest operators")


def seconds(text: str) -> float:
    if not 0 < float(text) < float("inf"):
        raise ValueError(text)
    return float(text)


def bench(arguments: argparse.Namespace) -> None:
    """Time a model, on generated inputs where none are given."""
    model, started = rereadable(arguments.model), time.perf_counter()
    with InferenceSession(model, options_of(arguments)) as session:
        loaded = time.perf_counter() - started
        given = read_inputs(arguments.input, session)
        made = generated.generate(session, arguments, given)
        feed = given | made
        started = time.perf_counter()
        with generated.blamed(session, made):
            session.run(feed, timeout=arguments.timeout)
        first = time.perf_counter() - started
        latencies = _measure(session, feed, arguments.seconds)
    report: dict[str, UserData] = {
        "providers": session.providers,
        "generated": {name: list(array.shape) for name, array in made.items()},
        "load_seconds": loaded,
        "first_run_seconds": first,
        "latency_seconds": {rank: np.percentile(latencies, at) for rank, at in _RANKS.items()},
        "runs": len(latencies),
        "runs_per_second": len(latencies) / sum(latencies),
    }
    if not arguments.json:
        _show(report)
    if arguments.profile:
        spent = _profile(model, arguments, feed, min(len(latencies), _PROFILED_RUNS))
        report["operator_seconds"] = spent
        if not arguments.json:
            _show_operators(spent)
    if arguments.json:
        print_json(report)


def _show(report: dict[str, UserData]) -> None:
    print("Providers: ", ", ".join(report["providers"]))
    for name, shape in report["generated"].items():
        print("Generated: ", short(name), shape)
    print("Load:      ", _duration(report["load_seconds"]))
    print("First run: ", _duration(report["first_run_seconds"]))
    marks = [f"{rank} {_duration(value)}" for rank, value in report["latency_seconds"].items()]
    print("Latency:   ", ", ".join(marks))
    print(f"Throughput: {report['runs_per_second']:,.1f} runs/s over {report['runs']:,} runs")


def _show_operators(spent: dict[str, float]) -> None:
    print("Slowest operators, per run:")
    for operator, each in list(spent.items())[:_SHOWN_OPERATORS]:
        share = each / (sum(spent.values()) or 1)
        print(f"  {share:6.1%}  {_duration(each):>9}  {short(operator)}")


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


def _profile(
    model: str | bytes, arguments: argparse.Namespace, feed: dict[str, UserData], runs: int
) -> dict[str, float]:
    """Each operator's seconds for a run, from a session of its own, since profiling slows it."""
    with (
        tempfile.TemporaryDirectory() as folder,
        InferenceSession(model, options_of(arguments, profile_prefix=Path(folder, "t"))) as session,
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
    return {operator: microseconds / runs / 1e6 for operator, microseconds in spent.most_common()}


def _duration(value: UserData) -> str:
    scale, unit = (1, "s") if value >= 1 else (1e3, "ms") if value >= 1e-3 else (1e6, "us")
    return f"{value * scale:.4g} {unit}"
