import asyncio

import numpy as np
import pandas as pd
import pytest

from managed_ort import (
    InferenceSession,
    InvalidArgumentError,
    ObjectDisposedError,
    OnnxRuntimeError,
    RunTimeoutError,
    live_handles,
)
from managed_ort.environment import process
from tests import models, real_models
from tests.batching.support import batching, queued
from tests.models import floats
from tests.support import address, in_a_loop, isolated, official

CARRY = {"state_out": "state_in"}
GROWING = models.parse(
    "(float[n] past, float[m] x) => (float[k] present) { present = Concat<axis = 0>(past, x) }"
)
SLOW_SUM = models.parse(
    """(int64 steps, int64 total) => (int64 next) <int64 one = {1}, bool yes = {1}> {
        next = Loop<body = g (int64 i, bool go, int64 a) => (bool on, int64 b) {
            on = Identity(go)  b = Add(a, one)
        }>(steps, yes, total)
    }"""
)


def test_state_is_carried_kept_apart_from_the_callers_arrays_and_reset(open_model):
    start, session = floats(1, 2), open_model(models.accumulator())
    with session.stream({"state_in": start}, carry=CARRY) as stream:
        session.close()
        start[:] = 99
        kept = [stream.run({"x": [1, 1]}, "y") for _ in range(8)]
        assert [(each.names, each[0].numpy()[0]) for each in kept] == [
            (("y",), -2 - n) for n in range(8)
        ]
        saved = stream.state
        with pytest.raises(ValueError, match="read-only"):
            saved["state_in"][0] = 0
        stream.run({"x": [1, 1]}).close()
        assert (saved["state_in"].tolist(), stream.state["state_in"].tolist()) == (
            [9, 10],
            [10, 11],
        )
        stream.reset()
        assert stream.run({"x": [0, 0]})["state_out"].numpy().tolist() == [1, 2]
    with pytest.raises(ObjectDisposedError):
        stream.run({"x": [0, 0]})


def test_reset_takes_an_earlier_state_and_copies_it(open_model):
    with open_model(GROWING).stream({"past": [], "x": [7]}, carry={"present": "past"}) as stream:
        stream.run()
        saved = stream.state
        stream.run()
        stream.reset(saved)
        assert stream.run()[0].numpy().tolist() == [7, 7]
        mine = floats(1, 2)
        stream.reset({"past": mine})
        mine[:] = 0
        with pytest.raises(InvalidArgumentError, match="unknown state 'present'"):
            stream.reset({"past": [], "present": []})
        with pytest.raises(InvalidArgumentError, match="expected float32"):
            stream.reset({"past": np.zeros(1)})
        assert stream.run()[0].numpy().tolist() == [1, 2, 7]
        stream.reset()
        assert stream.state["past"].size == 0


@pytest.mark.needs_gil
@in_a_loop
async def test_an_idle_stream_does_not_keep_the_batch_of_its_last_run():
    model = models.parse("(float[batch, 4] past) => (float[batch, 4] next) { next = Neg(past) }")
    with batching(model) as (_, batcher):
        streams = [batcher.stream({"past": [[n] * 4]}, carry={"next": "past"}) for n in range(8)]
        for task in await queued(batcher, [stream.run_async() for stream in streams]):
            (await task).close()
        assert batcher.statistics.batches == 1
        assert live_handles()["value"] == 0
        assert [stream.state["past"].item(0) for stream in streams] == [-n for n in range(8)]


def test_a_table_has_the_rest_of_the_inputs(open_model):
    with open_model(models.accumulator()).stream({"state_in": [1, 2]}, carry=CARRY) as stream:
        assert stream.run(pd.DataFrame({"x": [1.0, 5.0]}))["y"].numpy().tolist() == [-2, -7]


def test_state_may_grow_and_is_never_copied(runtime_calls, open_model):
    with open_model(GROWING).stream({"past": []}, carry={"present": "past"}) as stream:
        for number in range(5):
            stream.run({"x": [number]})
        assert stream.state["past"].tolist() == [0, 1, 2, 3, 4]
        assert address(stream.state["past"]) == runtime_calls[-1].addresses[0]
    written, read = zip(
        *[(call.addresses[0], call.inputs[1]) for call in runtime_calls], strict=True
    )
    assert read[1:] == written[:-1]


@isolated
async def test_a_run_that_fails_or_is_cancelled_leaves_the_state():
    with (
        InferenceSession(SLOW_SUM) as session,
        session.batcher() as batcher,
    ):
        for source in session, batcher:
            async with source.stream({"total": 0}, carry={"next": "total"}) as stream:
                stream.run({"steps": 5})
                with pytest.raises(RunTimeoutError):
                    stream.run({"steps": 2**62}, timeout=0.02)
                with pytest.raises(InvalidArgumentError, match="'total' is the stream's own"):
                    await stream.run_async({"steps": 1, "total": 7})
                task = asyncio.create_task(stream.run_async({"steps": 2**62}))
                while not process.in_flight:
                    await asyncio.sleep(0.001)
                for misuse in stream.reset, lambda stream=stream: stream.run({"steps": 1}):
                    with pytest.raises(OnnxRuntimeError, match="a run in flight"):
                        misuse()
                task.cancel()
                await asyncio.wait([task])
                assert (await stream.run_async({"steps": 1}))[0].numpy() == 6


@pytest.mark.parametrize(
    ("initial", "carry", "message"),
    [
        ({"state_in": [0]}, {"state_in": "state_out"}, "carry maps outputs to inputs"),
        ({"state_in": [0]}, ["state_out"], "carry: expected a mapping"),
        ({}, CARRY, "no starting value for 'state_in'"),
        ({"state_in": [0]}, CARRY | {"y": "state_in"}, "two outputs"),
        ({"state": [0]}, CARRY, "did you mean 'state_in'"),
        ({"state_in": np.zeros(1)}, CARRY, "expected float32 elements"),
    ],
)
def test_bad_arguments_are_named(open_model, initial, carry, message):
    with pytest.raises(InvalidArgumentError, match=message):
        open_model(models.accumulator()).stream(initial, carry=carry)


@pytest.mark.network
@in_a_loop
async def test_live_silero_streams_share_batches_and_keep_their_own_state():
    first, theirs = real_models.silero_feed(), official(real_models.silero())
    audio = real_models.audio_chunks(16 * 12).reshape(16, 12, 1, 576)

    async def listen(chunks):
        feed = dict(first)
        initial = {"state": first["state"], "sr": 16000}
        with batcher.stream(initial, carry={"stateN": "state"}) as stream:
            heard = [(await stream.run_async({"input": chunk}))[0].numpy() for chunk in chunks]
        for chunk, got in zip(chunks, heard, strict=True):
            wanted, feed["state"] = theirs.run(None, feed | {"input": chunk})
            np.testing.assert_allclose(got, wanted, atol=1e-5, strict=True)

    with batching(real_models.silero()) as (_, batcher):
        await asyncio.gather(*map(listen, audio))
    assert not batcher.statistics.ran_alone
    assert batcher.statistics.batches < 16 * 12 / 2
