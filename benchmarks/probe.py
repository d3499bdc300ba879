"""One measurement in a fresh process: `python -m benchmarks.probe SIDE WHAT MODEL [CACHE]`.

It prints the figure, and a checksum of the result for the two sides to agree on.
"""

import importlib
import json
import math
import sys
import time
from pathlib import Path

import numpy as np

from tests import real_models

FEEDS = {
    "model.onnx": real_models.minilm_feed(),
    "en_US-ljspeech-medium.onnx": real_models.piper_feed(8),
    "sigmoid.onnx": {"x": np.ones((3, 4, 5), np.float32)},
    "forest.onnx": {"x": np.ones((1, 8), np.float32)},
    "classifier.onnx": {"x": np.ones((1, 8), np.float32)},
    "chain.onnx": {"x": np.ones(4, np.float32)},
    "nested.onnx": {"x": np.ones(4, np.float32)},
}


def opener(side, cache=None):
    """Imports a binding, and returns a function from a model to its `run`."""
    binding = importlib.import_module(side)
    if side == "managed_ort":
        binding.OrtEnv.instance()  # loads the library, as importing the official binding does

    def open_model(model):
        feed = FEEDS[Path(model).name]
        if side == "onnxruntime":
            session = binding.InferenceSession(model, providers=["CPUExecutionProvider"])
            return lambda: session.run(None, feed)[0]
        session = binding.InferenceSession(model, binding.SessionOptions(cache_dir=cache))
        return lambda: session.run(feed)[0].to_python()

    return open_model


def timed(action, clock=time.perf_counter):
    started = clock()
    result = action()
    return clock() - started, result


def start(side, model):
    return timed(lambda: opener(side)(model)())


def first_result(side, model, cache=None):
    open_model = opener(side, cache)
    return timed(lambda: (run := open_model(model), run()))


def memory(side, model, cache=None):
    run = opener(side, cache)(model)
    result = [run() for _ in range(3)][-1]
    # Anonymous pages are the process's alone; pages of mapped files are shared.
    return resident("RssAnon"), result


def resident(kind):
    status = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
    return int(status[kind].split()[0]) * 1024


def peak(side, model):
    result = opener(side)(model)()
    return resident("VmHWM"), result


def counter(side):
    """Imports a package, and returns a function that counts a model's parameters."""
    if side == "managed_ort":
        import managed_ort

        return lambda model: managed_ort.ModelInfo.read(model).parameter_count
    import onnx  # the official binding cannot do it

    return lambda model: sum(math.prod(each.dims) for each in onnx.load(model).graph.initializer)


def describing(side, model):
    count = counter(side)
    return timed(lambda: count(model))


def describing_memory(side, model):
    count, before = counter(side), resident("VmRSS")
    result = count(model)
    return resident("VmHWM") - before, result


def paced(side, model, runs=45):
    run = opener(side)(model)
    result, begin = run(), time.perf_counter()

    def serve():
        for turn in range(1, runs + 1):
            run()
            time.sleep(max(0, begin + turn / 30 - time.perf_counter()))

    return timed(serve, time.process_time)[0] / runs, result


def three(side, model, turns=40):
    runs = [opener(side)(model) for _ in range(3)]
    result = [run() for run in runs][-1]
    return timed(lambda: [run() for run in runs * turns])[0] / (3 * turns), result


if __name__ == "__main__":
    figure, result = globals()[sys.argv[2]](sys.argv[1], *sys.argv[3:])
    array = result[1] if isinstance(result, tuple) else result
    if isinstance(array, list):  # a classifier's maps
        array = [list(row.values()) for row in array]
    print(json.dumps([figure, float(np.abs(array).mean())]))
