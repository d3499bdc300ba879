"""A numeric result is the memory that the runtime wrote, and one call runs the model once."""

import asyncio

import numpy as np
import pytest

from managed_ort import InvalidArgumentError, OrtValue, live_handles
from managed_ort._native import tensors
from tests import models
from tests.models import floats
from tests.support import WARM, address, handles_now, has_gil, official, same, warm_up

pytestmark = pytest.mark.usefixtures("brief_runs")


def through_a_binding(session, feed):
    with session.create_io_binding() as binding:
        binding.bind_input("x", feed["x"])
        return binding.run()


WAYS = {
    "run": lambda session, feed: session.run(feed),
    "names": lambda session, feed: session.run(feed, ["y"]),
    "timeout": lambda session, feed: session.run(feed, timeout=60),
    "value": lambda session, feed: session.run({"x": OrtValue.from_numpy(feed["x"])}),
    "async": lambda session, feed: asyncio.run(session.run_async(feed)),
    "binding": through_a_binding,
}


@pytest.mark.parametrize("sizes", [[10], [10, 11, 12], [10_000], [20_000, 30_000], [1_000_000]])
@pytest.mark.parametrize("kept", [1, 2, 40])
@pytest.mark.parametrize("way", WAYS)
def test_a_result_is_the_counted_tensor_that_the_runtime_wrote(
    runtime_calls, open_model, way, kept, sizes
):
    session, held = open_model(models.neg()), []
    for turn, size in enumerate(sizes * 12):
        held = held[len(held) + 1 - kept :] if len(held) >= kept else held
        with WAYS[way](session, {"x": np.full(size, turn, np.float32)}) as results:
            held.append((results["y"].numpy(), -turn))
        assert len(runtime_calls) == turn + 1
        assert runtime_calls[-1].addresses == [address(held[-1][0])]
        if has_gil() or way != "async":
            assert live_handles()["value"] == len(held)
    session.close()
    assert handles_now()["value"] == len(held)
    assert all((view == wanted).all() for view, wanted in held)


@pytest.mark.parametrize("size", [10, 100_000])
def test_the_runtime_writes_straight_into_fixed_buffers(runtime_calls, open_model, size):
    session, feed, out = open_model(models.neg()), {"x": np.ones(size, "f")}, np.empty(size, "f")
    with session.prepare(feed) as step, session.create_io_binding() as binding:
        binding.bind_input("x", feed["x"])
        binding.bind_output("y", out)
        for run, buffer in (
            (lambda: step.run() or step.outputs["y"], step.outputs["y"]),
            (lambda: binding.run()[0].numpy(), out),
            (lambda: session.run(feed, out={"y": out})[0].numpy(), out),
        ):
            for _ in range(2 * WARM):
                runtime_calls.clear()
                assert address(run()) == address(buffer)
                assert [call.addresses for call in runtime_calls] == [[address(buffer)]]


def test_a_present_optional_is_a_view_too(runtime_calls, open_model):
    model = models.parse("(float[n] x) => (optional(float[n]) y) { n = Neg(x) y = Optional(n) }")
    view = open_model(model).run({"x": floats(1)})[0].numpy()
    assert (runtime_calls[-1].addresses, live_handles()["value"]) == ([address(view)], 1)


def test_a_seeded_model_gives_the_official_stream(runtime_calls, open_model):
    model = models.parse(
        """(float[n] x) => (int64[1, m] y) {
            r = RandomUniformLike<seed = 1.0>(x)  k = Greater(r, x)  y = NonZero(k) }"""
    )
    ours, theirs, feed = open_model(model), official(model), {"x": np.full(8, 0.5, np.float32)}
    for _ in range(40):
        same(ours.run(feed)[0].numpy(), theirs.run(None, feed)[0])
    assert len(runtime_calls) == 40


def test_a_failed_run_is_not_repeated(runtime_calls, open_model):
    session = open_model(models.parse("(int64[1] x) => (float[n] y) { y = ConstantOfShape(x) }"))
    warm_up(session, {"x": np.array([2])})
    with session.prepare({"x": [2]}) as step:
        step.inputs["x"] = [3]
        for fail in step.run, lambda: session.run({"x": np.array([3])}, out={"y": floats(0, 0)}):
            runtime_calls.clear()
            with pytest.raises(InvalidArgumentError, match=r"'y'.*\[2\].*\[3\]"):
                fail()
            assert len(runtime_calls) == 1


@pytest.mark.parametrize("source", ["from_numpy", "empty", "result"])
def test_a_values_own_tensor_goes_to_the_runtime(monkeypatch, open_model, source):
    value = {
        "from_numpy": lambda: OrtValue.from_numpy(np.ones(2, np.float32)),
        "empty": lambda: OrtValue.empty(2, np.float32),
        "result": lambda: open_model(models.neg()).run({"x": [1, 2]})[0],
    }[source]()
    value.numpy()[:] = 3, 4
    wrapped = []
    monkeypatch.setattr(tensors, "wrapper", lambda _: lambda *arguments: wrapped.append(arguments))
    assert open_model(models.neg()).run({"x": value})[0].numpy().tolist() == [-3, -4]
    assert not wrapped


def test_a_slice_of_a_result_goes_to_the_runtime_as_that_slice(open_model):
    session = open_model(models.neg())
    whole = session.run({"x": [1, 2, 3]})[0].numpy()
    assert session.run({"x": whole[1:]})[0].numpy().tolist() == [2, 3]
