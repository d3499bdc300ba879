"""The `bench` command."""

import argparse
import array
import math
import sys
import time
from collections.abc import Mapping, Sequence

import numpy as np

from managed_ort import InferenceSession
from managed_ort._untyped import UserData
from managed_ort.cli import generated, inputs, profiling, sessions
from managed_ort.cli.display import add_json_argument, print_json, short

_PERCENTILES = {"min": 0, "p50": 50, "p90": 90, "p99": 99, "max": 100}
_MOST_RUNS = 10_000_000
_WARM_UP_RUNS = 5
_MOST_PROFILED_RUNS = 20
_MOST_ROWS_SHOWN = 10
_SECONDS_BETWEEN_UPDATES = 0.2


def add_arguments(parser: argparse.ArgumentParser) -> None:
    sessions.add_arguments(parser)
    inputs.add_arguments(parser)
    generated.add_arguments(parser)
    add_json_argument(parser)
    add = parser.add_argument
    add("--seconds", type=seconds, default=3.0, help="how long to measure (default 3)")
    add("--timeout", type=seconds, default=60.0, help="the limit for the first run (default 60)")
    add("--profile", action="store_true", help="also list the slowest operators and nodes")


def seconds(argument: str) -> float:
    value = float(argument)
    if not 0 < value < math.inf:
        raise ValueError(argument)
    return value


def bench(arguments: argparse.Namespace) -> int:
    """Time a model, on generated inputs where none are given."""
    model = sessions.rereadable(arguments.model)
    options = sessions.options_of(arguments)
    started = time.perf_counter()
    with InferenceSession(model, options) as session:
        load_seconds = time.perf_counter() - started
        given = inputs.read_inputs(arguments.input, session)
        examples = generated.generate(session, arguments, given)
        feed = given | examples
        started = time.perf_counter()
        with generated.explaining_failure(session, examples):
            session.run(feed, timeout=arguments.timeout)
        first_run_seconds = time.perf_counter() - started
        latencies = _measure(session, feed, arguments.seconds)
    report: dict[str, UserData] = {
        "providers": session.providers,
        "generated": {name: list(example.shape) for name, example in examples.items()},
        "load_seconds": load_seconds,
        "first_run_seconds": first_run_seconds,
        "latency_seconds": {
            label: np.percentile(latencies, percent) for label, percent in _PERCENTILES.items()
        },
        "runs": len(latencies),
        "runs_per_second": len(latencies) / sum(latencies),
    }
    if not arguments.json:
        _show_timing(report)
    if arguments.profile:
        runs = min(len(latencies), _MOST_PROFILED_RUNS)
        nodes = profiling.time_nodes(model, options, feed, runs)
        report["operator_seconds"] = profiling.seconds_by_operator(nodes)
        report["nodes"] = nodes
        if not arguments.json:
            _show_profile(report["operator_seconds"], nodes)
    if arguments.json:
        print_json(report)
    return 0


def _measure(
    session: InferenceSession, feed: Mapping[str, UserData], duration: float
) -> Sequence[float]:
    """Run for `duration` seconds, and at least once. Return how long each run took."""
    latencies = array.array("d")
    shows_progress = sys.stderr.isatty()
    began = time.perf_counter()
    next_update = _SECONDS_BETWEEN_UPDATES
    elapsed = 0.0
    while elapsed < duration and len(latencies) < _MOST_RUNS:
        started = time.perf_counter()
        session.run(feed)
        ended = time.perf_counter()
        latencies.append(ended - started)
        elapsed = ended - began
        if shows_progress and elapsed > next_update:
            next_update = elapsed + _SECONDS_BETWEEN_UPDATES
            progress = f"{elapsed:.1f} of {duration:g} s, {len(latencies):,} runs"
            print(f"\r{progress}", end="", file=sys.stderr)
    if shows_progress:
        print("\r\x1b[K", end="", file=sys.stderr, flush=True)  # This erases the line.
    # The first runs are slower. They are left out unless the model is so slow that few remain.
    if len(latencies) > 4 * _WARM_UP_RUNS:
        return latencies[_WARM_UP_RUNS:]
    return latencies


def _show_timing(report: Mapping[str, UserData]) -> None:
    print("Providers: ", ", ".join(report["providers"]))
    for name, shape in report["generated"].items():
        print("Generated: ", short(name), shape)
    print("Load:      ", _duration(report["load_seconds"]))
    print("First run: ", _duration(report["first_run_seconds"]))
    latencies = report["latency_seconds"].items()
    print("Latency:   ", ", ".join(f"{label} {_duration(value)}" for label, value in latencies))
    print(f"Throughput: {report['runs_per_second']:,.1f} runs/s over {report['runs']:,} runs")


def _show_profile(operators: Mapping[str, float], nodes: Sequence[profiling.NodeTime]) -> None:
    total = sum(operators.values()) or 1

    def show_row(spent: float, text: str) -> None:
        print(f"  {spent / total:6.1%}  {_duration(spent):>9}  {text}")

    print("Slowest operators, per run:")
    for operator, spent in list(operators.items())[:_MOST_ROWS_SHOWN]:
        show_row(spent, short(operator))
    print("Slowest nodes, per run:")
    for node in nodes[:_MOST_ROWS_SHOWN]:
        label = short(f"{node.operator} {node.name}")
        shapes = short(f"{', '.join(node.inputs)} -> {', '.join(node.outputs)}")
        show_row(node.seconds, f"{label}: {shapes}")


def _duration(value: float) -> str:
    if value >= 1:
        return f"{value:.4g} s"
    if value >= 1e-3:
        return f"{value * 1e3:.4g} ms"
    return f"{value * 1e6:.4g} us"
