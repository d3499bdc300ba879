"""The cost of a call."""

import asyncio
import signal
import sys
import threading

import numpy as np
import onnxruntime

from benchmarks.harness import race
from benchmarks.workloads import SMALL, both, mlp, noise, relu, relus, runners
from managed_ort import OrtValue
from tests import models, real_models

TURNS = range(200)


def small():
    for name, (model, feed) in SMALL.items():
        with both(model, 1) as sessions:
            yield race(f"run, {name}", *runners(*sessions, feed))
            loops = holding_the_last(*sessions, feed)
            yield race(f"run, last result held, {name}", *loops, per=len(TURNS))
            loops = keeping_all(*sessions, feed)
            yield race(f"run, all results kept, {name}", *loops, per=len(TURNS))


def holding_the_last(ours, theirs, feed):
    def mine():
        for _ in TURNS:
            results = ours.run(feed)
            for output in results:
                array = output.numpy()
        return array

    def official():
        for _ in TURNS:
            results = theirs.run(None, feed)
            for output in results:
                array = output
        return array

    return mine, official


def keeping_all(ours, theirs, feed):
    return (
        lambda: [[output.numpy() for output in ours.run(feed)] for _ in TURNS],
        lambda: [theirs.run(None, feed) for _ in TURNS],
    )


def prepared():
    for name, (model, feed) in [*list(SMALL.items())[:2], ("12 Relus", relus(12))]:
        with both(model, 1) as (ours, theirs), ours.prepare(feed) as step:
            yield from _prepared(name, step, theirs, feed)


def _prepared(name, step, theirs, feed):
    outputs, binding = list(step.outputs.values()), theirs.io_binding()
    buffers = [np.empty_like(output) for output in outputs]
    for key, array in feed.items():
        binding.bind_ortvalue_input(key, onnxruntime.OrtValue.ortvalue_from_numpy(array))
    for key, array in zip(step.outputs, buffers, strict=True):
        binding.bind_ortvalue_output(key, onnxruntime.OrtValue.ortvalue_from_numpy(array))

    def ours():
        step.run()
        return outputs

    def bound():
        theirs.run_with_iobinding(binding)
        return buffers

    yield race(f"PreparedRun against run, {name}", ours, lambda: theirs.run(None, feed))
    yield race(f"PreparedRun against IOBinding, {name}", ours, bound)


def values():
    model, feed = relu()
    mine = {"x": OrtValue.from_numpy(feed["x"])}
    official = {"x": onnxruntime.OrtValue.ortvalue_from_numpy(feed["x"])}
    with both(model, 1) as (ours, theirs):
        yield race(
            "OrtValue in and out, Relu",
            lambda: ours.run(mine).take(0).numpy(),
            lambda: theirs.run_with_ort_values(None, official)[0].numpy(),
        )


def varying_sizes():
    for name, model, width in ("Relu", relu()[0], 16), ("MLP", mlp()[0], 32):
        for count in 8, 64, 1000:
            sizes = np.random.default_rng(0).permutation(count) + 1
            with both(model, 1) as sessions:
                pairs = [runners(*sessions, {"x": noise(size, width)}) for size in sizes]
                loops = [lambda runs=runs: _each(runs) for runs in zip(*pairs, strict=True)]
                yield race(f"{count:,} batch sizes in turn, {name}", *loops, per=count)


def _each(runs):
    for run in runs:
        result = run()
    return result


def stream():
    chunks, feed = real_models.audio_chunks(100), real_models.silero_feed()
    with (
        both(real_models.silero(), 1) as (ours, theirs),
        ours.prepare(feed, carry={"stateN": "state"}) as step,
    ):
        audio, speech = step.inputs["input"], step.outputs["output"]

        def carried():
            step.reset()
            for chunk in chunks:
                audio[...] = chunk
                step.run()
            return speech

        def by_hand():
            state = feed["state"]
            for chunk in chunks:
                output, state = theirs.run(None, {"input": chunk, "state": state, "sr": feed["sr"]})
            return output

        yield race("Silero VAD stream with carry", carried, by_hand, per=len(chunks))


def heavy():
    with both(real_models.silero(), 1) as sessions:
        sides = runners(*sessions, real_models.silero_feed())
        yield race("run, Silero VAD", *sides)
        handler = signal.signal(signal.SIGINT, lambda *_: sys.exit(130))
        yield race("run under a SIGINT handler, Silero VAD", *sides)
        signal.signal(signal.SIGINT, handler)
    for name, model, feed in (
        ("MiniLM, 128 tokens", real_models.minilm(), real_models.minilm_feed(128)),
        ("Piper", real_models.piper(), real_models.piper_feed()),
        ("64 MB tensor", *relu((4096, 4096))),
    ):
        with both(model) as sessions:
            tolerance = real_models.PIPER_TOLERANCE if name == "Piper" else 0
            sides = runners(*sessions, feed, tolerance)
            yield race(f"run, {name}", *sides, seconds=0.15, rest=0.1, tolerance=tolerance)


def strings():
    words = np.array([f"wörd number {n}" for n in range(10_000)], object)
    with both(models.unary("Identity", models.STRING), 1) as sessions:
        yield race("10,000 strings in and out", *runners(*sessions, {"x": words}))


def bound():
    """Each against the official binding's same use of an `IOBinding`."""
    model, feed = relu()
    x, y = feed["x"], noise(1, 16)
    with both(model, 1) as (ours, theirs), ours.create_io_binding() as binding:
        official = theirs.io_binding()

        def bind_and_run():
            official.bind_cpu_input("x", x)
            official.bind_output("y", "cpu", 0, y.dtype, y.shape, y.ctypes.data)
            theirs.run_with_iobinding(official)
            return y

        def into_a_new_output():
            official.bind_output("y")
            theirs.run_with_iobinding(official)
            return official.get_outputs()[0].numpy()

        mine = y.copy()
        out = {"y": mine}
        yield race("run with out=, Relu", lambda: (ours.run(feed, out=out), mine)[1], bind_and_run)
        binding.bind_input("x", x)
        binding.bind_output("y", mine := y * 0)
        yield race(
            "IoBinding.run into a buffer, Relu",
            lambda: (binding.run(), mine)[1],
            lambda: (theirs.run_with_iobinding(official), y)[1],
        )
        binding.bind_output("y")
        yield race(
            "IoBinding.run, a new output, Relu", lambda: binding.run()[0].numpy(), into_a_new_output
        )


def other_calls():
    """Less common calls, on models so small that ctypes' cost for each C call shows."""
    model, feed = relu()
    with both(model, 1) as (ours, theirs):
        yield race("run, 320 KB tensor", *runners(ours, theirs, relu((5000, 16))[1]))
        yield race("run, one row as lists", *runners(ours, theirs, {"x": noise(1, 16).tolist()}))
        yield race(
            "run, 1,000 rows as lists", *runners(ours, theirs, {"x": noise(1000, 16).tolist()})
        )
        yield race(
            "run with a timeout, Relu",
            lambda: ours.run(feed, timeout=1)[0].numpy(),
            lambda: theirs.run(None, feed)[0],
        )
    yield race(
        "OrtValue.from_numpy",
        lambda: OrtValue.from_numpy(feed["x"]).numpy(),
        lambda: onnxruntime.OrtValue.ortvalue_from_numpy(feed["x"]).numpy(),
    )
    with both(models.unary("Identity", models.STRING), 1) as sessions:
        yield race("one string in and out", *runners(*sessions, {"x": np.array(["a"], object)}))
    with both(models.identity(models.sequence_type()), 1) as (ours, theirs):
        many = {"x": [noise(8)] * 1000}
        sides = lambda: ours.run(many)[0].to_python(), lambda: theirs.run(None, many)[0]
        yield race("a sequence of 1,000 tensors in and out", *sides)


def busy_thread():
    done = []

    def spin():
        while not done:
            pass

    thread = threading.Thread(target=spin)
    with both(mlp()[0], 1) as tiny, both(real_models.silero(), 1) as real:
        pairs = {
            "MLP": runners(*tiny, mlp()[1]),
            "Silero VAD": runners(*real, real_models.silero_feed()),
        }
        thread.start()
        try:
            for name, pair in pairs.items():
                loops = [lambda run=run: _each([run] * 20) for run in pair]
                yield race(f"run beside a busy thread, {name}", *loops, seconds=0.1, per=20)
        finally:
            done.append(True)
            thread.join()


def concurrent():
    for name, model, feed in (
        ("MLP", *mlp()),
        ("Silero VAD", real_models.silero(), real_models.silero_feed()),
    ):
        with both(model, 1) as sessions, asyncio.Runner() as runner:
            yield _concurrent(name, runner, *sessions, feed)


def _concurrent(name, runner, ours, theirs, feed):
    async def mine():
        with await ours.run_async(feed) as results:
            return [output.numpy() for output in results]

    async def official():
        return await asyncio.to_thread(theirs.run, None, feed)

    async def crowd(call):
        async def caller():
            return [await call() for _ in range(8)][-1]

        return (await asyncio.gather(*(caller() for _ in range(64))))[-1]

    sides = [lambda call=call: runner.run(crowd(call)) for call in (mine, official)]
    return race(f"run_async, 64 callers, {name}", *sides, per=64 * 8)


GROUPS = [
    small,
    prepared,
    values,
    varying_sizes,
    stream,
    heavy,
    strings,
    bound,
    other_calls,
    busy_thread,
    concurrent,
]
