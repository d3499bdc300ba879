"""What merges, and how each request gets its part."""

import numpy as np
import pytest

from managed_ort import InvalidArgumentError, OrtValue, RunOptions, live_handles
from tests import models, real_models
from tests.serving.support import (
    ROW_SUMS,
    TOKENS,
    assert_same,
    batching,
    check,
    noise,
    queued,
    rows,
    text,
    together,
)
from tests.support import address, in_a_loop

STATEFUL = models.parse(
    """(float[batch, 3] x, float[2, batch, 3] state, float gain) => (float[2, batch, 3] next)
    { scaled = Mul(x, gain)  next = Add(state, scaled) }"""
)


async def batches_for(session, batcher, feeds):
    before = batcher.statistics.batches
    await check(session, batcher, feeds)
    assert not batcher.statistics.ran_alone
    return batcher.statistics.batches - before


@in_a_loop
async def test_each_request_views_its_rows_of_one_native_tensor():
    with batching(ROW_SUMS) as (session, batcher):
        await check(session, batcher, rows(32), ["y"])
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
        await check(session, batcher, rows(12))
        assert await batches_for(session, batcher, rows(8, each=2)) == 2
        assert await batches_for(session, batcher, rows(3, each=9)) == 3


@in_a_loop
async def test_lanes_share_what_waits():
    with batching(ROW_SUMS, lanes=2) as (session, batcher):
        await check(session, batcher, rows(32))
        assert await batches_for(session, batcher, rows(16)) >= 2


@in_a_loop
async def test_an_inner_batch_axis_and_inputs_that_must_be_equal():
    def feeds(*gains):
        return [
            {"x": noise(1, 3, seed=n), "state": noise(2, 1, 3, seed=n), "gain": gain}
            for n, gain in enumerate(gains * 16)
        ]

    with batching(STATEFUL) as (session, batcher):
        await check(session, batcher, feeds(2.0, 3.0))
        assert await batches_for(session, batcher, feeds(2.0, 3.0)) == 2


@in_a_loop
async def test_axes_names_another_axis_or_none():
    model = models.parse(
        """(float[time, batch] x, float[time, n] w) => (float[batch, n] y)
        { t = Transpose(x)  y = MatMul(t, w) }"""
    )
    feeds = [{"x": noise(5, 1, seed=n), "w": noise(5, 2)} for n in range(16)]
    with batching(model, axes={"x": -1, "w": None}) as (session, batcher):
        await check(session, batcher, feeds)
        assert await batches_for(session, batcher, feeds) == 1


@in_a_loop
async def test_similar_lengths_merge_and_come_back_at_their_own():
    feeds = [text(20 + n % 3, seed=n) for n in range(12)]
    with batching(TOKENS, pad={"ids": 0}) as (session, batcher):  # the mask follows, with zeros
        for _ in range(2):
            await check(session, batcher, feeds)
        assert await batches_for(session, batcher, feeds[:6]) == 1
        assert await batches_for(session, batcher, [text(20), text(200_000), text(21)]) == 2


@in_a_loop
async def test_without_pad_only_equal_lengths_merge():
    feeds = [text(5 + n % 2, seed=n) for n in range(24)]
    with batching(TOKENS) as (session, batcher):
        await check(session, batcher, feeds)
        assert await batches_for(session, batcher, feeds) == 2


@in_a_loop
async def test_outputs_with_a_multiple_of_the_rows_or_with_them_last():
    model = models.parse(
        """(float[batch, 3] x) => (float[n] flat, float[3, batch] turned)
        <int64[1] all = {-1}> { flat = Reshape(x, all)  turned = Transpose(x) }"""
    )
    with batching(model) as (session, batcher):
        await check(session, batcher, rows(12))
        assert await batches_for(session, batcher, [*rows(3), *rows(2, each=4)]) == 1


@in_a_loop
async def test_a_part_with_gaps_is_right_wherever_it_goes():
    model = models.parse("(float[batch, 3] x) => (float[3, batch] y) { y = Transpose(x) }")
    feeds = rows(6, each=2)
    with batching(model) as (session, batcher), batching(models.neg([3, 2])) as (negate, _):
        await check(session, batcher, rows(32, each=2))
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
        await together(batcher, feeds)
        for feed, answer in zip(feeds, await together(batcher, feeds), strict=True):
            labels, maps = session.run(feed).to_dict().values()
            assert answer["label"].numpy().tolist() == labels.tolist()
            assert answer["probabilities"].to_python() == [pytest.approx(row, 1e-4) for row in maps]
    assert (batcher.statistics.batches, batcher.statistics.ran_alone) == (5, {})


@in_a_loop
async def test_strings():
    feeds = [{"x": [f"wörd\0{n}"] * (1 + n % 2)} for n in range(16)]
    with batching(models.unary("Identity", models.STRING)) as (session, batcher):
        await check(session, batcher, feeds)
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
        ({"pad": {"ids": 0.5}}, "pad: input 'ids': 0.5 does not fit int64"),
        ({"pad": {"ids": [0, 1]}}, "pad: input 'ids': expected one value"),
        ({"pad": {"ids": 0}, "axes": {"ids": None}}, "pad: ids.* no free dimension besides"),
    ],
)
def test_bad_settings_are_named(open_model, settings, message):
    with pytest.raises(InvalidArgumentError, match=message):
        open_model(TOKENS).batcher(**settings)


@pytest.mark.parametrize("file", ["model.onnx", "model_quantized.onnx"])
@in_a_loop
async def test_minilm_gives_each_request_its_own_answer(file):
    feeds = [real_models.minilm_feed(5 + n % 6) for n in range(24)]
    for number, feed in enumerate(feeds):
        feed["input_ids"] += number
    with batching(real_models.minilm(f"onnx/{file}"), pad={"input_ids": 0}) as (session, batcher):
        await check(session, batcher, feeds)
    reasons, merged = list(batcher.statistics.ran_alone), batcher.statistics.batches < 12
    if "quantized" in file:
        assert reasons == [
            "the graph has DynamicQuantizeLinear, which takes its scale from the whole batch"
        ]
    else:
        assert (reasons, merged) == ([], True)
