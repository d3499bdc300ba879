"""The two sides of each benchmark. Each side runs in a process of its own binding.

A side is a function that opens its model, and returns the call to time and the runs in that call.
"""

import functools
import time
from functools import partial

import numpy as np

import managed_ort
from benchmarks.cuda import models

TOKENS = 64
WARM_UP = 6
SECONDS_A_ROUND = 0.2


def open_ours(file, *, capture):
    options = managed_ort.SessionOptions(providers="cuda", graph_capture=capture)
    return managed_ort.InferenceSession(file, options)


def open_theirs(file):
    import onnxruntime

    onnxruntime.preload_dlls()
    cuda = ("CUDAExecutionProvider", {"cudnn_conv_algo_search": "HEURISTIC"})  # as ours does
    session = onnxruntime.InferenceSession(file, providers=[cuda])
    assert session.get_providers()[0] == cuda[0], "the official binding fell back to the CPU"
    return session


def our_run(name, folder, *, capture):
    session = open_ours(folder.model(name), capture=capture)
    feeds = [models.feed_for(name, seed) for seed in range(2)]
    return lambda: [session.run(feed, "y")[0].numpy() for feed in feeds], len(feeds)


def their_run(name, folder):
    session = open_theirs(folder.model(name))
    feeds = [models.feed_for(name, seed) for seed in range(2)]
    return lambda: [session.run(["y"], feed)[0] for feed in feeds], len(feeds)


def our_growing_cache(folder):
    session = open_ours(folder.model("decoder"), capture=False)
    initial = {f"past.{name}": models.empty_cache(in_place=False) for name in models.CACHES}
    carry = {f"present.{name}": f"past.{name}" for name in models.CACHES}
    stream = session.stream(initial, carry=carry, state_on="cuda")
    feeds = [models.decoder_feed(position, in_place=False) for position in range(TOKENS)]

    def generate():
        stream.reset()
        return [stream.run(feed, "y")[0].numpy() for feed in feeds]

    return generate, TOKENS


def our_cache_in_place(folder):
    binding = open_ours(folder.model("decoder_in_place"), capture=True).create_io_binding()
    binding.bind_output("y")
    for name in models.CACHES:
        cache = managed_ort.OrtValue.from_numpy(models.empty_cache(in_place=True)).to("cuda")
        binding.bind_input(f"past.{name}", cache)
        binding.bind_output(f"present.{name}", cache)
    feeds = [models.decoder_feed(position, in_place=True) for position in range(TOKENS)]

    def step(feed):
        for name, array in feed.items():
            binding.bind_input(name, array)
        return binding.run()[0].numpy()

    return lambda: [step(feed) for feed in feeds], TOKENS


def their_binding_loop(folder, *, in_place):
    """The caches stay on the device. Growing ones are new outputs, and are bound anew each step."""
    from onnxruntime import OrtValue

    session = open_theirs(folder.model("decoder_in_place" if in_place else "decoder"))
    binding = session.io_binding()
    empty = models.empty_cache(in_place=in_place)
    initial = [OrtValue.ortvalue_from_numpy(empty, "cuda") for _ in models.CACHES]
    feeds = [models.decoder_feed(position, in_place=in_place) for position in range(TOKENS)]

    def bind(caches):
        binding.bind_output("y")
        for name, cache in zip(models.CACHES, caches, strict=True):
            binding.bind_ortvalue_input(f"past.{name}", cache)
            if in_place:
                binding.bind_ortvalue_output(f"present.{name}", cache)
            else:
                binding.bind_output(f"present.{name}", "cuda")

    def generate():
        logits = []
        bind(initial)
        for feed in feeds:
            for name, array in feed.items():
                binding.bind_cpu_input(name, array)
            session.run_with_iobinding(binding)
            y, *caches = binding.get_outputs()
            logits.append(np.array(y.numpy()))
            if not in_place:
                bind(caches)
        return logits

    return generate, TOKENS


SIDES = {
    "our growing cache": our_growing_cache,
    "our cache in place": our_cache_in_place,
    "their growing cache": partial(their_binding_loop, in_place=False),
    "their cache in place": partial(their_binding_loop, in_place=True),
}
RACES = {}
for model in "products", "minilm", "resnet50":
    SIDES[f"our {model}"] = partial(our_run, model, capture=False)
    SIDES[f"our captured {model}"] = partial(our_run, model, capture=True)
    SIDES[f"their {model}"] = partial(their_run, model)
    RACES[model] = f"our {model}", f"their {model}"
    RACES[f"{model}_captured"] = f"our captured {model}", f"their {model}"
RACES["token_with_state_on"] = "our growing cache", "their growing cache"
RACES["token_captured"] = "our cache in place", "their growing cache"
RACES["token_captured_against_in_place"] = "our cache in place", "their cache in place"


@functools.cache
def _warm(side, folder):
    call, runs = SIDES[side](folder)
    for _ in range(max(1, WARM_UP // runs)):
        call()
    return call, runs


def answer(side, folder):
    call, _ = _warm(side, folder)
    return call()


def seconds(side, folder):
    """The time of one run, from a round of them."""
    call, runs = _warm(side, folder)
    started = time.perf_counter()
    count = 0
    while (elapsed := time.perf_counter() - started) < SECONDS_A_ROUND:
        call()
        count += runs
    return elapsed / count
