"""Start-up, memory and idle CPU, each side in a process of its own."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import ModelProto, numpy_helper

from benchmarks import workloads
from benchmarks.harness import in_turns, require_agreement
from tests import models, real_models

# Both sides start from compiled bytecode, as installed packages do.
_BYTECODE = tempfile.TemporaryDirectory()
_ENVIRONMENT = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": _BYTECODE.name}


def _compare(name, what, *arguments, rounds=7, unit="s", module="probe"):
    checksums = {}

    def probe(side):
        command = [sys.executable, "-m", f"benchmarks.{module}", side, what, *arguments]
        figure, checksums[side] = json.loads(
            subprocess.check_output(command, timeout=120, env=_ENVIRONMENT)
        )
        return figure

    probe("managed_ort"), probe("onnxruntime")  # fills the caches
    row = in_turns(name, lambda: probe("managed_ort"), lambda: probe("onnxruntime"), rounds, unit)
    require_agreement(*checksums.values())
    return row


def start_up():
    tiny = real_models.sample("sigmoid.onnx")
    yield _compare("import and a first tiny session", "start", tiny, rounds=15)
    yield _compare("open to first result, no cache, MiniLM", "first_result", real_models.minilm())


def warm_cache():
    with tempfile.TemporaryDirectory() as cache:
        for name, model in ("MiniLM", real_models.minilm()), ("Piper", real_models.piper()):
            yield _compare(
                f"open to first result, warm cache, {name}", "first_result", model, cache
            )
        if sys.platform == "linux":
            name = "private memory, warm cache, MiniLM"
            yield _compare(name, "memory", real_models.minilm(), cache, rounds=3, unit="B")


def opening():
    with tempfile.TemporaryDirectory() as folder:
        model = onnx.load(real_models.minilm())
        models.save_external(model, Path(folder, "model.onnx"), threshold=1024)
        for way in (
            "open with a timeout",
            "open with weights from memory",
            "open without an optimiser",
            "open and read the placement",
            "compile with external weights and open",
            "open and close ten times",
        ):
            yield _compare(f"{way}, MiniLM", way, folder, rounds=21, module="opening")


def large_graphs():
    """Models whose size is in their structure, and not in their weights."""
    with tempfile.TemporaryDirectory() as folder:
        for name, file, model in (
            ("a 30 MB forest", "forest.onnx", models.forest(trees=360)),
            ("a 30 MB forest with a ZipMap", "classifier.onnx", models.forest(360, zipped=True)),
            ("20,000 nodes", "chain.onnx", workloads.chain(20_000)),
            ("subgraphs 24 deep", "nested.onnx", workloads.nested(24)),
        ):
            (path := Path(folder, file)).write_bytes(model)
            yield _compare(
                f"open to first result, no cache, {name}", "first_result", path, rounds=5
            )
            yield _compare(
                f"open to first result, warm cache, {name}", "first_result", path, folder, rounds=5
            )
        if sys.platform == "linux":
            name, path = (
                "peak memory, a 30 MB forest with a ZipMap",
                Path(folder, "classifier.onnx"),
            )
            yield _compare(name, "peak", path, rounds=1, unit="B")


def model_info():
    """Against `onnx.load`, on 500 weights of 4 MB in the model's own file."""
    with tempfile.TemporaryDirectory() as folder:
        with (path := Path(folder, "large.onnx")).open("wb") as file:
            file.write(workloads.chain(2000))
            for number in range(500):  # protobuf merges each into the graph
                weight = numpy_helper.from_array(np.zeros(1_000_000, np.float32), f"w{number}")
                file.write(ModelProto(graph={"initializer": [weight]}).SerializeToString())
        name = "ModelInfo against onnx.load, 2 GB of weights"
        yield _compare(name, "describing", path, rounds=3)
        if sys.platform == "linux":
            yield _compare(f"{name}, memory", "describing_memory", path, rounds=1, unit="B")


def idle():
    minilm = real_models.minilm()
    yield _compare("CPU time at 30 runs a second, MiniLM", "paced", minilm, rounds=3)
    yield _compare("three sessions in turn, MiniLM", "three", minilm, rounds=5)


GROUPS = [start_up, warm_cache, opening, large_graphs, model_info, idle]
