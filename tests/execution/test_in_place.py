"""A cache that is both input and output is updated in place, where the graph shows that is safe."""

import numpy as np
import onnx
import pytest

from docs.examples.make_decoder import toy_decoder
from tests import models
from tests.models import floats
from tests.support import WARM, address, official

CACHES = [f"{layer}.{part}" for layer in range(2) for part in ("key", "value")]
TOKENS = [3, 1, 4, 1, 5, 9, 2, 6]


def feed_for(turn):
    return {"input_ids": np.array([[TOKENS[turn]]]), "attention_mask": np.ones((1, turn + 1), int)}


def empty_caches(length):
    return {f"past.{name}": np.zeros((1, 2, length, 16), np.float32) for name in CACHES}


def logits_of_a_growing_cache(model):
    session, caches = official(model), empty_caches(0)
    for turn in range(len(TOKENS)):
        logits, *presents = session.run(None, feed_for(turn) | caches)[:5]
        caches = dict(zip(caches, presents, strict=True))
        yield logits


def with_out(session, caches):
    out = {name.replace("past", "present"): cache for name, cache in caches.items()}
    for turn in range(len(TOKENS)):
        yield session.run(feed_for(turn) | caches, out=out)["logits"].numpy()


def with_a_binding(session, caches):
    with session.create_io_binding() as binding:
        for name in session.output_names:
            binding.bind_output(name, caches.get(name.replace("present", "past")))
        for name, cache in caches.items():
            binding.bind_input(name, cache)
        for turn in range(len(TOKENS)):
            for name, value in feed_for(turn).items():
                binding.bind_input(name, value)
            yield binding.run()["logits"].numpy()


def with_carry(session, caches):
    first = caches | {"input_ids": [[0]], "attention_mask": np.eye(1, 16, dtype=int)}
    carry = {name.replace("past", "present"): name for name in caches}
    with session.prepare(first, carry=carry) as step:
        caches.update({name: step.inputs[name] for name in caches})
        for turn, token in enumerate(TOKENS):
            step.inputs["input_ids"][0, 0], step.inputs["attention_mask"][0, turn] = token, 1
            step.run()
            yield step.outputs["logits"].copy()


@pytest.mark.parametrize("other_reader", [False, True])
@pytest.mark.parametrize("loop", [with_out, with_a_binding, with_carry])
def test_a_decoders_cache(runtime_calls, open_model, loop, other_reader):
    model = toy_decoder()
    if other_reader:
        model.graph.node.append(models.node("Neg", ["past.0.key"], ["old"]))
        model.graph.output.append(models.tensor("old", shape=None))
    model, caches = model.SerializeToString(), empty_caches(16)
    for got, wanted in zip(
        loop(open_model(model), caches), logits_of_a_growing_cache(model), strict=True
    ):
        np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-4)
        shared = [each in runtime_calls[-1].inputs for each in runtime_calls[-1].addresses[1:5]]
        assert shared == [not other_reader, not other_reader, True, True]
        assert runtime_calls[-1].addresses[4] == address(caches["past.1.value"])


def test_a_key_and_its_value_are_in_place_together_or_not_at_all(runtime_calls, open_model):
    model, caches = toy_decoder().SerializeToString(), empty_caches(16)
    with open_model(model).create_io_binding() as binding:
        binding.bind_output("logits")
        for name, cache in caches.items():
            binding.bind_input(name, cache)
            binding.bind_output(name.replace("past", "present"), cache)
        for turn, wanted in enumerate(logits_of_a_growing_cache(model)):
            apart = turn % 3 == 2
            key = caches["past.0.key"]
            for name, value in (
                feed_for(turn) | {"past.0.key": key.copy() if apart else key}
            ).items():
                binding.bind_input(name, value)
            np.testing.assert_allclose(binding.run()[0].numpy(), wanted, rtol=1e-4, atol=1e-4)
            assert (address(caches["past.0.value"]) in runtime_calls[-1].inputs) != apart


SCATTER = """(float[1, 4, 1] past, float[1, 1, 1] new, int64[1] at) => (float[1, 4, 1] present, y) {
    present = TensorScatter(past, new, at)
    %s }"""
BRANCH = "g () => (float[1, 4, 1] z) { z = Add(past, present) }"


@pytest.mark.newest_runtime
@pytest.mark.parametrize(
    ("reader", "in_place", "wanted"),
    [
        ("y = Add(present, present)", True, 14),
        ("y = Add(past, present)", False, 7),
        (
            f"c = Cast<to = 9>(at)  y = If<then_branch = {BRANCH}, else_branch = {BRANCH}>(c)",
            False,
            7,
        ),
    ],
)
def test_scatter_only_into_a_cache_with_no_other_reader(
    runtime_calls, open_model, reader, in_place, wanted
):
    model = onnx.load_from_string(models.parse(SCATTER % reader, opset=24))
    session = open_model(model.SerializeToString())
    for _ in range(WARM):
        cache = np.zeros((1, 4, 1), np.float32)
        feed = {"past": cache, "new": floats(7).reshape(1, 1, 1), "at": np.array([2])}
        y = session.run(feed, out={"present": cache})["y"].numpy()
        assert (y.ravel().tolist(), cache.ravel().tolist()) == ([0, 0, wanted, 0], [0, 0, 7, 0])
        assert (address(cache) in runtime_calls[-1].inputs) == in_place


@pytest.mark.newest_runtime
def test_scatter_into_a_cache_that_only_overlaps_its_output_is_copied(open_model):
    session = open_model(models.parse(SCATTER % "y = Neg(present)", opset=24))
    memory = floats(1, 2, 3, 4, 0)
    feed = {"past": memory[:4].reshape(1, 4, 1), "new": [[[7]]], "at": [0]}
    session.run(feed, out={"present": memory[1:].reshape(1, 4, 1)})
    assert memory.tolist() == [1, 7, 2, 3, 4]
