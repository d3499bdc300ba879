"""One way to open MiniLM, up to its first result and release, timed in a fresh process.

In one process, each side would start from the heap that the other had left. It takes the arguments
of `benchmarks.probe`: SIDE, WAY, and a folder that has the model with external weights.
"""

import json
import sys
from pathlib import Path

import numpy as np
import onnxruntime

import managed_ort
from benchmarks.probe import timed
from tests import real_models

SIDE, WAY, FOLDER = sys.argv[1], sys.argv[2], Path(sys.argv[3])
MODEL, FEED = real_models.minilm(), real_models.minilm_feed()
GRAPH, WEIGHTS = ((FOLDER / name).read_bytes() for name in ("model.onnx", "weights.bin"))
LEVELS, TURNS = onnxruntime.GraphOptimizationLevel, range(10)


def ours(model=MODEL, read=lambda _: None, timeout=None, **settings):
    options = managed_ort.SessionOptions(**settings)
    with managed_ort.InferenceSession(model, options, timeout=timeout) as session:
        read(session)
        return session.run(FEED)[0].numpy()


def theirs(model=MODEL, prepare=lambda _: None, read=lambda _: None, **arguments):
    prepare(options := onnxruntime.SessionOptions())
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"], **arguments)
    read(session)
    return session.run(None, FEED)[0]


def record(options):
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")


def nodes_of(session):
    parts = session.get_provider_graph_assignment_info()
    return [(node.name, node.op_type) for part in parts for node in part.get_nodes()]


def give_weights(options):
    options.add_external_initializers_from_files_in_memory(
        ["weights.bin"], [WEIGHTS], [len(WEIGHTS)]
    )


def compile_ours():
    target = managed_ort.compile_model(MODEL, FOLDER / "compiled.onnx", external_weights=True)
    return ours(target, graph_optimization="disabled")


def compile_theirs():
    options, target = onnxruntime.SessionOptions(), str(FOLDER / "compiled.onnx")
    options.log_severity_level = 3
    onnxruntime.ModelCompiler(
        options,
        str(MODEL),
        external_initializers_file_path="compiled.bin",
        graph_optimization_level=LEVELS.ORT_ENABLE_ALL,
    ).compile_to_file(target)
    off = LEVELS.ORT_DISABLE_ALL
    return theirs(target, lambda each: setattr(each, "graph_optimization_level", off))


WAYS = {
    "open with a timeout": (lambda: ours(timeout=60), theirs),
    "open with weights from memory": (
        lambda: ours(GRAPH, external_data={"weights.bin": WEIGHTS}),
        lambda: theirs(GRAPH, give_weights),
    ),
    "open without an optimiser": (
        lambda: ours(disabled_optimizers=["ConstantFolding"]),
        lambda: theirs(disabled_optimizers={"ConstantFolding"}),
    ),
    "open and read the placement": (
        lambda: ours(read=lambda session: session.placement),
        lambda: theirs(prepare=record, read=nodes_of),
    ),
    "compile with external weights and open": (compile_ours, compile_theirs),
    "open and close ten times": (
        lambda: [ours() for _ in TURNS][-1],
        lambda: [theirs() for _ in TURNS][-1],
    ),
}

managed_ort.OrtEnv.instance()  # as importing the official binding has done for its own
seconds, result = timed(WAYS[WAY][SIDE == "onnxruntime"])
for written in FOLDER.glob("compiled.*"):
    written.unlink()
print(json.dumps([seconds, float(np.abs(result).mean())]))
