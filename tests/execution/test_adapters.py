import asyncio
import itertools
import struct

import numpy as np
import pytest

from managed_ort import (
    InferenceSession,
    InvalidArgumentError,
    InvalidTypeError,
    LoraAdapter,
    ModelNotFoundError,
    ObjectDisposedError,
    RunOptions,
    live_handles,
)
from tests import models
from tests.batching.support import batching, noise, queued
from tests.support import WARM, in_a_loop, isolated, warm_up

W, X = noise(4, 4), noise(1, 4, seed=1)
MODEL = models.with_lora(W)


def adapter_file(folder, seed=2, **changes):
    parameters = {"a0": noise(4, 3, seed=seed), "b0": noise(3, 4, seed=seed)} | changes
    given = {name: array for name, array in parameters.items() if array is not None}
    return models.save_adapter(folder / f"{seed}.onnx_adapter", given)


def assert_adapted(got, seed=2, x=X):
    delta = 0 if seed is None else noise(4, 3, seed=seed) @ noise(3, 4, seed=seed)
    np.testing.assert_allclose(got, x @ (W + delta), rtol=1e-4, atol=1e-5)


def test_each_run_gets_its_own_adapter_on_every_path(brief_runs, open_model, tmp_path):
    first, second = adapter_file(tmp_path, 2), adapter_file(tmp_path, 3)
    choices = {2: [LoraAdapter(first)], 3: [LoraAdapter(second.read_bytes())], None: []}
    first.write_bytes(b"")  # which would crash a process that had mapped it
    session, feed = open_model(MODEL), {"x0": X}
    with session.prepare(feed) as step, session.create_io_binding() as binding:
        binding.bind_input("x0", X)
        binding.bind_output("x1", np.empty_like(X))
        for seed in [*[None] * WARM, *[2, 3, None] * WARM, *[2] * WARM, None]:
            options = RunOptions(adapters=choices[seed])
            step.run(options=options)
            assert_adapted(step.outputs["x1"], seed)
            assert_adapted(session.run(feed, options=options)[0], seed)
            assert_adapted(binding.run(options=options)[0], seed)
            assert_adapted(asyncio.run(session.run_async(feed, options=options))[0], seed)


def test_runs_with_different_adapters_and_with_none_take_turns(open_model, tmp_path):
    session = open_model(MODEL)
    choices = {seed: [LoraAdapter(adapter_file(tmp_path, seed))] for seed in (2, 3)} | {None: []}
    for _, seed in itertools.product(range(WARM), choices):
        options = RunOptions(adapters=choices[seed])
        assert_adapted(session.run({"x0": X}, options=options)[0], seed)


def test_a_session_neither_keeps_an_adapter_nor_runs_with_a_closed_one(open_model, tmp_path):
    session = open_model(MODEL)
    with LoraAdapter(adapter_file(tmp_path, 2)) as adapter:
        options = RunOptions(adapters=adapter)
        for _ in range(WARM):
            assert_adapted(session.run({"x0": X}, options=options)[0], 2)
    with pytest.raises(ObjectDisposedError, match="LoraAdapter was closed"):
        session.run({"x0": X}, options=options)
    assert live_handles()["lora_adapter"] == 0


def test_the_order_of_the_inputs_does_not_matter(open_model, tmp_path):
    model = models.parse(
        "(float[1] a, float[1] b, float[1] w) => (float[1] y) <float[1] w = {0}>"
        "{ d = Sub(a, b)  y = Add(d, w) }"
    )
    file = models.save_adapter(tmp_path / "w.onnx_adapter", {"w": np.float32([10])})
    session, options = open_model(model), RunOptions(adapters=LoraAdapter(file))
    for feed in [{"a": [3], "b": [1]}, {"b": [1], "a": [3]}] * WARM:
        assert session.run(feed, options=options)[0].numpy() == 12


def test_an_adapter_may_change_the_shape_that_earlier_runs_had(open_model, tmp_path):
    inputs = [models.tensor("x0", shape=[1, 4]), models.tensor("a0", shape=[4, "rank"])]
    product, y = models.node("MatMul", ["x0", "a0"], ["y"]), models.tensor("y", shape=[1, "rank"])
    session = open_model(models.build([product], inputs, [y], {"a0": W}))
    options = RunOptions(adapters=LoraAdapter(adapter_file(tmp_path, b0=None)))
    for _ in range(2):
        warm_up(session, {"x0": X})
        for _ in range(WARM):
            assert session.run({"x0": X}, options=options)[0].shape == (1, 3)
        assert session.run({"x0": X})[0].shape == (1, 4)


@in_a_loop
async def test_only_requests_with_the_same_adapters_share_a_batch(tmp_path):
    adapters = {seed: [LoraAdapter(adapter_file(tmp_path, seed))] for seed in (2, 3)} | {None: []}
    requests = [(seed, noise(1, 4, seed=n)) for n in range(16) for seed in adapters]
    with batching(MODEL) as (_, batcher):
        calls = [
            batcher.run_async({"x0": x}, options=RunOptions(adapters=adapters[seed]))
            for seed, x in requests
        ]
        for (seed, x), task in zip(requests, await queued(batcher, calls), strict=True):
            assert_adapted((await task)[0], seed, x)
    assert (batcher.statistics.batches, batcher.statistics.ran_alone) == (3, {})


@in_a_loop
async def test_it_is_an_owner_that_a_run_in_flight_keeps_alive(tmp_path):
    with batching(MODEL) as (_, batcher), LoraAdapter(adapter_file(tmp_path)) as adapter:
        options = RunOptions(adapters=adapter)
        assert live_handles()["lora_adapter"] == 1
        with batcher._queue.lock:
            (task,) = await queued(batcher, [batcher.run_async({"x0": X}, options=options)])
            adapter.close()
        assert_adapted((await task)[0])
        assert live_handles()["lora_adapter"] == 0
        assert str(adapter.parameters["a0"]) == "a0: float32[4, 3]"
        with pytest.raises(ObjectDisposedError, match="LoraAdapter was closed"):
            batcher.run({"x0": X}, options=options)


def test_two_adapters_may_each_have_a_part(open_model, tmp_path):
    a = LoraAdapter(adapter_file(tmp_path, b0=None))
    b = LoraAdapter(adapter_file(tmp_path, a0=None))
    session = open_model(MODEL)
    assert_adapted(session.run({"x0": X}, options=RunOptions(adapters=[a, b]))[0])
    with pytest.raises(InvalidArgumentError, match=r"'a0' is also .* another adapter's"):
        session.run({"x0": X}, options=RunOptions(adapters=[a, b, a]))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"a00": noise(1)}, "unknown overridable initializer 'a00'; did you mean 'a0'"),
        ({"a0": noise(5, 3)}, r"it has a0: float32\[5, 3\], and the model has a0: float32\[4, "),
        ({"a0": np.ones((4, 3))}, "it has a0: float64"),
    ],
)
def test_an_adapter_for_another_model_is_named(open_model, tmp_path, changes, message):
    options = RunOptions(adapters=LoraAdapter(adapter_file(tmp_path, **changes)))
    with pytest.raises(InvalidArgumentError, match=message):
        open_model(MODEL).run({"x0": X}, options=options)


def test_what_is_no_adapter(tmp_path):
    with pytest.raises(ModelNotFoundError, match="cannot open the adapter"):
        LoraAdapter(tmp_path / "absent")
    with pytest.raises(InvalidArgumentError, match=r"not a \.onnx_adapter file"):
        LoraAdapter(MODEL)
    with pytest.raises(InvalidTypeError, match="a path or bytes, not a dict"):
        LoraAdapter({})
    with pytest.raises(InvalidTypeError, match="adapters: expected a LoraAdapter"):
        RunOptions(adapters=["lora.onnx_adapter"])


@isolated
def test_no_damage_to_the_file_crashes(tmp_path):
    whole = adapter_file(tmp_path).read_bytes()
    with pytest.raises(InvalidArgumentError, match="has 48 bytes, so it is damaged"):
        LoraAdapter(whole.replace(struct.pack("<2q", 4, 3), struct.pack("<2q", 4, 3 << 24)))
    damaged = [whole[:end] for end in range(len(whole) - 8)]
    damaged += [
        whole[:at] + new + whole[at + 1 :] for at in range(len(whole)) for new in (b"\0", b"\xf0")
    ]
    refused = 0
    with InferenceSession(MODEL) as session:
        for file in damaged:
            try:
                session.run({"x0": X}, options=RunOptions(adapters=LoraAdapter(file)))
            except InvalidArgumentError:
                refused += 1
    assert len(damaged) > refused > len(whole)
