"""The same program on `managed_ort.compat` and on the official module."""

import json
import os
import statistics
import subprocess
import tempfile
import time
from functools import partial

import numpy as np
import onnxruntime

from benchmarks.harness import Row, in_turns, race
from benchmarks.processes import _ENVIRONMENT
from benchmarks.workloads import SMALL, mlp, noise, relu
from managed_ort import compat
from tests import real_models
from tests.compat import programs

TURNS = range(200)
SIDES = "compat", "official"


def _race(name, model, program, threads=0, order=1, **settings):
    """`program(module, session)` gives the function to time."""
    sides = []
    for module in (compat, onnxruntime)[::order]:
        options = module.SessionOptions()
        options.intra_op_num_threads = threads
        session = module.InferenceSession(model, options, ["CPUExecutionProvider"])
        sides.append(program(module, session))
    return race(f"compat, {name}", *sides[::order], **settings)


def _in_both_orders(*arguments, **settings):
    """A large model's session that opens first may run slower, so each side has a turn at that."""
    rows = [_race(*arguments, order=order, rest=0.1, **settings) for order in (1, -1)]
    figures = zip(*((row.ours, row.theirs, row.ratio) for row in rows), strict=True)
    return Row(rows[0].name, *map(statistics.geometric_mean, figures))


def _plain(feed):
    return lambda _, session: lambda: session.run(None, feed)


def compat_small():
    for name, (model, feed) in SMALL.items():

        def named(_, session, feed=feed):
            names = [session.get_outputs()[-1].name]
            return lambda: session.run(names, feed)

        def keeping(_, session, feed=feed):
            return lambda: [session.run(None, feed) for _ in TURNS]

        yield _race(f"run, {name}", model, _plain(feed), 1)
        yield _race(f"run for a named output, {name}", model, named, 1)
        yield _race(f"run, all results kept, {name}", model, keeping, 1, per=len(TURNS))
    feeds = [{"x": noise(size, 32)} for size in np.random.default_rng(0).permutation(8) + 1]

    def in_turn(_, session):
        def run():
            for feed in feeds:
                outputs = session.run(None, feed)
            return outputs

        return run

    yield _race("8 batch sizes in turn, MLP", mlp()[0], in_turn, 1, per=len(feeds))


def compat_other_calls():
    model, feed = relu()

    def with_options(module, session):
        options = module.RunOptions()
        return lambda: session.run(None, feed, options)

    def with_values(module, session):
        values = {"x": module.OrtValue.ortvalue_from_numpy(feed["x"])}
        return lambda: session.run_with_ort_values(None, values)[0].numpy()

    def bound(module, session):
        binding, y = session.io_binding(), noise(1, 16)
        binding.bind_cpu_input("x", feed["x"])
        binding.bind_ortvalue_output("y", module.OrtValue.ortvalue_from_numpy(y))
        return lambda: (session.run_with_iobinding(binding), y)[1]

    def bound_anew(_, session):
        def run():
            binding = session.io_binding()
            binding.bind_cpu_input("x", feed["x"])
            binding.bind_output("y")
            session.run_with_iobinding(binding)
            return binding.get_outputs()[0].numpy()

        return run

    yield _race("run with RunOptions, Relu", model, with_options, 1)
    yield _race("run_with_ort_values, Relu", model, with_values, 1)
    yield _race("run_with_iobinding into a buffer, Relu", model, bound, 1)
    yield _race("a new IOBinding for each run, Relu", model, bound_anew, 1)


def compat_real():
    silero = real_models.silero(), _plain(real_models.silero_feed())
    yield _race("run, Silero VAD", *silero, 1)
    for name, model, feed in (
        ("MiniLM, 128 tokens", real_models.minilm(), real_models.minilm_feed(128)),
        ("Piper", real_models.piper(), real_models.piper_feed()),
    ):
        tolerance = real_models.PIPER_TOLERANCE if name == "Piper" else 0
        yield _in_both_orders(
            f"run, {name}", model, _plain(feed), seconds=0.15, rounds=41, tolerance=tolerance
        )


def compat_decoding():
    def step(module, session):
        """One token with a new binding, as onnx-asr's Whisper does it."""
        names = [output.name for output in session.get_outputs()]
        empty = np.zeros((1, 3, 0, 64), np.float32)
        caches = [each.name for each in session.get_inputs() if each.name.startswith("past")]

        def token(ids, length, pasts):
            binding = session.io_binding()
            binding.bind_cpu_input("input_ids", np.array([ids]))
            binding.bind_cpu_input("attention_mask", np.ones((1, length), np.int64))
            for name, value in zip(caches, pasts, strict=True):
                binding.bind_ortvalue_input(name, value)
            for name in names:
                binding.bind_output(name)
            session.run_with_iobinding(binding)
            return binding.get_outputs()

        _, *pasts = token(range(16), 16, [module.OrtValue.ortvalue_from_numpy(empty)] * len(caches))
        return lambda: token([5], 17, pasts)[0].numpy()

    name = "SmolLM2 token, a new IOBinding for each"
    yield _in_both_orders(name, real_models.decoder(), step, seconds=0.1)


def compat_opening():
    yield from map(_opening, ("piper-tts", "fastembed"))


def _opening(name):
    with tempfile.TemporaryDirectory() as cache:
        ours, theirs = (partial(programs.launch, name, side, cache, _ENVIRONMENT) for side in SIDES)
        programs.require_close(ours(), theirs())  # which also fills the caches
        label = f"compat, {name} opens its model, warm cache"
        return in_turns(label, lambda: ours()["open"], lambda: theirs()["open"], rounds=5)


def compat_packages():
    yield from map(at_work, programs.PROGRAMS)


def at_work(name, env=os.environ, rounds=31):
    """Each side has a process of its own, which works when it is asked to."""

    def measure(child):
        time.sleep(0.1)  # for spinning workers to fall asleep
        print(file=child.stdin, flush=True)
        return float(child.stdout.readline())

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    commands = [programs.command(name, side, env=env) | pipes for side in SIDES]
    with subprocess.Popen(**commands[0]) as ours, subprocess.Popen(**commands[1]) as theirs:
        reports = [json.loads(child.stdout.readline()) for child in (ours, theirs)]
        programs.require_close(*reports)
        sides = partial(measure, ours), partial(measure, theirs)
        return in_turns(f"compat, {name} at work", *sides, rounds=rounds)


GROUPS = [
    compat_small,
    compat_other_calls,
    compat_real,
    compat_decoding,
    compat_opening,
    compat_packages,
]
