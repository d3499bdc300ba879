"""What merges, and how each request gets its part."""

import numpy as np
import pytest

from managed_ort import InvalidArgumentError, OrtValue, RunOptions, live_handles
from tests import models, real_models
from tests.batching.support import (
    ROW_SUMS,
    TOKENS,
    assert_same,
    batches_for,
    batching,
    check,
    noise,
    queued,
    rows,
    together,
)
from tests.support import address, in_a_loop

STATEFUL = models.parse(
    """(float[batch, 3] x, float[2, batch, 3] state, float gain) => (float[2, batch, 3] next)
    { scaled = Mul(x, gain)  next = Add(state, scaled) }"""
)


@in_a_loop
async def test_each_request_views_its_rows_of_one_native_tensor():
    with batching(ROW_SUMS) as (session, batcher):
        answers = await check(session, batcher, [*rows(3, each=2), *rows(4, start=9)], ["y"])
        starts = [address(answer["y"].numpy()) for answer in answers]
        assert np.diff(starts).tolist() == [24, 24, 24, 12, 12, 12]
        kept = answers[4]["y"].numpy()
        del answers
    assert live_handles()["value"] == 1
    np.testing.assert_allclose(kept, np.tanh(noise(1, 3, seed=10)), rtol=1e-5)


@in_a_loop
async def test_max_batch_counts_rows():
    with batching(ROW_SUMS, max_batch=8) as (session, batcher):
        assert await batches_for(session, batcher, rows(8, each=2)) == 2
        assert await batches_for(session, batcher, rows(3, each=9)) == 3


@in_a_loop
async def test_worker_slots_share_what_waits():
    with batching(ROW_SUMS, slots=2) as (session, batcher):
        assert await batches_for(session, batcher, rows(16)) >= 2


@in_a_loop
async def test_an_inner_batch_axis_and_inputs_that_must_be_equal():
    def feeds(*gains):
        return [
            {"x": noise(1, 3, seed=n), "state": noise(2, 1, 3, seed=n), "gain": gain}
            for n, gain in enumerate(gains * 16)
        ]

    with batching(STATEFUL) as (session, batcher):
        assert await batches_for(session, batcher, feeds(2.0, 3.0)) == 2


@in_a_loop
async def test_axes_names_another_axis_or_none():
    model = models.parse(
        """(float[time, batch] x, float[time, n] w) => (float[batch, n] y)
        { t = Transpose(x)  y = MatMul(t, w) }"""
    )
    feeds = [{"x": noise(5, 1, seed=n), "w": noise(5, 2)} for n in range(16)]
    with batching(model, axes={"x": -1, "w": None}) as (session, batcher):
        assert await batches_for(session, batcher, feeds) == 1


@in_a_loop
async def test_outputs_with_a_multiple_of_the_rows_or_with_them_last():
    model = models.parse(
        """(float[batch, 3] x) => (float[n] flat, float[3, batch] turned)
        <int64[1] all = {-1}> { flat = Reshape(x, all)  turned = Transpose(x) }"""
    )
    with batching(model) as (session, batcher):
        assert await batches_for(session, batcher, [*rows(3), *rows(2, each=4)]) == 1


@in_a_loop
async def test_a_part_with_gaps_is_right_wherever_it_goes():
    model = models.parse("(float[batch, 3] x) => (float[3, batch] y) { y = Transpose(x) }")
    feeds = rows(6, each=2)
    with batching(model) as (session, batcher), batching(models.neg([3, 2])) as (negate, _):
        part = (await check(session, batcher, feeds))[1]
        wanted = feeds[1]["x"].T
        assert not part["y"].numpy().flags.c_contiguous
        np.testing.assert_array_equal(negate.run({"x": part["y"]})[0], -wanted)
        np.testing.assert_array_equal(np.from_dlpack(part["y"]), wanted)
        assert part["y"].value.to("cpu").numpy().tobytes() == wanted.tobytes()
        with pytest.raises(InvalidArgumentError, match="has gaps"):
            part["y"].as_tensor(np.float32).pin()
        np.testing.assert_array_equal(OrtValue.sequence([part.take("y")])[0], wanted)


@in_a_loop
async def test_a_classifiers_maps():
    feeds = [{"x": noise(1 + n % 2, 4, seed=n)} for n in range(16)]
    with batching(models.classifier(["b", "a", "c"])) as (session, batcher):
        for feed, answer in zip(feeds, await together(batcher, feeds), strict=True):
            labels, maps = session.run(feed).to_dict().values()
            assert answer["label"].numpy().tolist() == labels.tolist()
            assert answer["probabilities"].to_python() == [pytest.approx(row, 1e-4) for row in maps]
    assert (batcher.statistics.batches, batcher.statistics.ran_alone) == (1, {})


@in_a_loop
async def test_strings():
    feeds = [{"x": [f"wörd\0{n}"] * (1 + n % 2)} for n in range(16)]
    with batching(models.unary("Identity", models.STRING)) as (session, batcher):
        assert await batches_for(session, batcher, feeds) == 1
        (raw, _) = await together(batcher, [{"x": [b"\xff"]}, {"x": ["a"]}])
        assert raw[0].to_bytes().tolist() == [b"\xff"]


@in_a_loop
async def test_requests_with_buffers_or_options_run_alone():
    feeds, buffer = rows(3), np.zeros((1, 3), np.float32)
    with batching(ROW_SUMS) as (session, batcher):
        tasks = await queued(
            batcher,
            [
                batcher.run_async(feeds[0], out={"y": buffer}),
                batcher.run_async(feeds[1], options=RunOptions(tag="mine")),
                batcher.run_async(feeds[2]),
            ],
        )
        for feed, task in zip(feeds, tasks, strict=True):
            assert_same(await task, session.run(feed))
        np.testing.assert_array_equal(buffer, tasks[0].result()["y"])
        assert buffer.any()
    assert list(batcher.statistics.ran_alone.values()) == [1, 1]


@pytest.mark.parametrize(
    ("model", "feed", "reason"),
    [
        (models.neg([2]), {"x": [1, 2]}, "no input has a free dimension"),
        (models.neg(), {"x": []}, "is empty"),
        (models.sum_and_difference(), {"a": [1, 2], "b": [1]}, "number of rows"),
        (models.identity(models.sequence_type()), {"x": [noise(2)]}, "not a tensor"),
        (models.neg([20_000]), {"x": noise(20_000)}, "too large to compare"),
    ],
    ids=range(5),
)
@in_a_loop
async def test_what_cannot_merge_runs_alone_and_says_why(model, feed, reason):
    with batching(model) as (session, batcher):
        await check(session, batcher, [feed] * 3)
    ((why, count),) = batcher.statistics.ran_alone.items()
    assert (reason in why, count) == (True, 3)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"max_batch": 0}, "max_batch: expected 1 to"),
        ({"max_waiting": 1.5}, "max_waiting: expected an integer"),
        ({"axes": {"id": 0}}, "axes: unknown input 'id'; did you mean 'ids'"),
        ({"axes": {"ids": 2}}, "axes: axis 2 is not a free dimension of ids: int64"),
        ({"axes": ["ids"]}, "axes: expected a mapping"),
        ({"pad_side": "both"}, "pad_side: unknown value 'both'"),
        ({"assume_independent": "no"}, "assume_independent: expected"),
        ({"pad": {"ids": 0.5}}, "pad: input 'ids': 0.5 does not fit int64"),
        ({"pad": {"ids": [0, 1]}}, "pad: input 'ids': expected one value"),
        ({"pad": {"ids": 0}, "axes": {"ids": None}}, "pad: ids.* no free dimension besides"),
    ],
)
def test_bad_settings_are_named(open_model, settings, message):
    with pytest.raises(InvalidArgumentError, match=message):
        open_model(TOKENS).batcher(**settings)


@in_a_loop
async def test_an_output_without_rows_is_each_callers_own():
    model = models.parse(
        """(float[batch, 3] x, float gain) => (float[batch, 3] y, float loss)
        { y = Mul(x, gain)  loss = Neg(gain) }"""
    )
    with batching(model) as (session, batcher):
        first, second = await check(session, batcher, [x | {"gain": 2} for x in rows(2)])
    first["loss"].numpy()[...] = 0
    assert (second["loss"], batcher.statistics.batches) == (-2, 1)


@in_a_loop
async def test_requests_that_gain_nothing_from_merging_run_alone():
    model = models.parse("(float[batch, n] x) => (float[batch, n] y) { y = Tanh(x) }")
    with batching(model) as (session, batcher):
        assert await batches_for(session, batcher, [{"x": noise(1, 100)}] * 4) == 1
        await check(session, batcher, [{"x": noise(1, 4_000_000)}] * 4)
    assert batcher.statistics.ran_alone == {"it is too large to gain from merging": 4}


@pytest.mark.network
@pytest.mark.parametrize("case", ["pictures", "long texts"])
@in_a_loop
async def test_large_requests_take_no_more_memory_than_one_does(case):
    if case == "pictures":
        model, feed = real_models.pp_ocr("detection"), real_models.pp_ocr_feed(320, 320)
    else:
        model, feed = real_models.minilm(), real_models.minilm_feed(256)
    with batching(model) as (session, batcher):
        for _ in range(2):  # the second run of a shape allocates all its memory in one piece
            session.run(feed).close()
        alone = session.memory_usage().peak
        await together(batcher, [feed] * 6)
        assert session.memory_usage().peak < 1.5 * alone


@in_a_loop
async def test_a_fixed_input_takes_part_in_the_proof():
    feeds = [{"x": noise(1, 3, seed=n), "state": noise(2, 1, 3, seed=n)} for n in range(8)]
    with batching(STATEFUL, options={"fixed_inputs": {"gain": 2.0}}) as (session, batcher):
        assert await batches_for(session, batcher, feeds) == 1
