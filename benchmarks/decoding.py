"""One token of SmolLM2, with each way to keep its cache."""

import numpy as np

from benchmarks.harness import race
from benchmarks.workloads import both
from tests import real_models

CAPACITY, TOKENS = 1024, 6


def decoder():
    with both(real_models.decoder()) as (ours, theirs):
        names = [name for name in ours.input_names if name.startswith("past")]
        for context in 16, 600:
            prompt = np.random.default_rng(0).integers(1000, 20000, (1, context))
            empty = dict.fromkeys(names, np.zeros((1, 3, 0, 64), np.float32))
            feed = empty | {"input_ids": prompt, "attention_mask": np.ones_like(prompt)}
            caches = dict(zip(names, theirs.run(None, feed)[1:], strict=True))
            for way, loops in ("a growing cache", growing), ("its cache in place", in_place):
                name = f"SmolLM2 token, {context} of context, {way}"
                yield race(
                    name, *loops(ours, theirs, caches, context), rounds=61, rest=0.1, per=TOKENS
                )


def steps(context):
    for length in range(context + 1, context + 1 + TOKENS):
        yield {"input_ids": np.array([[length]]), "attention_mask": np.ones((1, length), np.int64)}


def growing(ours, theirs, first, context):
    def loop(run):
        caches = first
        for step in steps(context):
            logits, *presents = run(step | caches)
            caches = dict(zip(first, presents, strict=True))
        return logits

    return (
        lambda: loop(lambda feed: [output.numpy() for output in ours.run(feed)]),
        lambda: loop(lambda feed: theirs.run(None, feed)),
    )


def in_place(ours, theirs, first, context):
    mine, official, buffers = ours.create_io_binding(), theirs.io_binding(), []
    mine.bind_output("logits")
    official.bind_output("logits")
    for past, cache in first.items():
        present, room = past.replace("past", "present"), (0, CAPACITY - context)
        buffer = np.pad(cache, [(0, 0), (0, 0), room, (0, 0)])
        mine.bind_input(past, buffer)
        mine.bind_output(present, buffer)
        buffers.append(buffer := buffer.copy())
        where = "cpu", 0, buffer.dtype, buffer.shape, buffer.ctypes.data
        official.bind_input(past, *where)
        official.bind_output(present, *where)

    def run_ours():
        for step in steps(context):
            for name, array in step.items():
                mine.bind_input(name, array)
            logits = mine.run()["logits"].numpy()
        return logits

    def run_theirs(_kept_alive=buffers):
        for step in steps(context):
            for name, array in step.items():
                official.bind_cpu_input(name, array)
            theirs.run_with_iobinding(official)
            logits = official.get_outputs()[0].numpy()
        return logits

    return run_ours, run_theirs


GROUPS = [decoder]
