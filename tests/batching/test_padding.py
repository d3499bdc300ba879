"""`pad` is the user's promise, and the first padded batches are checked."""

import asyncio
from unittest import mock

import numpy as np
import pytest

from docs.examples.make_decoder import toy_decoder
from managed_ort import OnnxRuntimeError
from managed_ort.batching import batch
from tests import models, real_models
from tests.batching.support import (
    TOKENS,
    batches_for,
    batching,
    check,
    noise,
    queued,
    text,
    together,
)
from tests.support import in_a_loop

# A cache that grows at its end, as a decoder's does.
GROWING = models.parse(
    """(float[batch, past] cache, float[batch, 1] new) => (float[batch, total] longer)
    { longer = Concat<axis = 1>(cache, new) }"""
)
CACHES = [{"cache": noise(1, 3 + n, seed=n), "new": noise(1, 1, seed=n)} for n in range(4)]
TEXTS = [text(6 + n % 2, seed=n) for n in range(8)]


@in_a_loop
async def test_similar_lengths_merge_and_come_back_at_their_own():
    with batching(TOKENS, pad={"ids": 0}) as (session, batcher):  # the mask follows, with zeros
        for _ in range(8):
            checks = batcher.statistics.checks
            assert await batches_for(session, batcher, TEXTS) == 1
        assert batcher.statistics.checks == checks > 0
        assert batcher.statistics.padding_share == pytest.approx(1 / 14)
        assert await batches_for(session, batcher, [text(20), text(100_000), text(21)]) == 2


@in_a_loop
async def test_without_pad_only_equal_lengths_merge():
    with batching(TOKENS) as (session, batcher):
        assert await batches_for(session, batcher, TEXTS) == 2


@in_a_loop
async def test_a_wrong_pad_value_stops_padding_for_every_output(caplog):
    with batching(TOKENS, pad={"ids": 0, "mask": 1}) as (session, batcher):
        await check(session, batcher, TEXTS)
        assert "padding changed output 'total'" in caplog.text
        before = batcher.statistics
        for names in ["total"], ["each"]:
            await check(session, batcher, TEXTS, names)
    assert batcher.statistics.batches == before.batches + 4  # equal lengths still merge
    assert batcher.statistics.checks == before.checks


@in_a_loop
async def test_an_output_is_checked_when_it_is_first_asked_for():
    with batching(TOKENS, pad={"ids": 0, "mask": 1}) as (session, batcher):
        for _ in range(8):
            await check(session, batcher, TEXTS, ["each"])
        assert not batcher.statistics.ran_alone
        await check(session, batcher, TEXTS)


@in_a_loop
async def test_the_check_is_not_skipped_when_its_requests_leave():
    loop = asyncio.get_running_loop()
    real_split = batch.split

    async def cancel_the_short_ones():
        for task in tasks[::2]:
            task.cancel()
        await asyncio.wait(tasks[::2])

    def split(*arguments, **keywords):
        asyncio.run_coroutine_threadsafe(cancel_the_short_ones(), loop).result()
        return real_split(*arguments, **keywords)

    with batching(TOKENS, pad={"ids": 0, "mask": 1}) as (session, batcher):
        with mock.patch.object(batch, "split", split):
            for _ in range(8):
                tasks = await queued(batcher, map(batcher.run_async, TEXTS))
                await asyncio.wait(tasks)
        await check(session, batcher, TEXTS)


@pytest.mark.parametrize("side", ["left", "right"])
@in_a_loop
async def test_a_cache_that_grows_at_its_end_is_padded_on_the_left(side, caplog):
    with batching(GROWING, pad={"cache": 0}, pad_side=side) as (session, batcher):
        for _ in range(6):
            await check(session, batcher, CACHES)
    assert batcher.statistics.batches == (6 if side == "left" else 24)
    assert ("`pad_side`" in caplog.text) == (side == "right")


@in_a_loop
async def test_padding_does_not_make_a_bad_request_pass():
    short_mask = text(7) | {"mask": noise(1, 6)}
    with batching(TOKENS, pad={"ids": 0}) as (session, batcher):
        for _ in range(6):
            await check(session, batcher, TEXTS)
        answers = await together(batcher, [text(6) | {"ids": [[99] * 6]}, *TEXTS[:3], short_mask])
    assert [isinstance(each, OnnxRuntimeError) for each in answers] == [1, 0, 0, 0, 1]


@in_a_loop
async def test_an_output_is_cut_by_the_formula_of_its_size():
    model = models.parse(
        """(float[batch, 1, length] x) => (float[batch, 1, frames] y)
        { y = MaxPool<kernel_shape = [100], strides = [100]>(x) }"""
    )
    clips = [{"x": noise(1, 1, length, seed=length)} for length in (150, 199, 200, 351)]
    with batching(model, pad={"x": -9}) as (session, batcher):
        for _ in range(6):
            assert await batches_for(session, batcher, clips) == 1


@in_a_loop
async def test_lengths_that_are_folded_into_the_batch_axis_are_not_padded():
    model = models.parse(
        "(float[batch, n] x) => (float[m] y) <int64[1] all = {-1}> { y = Reshape(x, all) }"
    )
    feeds = [{"x": noise(2, 3 + n % 2, seed=n)} for n in range(8)]
    with batching(model, pad={"x": 0}) as (session, batcher):
        assert await batches_for(session, batcher, feeds) == 2


@pytest.mark.network
@pytest.mark.slow
@in_a_loop
async def test_the_users_of_an_optimum_decoder_share_their_steps():
    from docs.examples.many_users import generate, open_batcher

    prompts = [list(range(100 * n, 100 * n + 3 + 4 * n)) for n in range(1, 5)]
    with batching(real_models.distilgpt2()) as (session, _), open_batcher(session) as batcher:
        merged = await asyncio.gather(*(generate(session, batcher, each, 12) for each in prompts))
        singly = [await generate(session, session, each, 12) for each in prompts]
    np.testing.assert_equal(merged, singly)
    assert not batcher.statistics.ran_alone
    assert batcher.statistics.batches < 0.75 * batcher.statistics.requests


@in_a_loop
async def test_the_users_of_a_group_query_decoder_are_padded_on_the_right():
    async def continued(runner, tokens):
        with runner.stream(empty, carry=carry) as stream:
            new = tokens
            for _ in range(5):
                mask = np.ones((1, len(tokens)), np.int64)
                results = await stream.run_async({"input_ids": [new], "attention_mask": mask})
                new = [int(results["logits"].numpy().argmax())]
                tokens = tokens + new
        return tokens

    caches = [f"past.{layer}.{kind}" for layer in range(2) for kind in ("key", "value")]
    empty = {name: np.zeros((1, 2, 0, 16), np.float32) for name in caches}
    carry = {name.replace("past", "present"): name for name in caches}
    prompts = [[3, 1, 4], [3, 1], [3]]
    padding = dict.fromkeys(["attention_mask", *caches], 0)
    with batching(toy_decoder(), pad=padding) as (session, batcher):
        merged = await asyncio.gather(*(continued(batcher, each) for each in prompts))
        assert merged == [await continued(session, each) for each in prompts]
    assert not batcher.statistics.ran_alone
    assert batcher.statistics.padding_share > 0
