"""`fixed_inputs` and `input_shapes`, on every way to run a model."""

import asyncio

import numpy as np
import onnx
import pytest

from managed_ort import (
    InferenceSession,
    InvalidArgumentError,
    InvalidTypeError,
    NamedOnnxValue,
    OrtValue,
    SessionOptions,
    compile_model,
)
from tests import models, real_models
from tests.support import WARM, official

MODEL = models.parse(
    """(float[n, width] x, float[n, width] state, int32 rate) => (float[n, width] y) {
        factor = Cast<to = 1>(rate)
        scaled = Mul(x, factor)
        y = Add(scaled, state)
    }"""
)
ONES = np.ones((1, 4), np.float32)
FEED = {"x": ONES, "state": ONES}
PROMISES = {"fixed_inputs": {"rate": 3}, "input_shapes": {"x": (None, 4)}}


def by_run(session, feed):
    return session.run(feed)


def by_named_values(session, feed):
    return session.run([NamedOnnxValue(name, value) for name, value in feed.items()])


def by_run_async(session, feed):
    return asyncio.run(session.run_async(feed))


def by_prepare(session, feed):
    with session.prepare(feed) as step:
        step.run()
        return [step.outputs["y"].copy()]


def by_binding(session, feed):
    with session.create_io_binding() as binding:
        for name, value in feed.items():
            binding.bind_input(name, value)
        return binding.run()


def by_stream(session, feed):
    initial = {name: value for name, value in feed.items() if name != "x"}
    with session.stream(initial, carry={"y": "state"}) as stream:
        return stream.run({"x": feed["x"]})


def by_batcher(session, feed):
    with session.batcher() as batcher:
        return list(batcher.map([feed] * 3))[-1]


WAYS = [by_run, by_named_values, by_run_async, by_prepare, by_binding, by_stream, by_batcher]


@pytest.mark.parametrize("run", WAYS)
@pytest.mark.parametrize("rewrite", [True, False])
def test_a_promise_may_be_repeated_or_left_out_and_never_broken(open_model, run, rewrite):
    session = open_model(MODEL, rewrite=rewrite, **PROMISES)
    for _ in range(WARM):
        for given in {}, {"rate": 3}, {"rate": np.array(3, np.int32)}:
            assert np.asarray(run(session, FEED | given)[0]).tolist() == [[4] * 4]
    for rate in 2, np.array(2, np.int32), [3]:
        with pytest.raises(InvalidArgumentError, match=r"'rate' is .*fixed_inputs promised 3"):
            run(session, FEED | {"rate": rate})
    wider = np.ones((1, 5), np.float32)
    with pytest.raises(InvalidArgumentError, match="'x'"):
        run(session, {"x": wider, "state": wider})


def test_a_value_may_be_given_as_an_ort_value(open_model):
    with OrtValue.from_numpy(np.array(3, np.int32)) as rate:
        assert open_model(MODEL, **PROMISES).run(FEED | {"rate": rate})[0].numpy()[0, 0] == 4


def test_writing_into_a_bound_input_cannot_break_the_promise(open_model):
    rate = np.array(3, np.int32)
    with open_model(MODEL, **PROMISES).create_io_binding() as binding:
        for name, value in (FEED | {"rate": rate}).items():
            binding.bind_input(name, value)
        binding.run()
        rate[...] = 2
        with pytest.raises(InvalidArgumentError, match="promised 3"):
            binding.run()


@pytest.mark.fast_path
def test_a_repeated_promise_does_not_bar_the_fast_path(open_model, runtime_calls):
    session = open_model(MODEL, **PROMISES)
    for _ in range(WARM):
        session.run(FEED | {"rate": np.array(3, np.int32)})
    assert runtime_calls[-1].given_outputs


def test_the_metadata_shows_the_promises(open_model):
    session = open_model(MODEL, **PROMISES)
    assert session.input_names == ("x", "state")
    assert session.input_metadata["x"].shape == ("n", 4)


def test_options_keep_a_copy_and_compare_by_value():
    rate = np.array([3])
    options = SessionOptions(fixed_inputs={"rate": rate})
    rate[0] = 2
    assert {options} == {SessionOptions(fixed_inputs={"rate": np.array([3])})}
    assert options != SessionOptions(fixed_inputs={"rate": rate})


def test_the_cache_keeps_each_promise_apart(open_model, tmp_path):
    (tmp_path / "model.onnx").write_bytes(MODEL)
    for rate in 3, 5, 3:
        options = {"fixed_inputs": {"rate": rate}, "cache_dir": tmp_path / "cache"}
        session = open_model(tmp_path / "model.onnx", **options)
        assert session.run(FEED | {"rate": rate})[0].numpy()[0, 0] == rate + 1
    assert len(list(tmp_path.glob("cache/*/model.onnx"))) == 2


def test_a_compiled_model_has_the_promises_built_in(open_model, tmp_path):
    options = SessionOptions(log_level="error", **PROMISES)
    session = open_model(compile_model(MODEL, tmp_path / "compiled.onnx", options))
    assert session.run(FEED)[0].numpy()[0, 0] == 4
    with pytest.raises(InvalidArgumentError, match="unknown input 'rate'"):
        session.run(FEED | {"rate": 2})


@pytest.mark.parametrize("ir_version", [3, 10])
def test_a_default_value_is_replaced_and_external_data_still_found(
    open_model, tmp_path, ir_version
):
    nodes = [models.node("Mul", ["x", "w"], ["p"]), models.node("Mul", ["p", "k"], ["y"])]
    inputs = [models.tensor("x"), models.tensor("w", shape=[1]), models.tensor("k", shape=[1])]
    weights = {"w": np.float32([2]), "k": np.float32([5])}
    model = models.proto(nodes, inputs, [models.tensor("y")], weights)
    model.ir_version = ir_version
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, size_threshold=0)
    session = open_model(tmp_path / "model.onnx", fixed_inputs={"k": [7]}, log_level="error")
    assert session.run({"x": [1]})[0].numpy().tolist() == [14]


@pytest.mark.parametrize(
    ("promises", "message"),
    [
        ({"fixed_inputs": {"rat": 3}}, "fixed_inputs: unknown input 'rat'"),
        ({"fixed_inputs": {"rate": 3.5}}, "fixed_inputs: 'rate'"),
        ({"fixed_inputs": {"rate": "3"}}, "expected numbers"),
        ({"fixed_inputs": {"x": [1, 2]}}, r"shape \(2,\) does not fit the input x"),
        ({"input_shapes": {"y": (1, 4)}}, "input_shapes: unknown input 'y'"),
        ({"input_shapes": {"x": (4,)}}, "does not fit the input x"),
        ({"input_shapes": {"x": (-1, 4)}}, "expected 0 to"),
        ({"input_shapes": {"x": 4}}, "a size or None for each axis"),
    ],
)
def test_a_promise_that_does_not_fit_is_refused(promises, message):
    with pytest.raises((InvalidArgumentError, InvalidTypeError), match=message):
        InferenceSession(MODEL, SessionOptions(**promises))


def test_a_promise_cannot_contradict_a_declared_size():
    with pytest.raises(InvalidArgumentError, match="does not fit"):
        InferenceSession(models.neg([3]), SessionOptions(input_shapes={"x": [4]}))


@pytest.mark.network
def test_silero_gets_faster_rules_and_its_streams_still_merge(open_model):
    promises = {"fixed_inputs": {"sr": 16000}, "input_shapes": {"input": (None, 576)}}
    session = open_model(real_models.silero(), **promises)
    assert "conv_1d_as_matmul" in session.rewrites
    theirs = official(real_models.silero())
    feeds = [real_models.silero_feed() | {"input": chunk} for chunk in real_models.audio_chunks(32)]
    with session.batcher() as batcher:
        for results, feed in zip(batcher.map(feeds), feeds, strict=True):
            for result, expected in zip(results, theirs.run(None, feed), strict=True):
                np.testing.assert_allclose(result, expected, atol=1e-5)
        assert batcher.statistics.batches < len(feeds)
