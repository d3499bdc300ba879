"""Shapes, threads, tasks, failures, cancellation and closing, all at once."""

import asyncio
import gc
from concurrent.futures import ThreadPoolExecutor

from hypothesis import given, settings
from hypothesis import strategies as st

from managed_ort import (
    CancellationToken,
    ObjectDisposedError,
    OnnxRuntimeError,
    QueueFullError,
    RunCancelledError,
    RunOptions,
    RunTimeoutError,
)
from tests.batching.support import TOKENS, assert_same, batching, text
from tests.support import SEEDED, handles_now, isolated, wait_until

FATES = ["good"] * 20 + ["bad value", "bad shape", "timeout", "token", "cancel"]
CALLS = st.tuples(
    st.sampled_from(["task", "task", "thread", "map"]),
    st.sampled_from(FATES),
    st.integers(1, 9),  # tokens
    st.integers(1, 3),  # rows
    st.sampled_from([None, None, None, ["total"]]),
)
STOPPED = {"timeout": RunTimeoutError, "token": RunCancelledError, "cancel": asyncio.CancelledError}


def feed_for(number, fate, length, count):
    feed = text(length, count, number)
    if fate == "bad value":
        feed["ids"][-1, -1] = 10
    if fate == "bad shape":
        feed = text(length + 1, count) | {"mask": text(length + 2, count)["mask"]}
    return feed


async def call(batcher, threads, way, fate, feed, names):
    token, loop = CancellationToken(), asyncio.get_running_loop()
    limits = {"timeout": 1e-4} if fate == "timeout" else {"options": RunOptions(cancellation=token)}
    if fate == "token":
        loop.call_soon(token.cancel)
    if way == "task":
        if fate == "cancel":
            loop.call_soon(asyncio.current_task().cancel)
        return await batcher.run_async(feed, names, **limits)
    if way == "thread":
        return await loop.run_in_executor(threads, lambda: batcher.run(feed, names, **limits))
    return await loop.run_in_executor(threads, lambda: list(batcher.map([feed] * 2, names))[1])


async def serve(calls, slots, max_batch, max_waiting, close_after):
    with (
        batching(TOKENS, slots, max_batch=max_batch, max_waiting=max_waiting, pad={"ids": 0}) as (
            session,
            batcher,
        ),
        ThreadPoolExecutor(4) as threads,
    ):
        feeds = [feed_for(number, *each[1:4]) for number, each in enumerate(calls)]
        tasks = []
        for number, ((way, fate, _, _, names), feed) in enumerate(zip(calls, feeds, strict=True)):
            tasks.append(asyncio.create_task(call(batcher, threads, way, fate, feed, names)))
            if number % 24 == 23:
                await asyncio.wait([tasks[-12]])
            if number == close_after:
                await asyncio.sleep(0)
                batcher.close(cancel_waiting=number % 2 == 1)
        answers = await asyncio.wait_for(asyncio.gather(*tasks, return_exceptions=True), 60)
        excused = [QueueFullError] * (max_waiting < 99) + [ObjectDisposedError] * batcher.closed
        for (_, fate, _, _, names), feed, answer in zip(calls, feeds, answers, strict=True):
            if type(answer) in (*excused, STOPPED.get(fate)):
                continue
            if fate.startswith("bad"):
                assert isinstance(answer, OnnxRuntimeError)
                assert answer.code
            else:
                assert_same(answer, session.run(feed, names))
    assert batcher.statistics.waiting == 0
    return batcher.statistics.requests - batcher.statistics.batches


@isolated
def test_every_answer_is_the_sessions_and_nothing_is_left():
    merged = []

    @settings(max_examples=25, **SEEDED)
    @given(
        st.lists(CALLS, min_size=20, max_size=40),
        st.integers(1, 3),
        st.sampled_from([32, 8, 3]),
        st.sampled_from([4096, 4096, 4]),
        st.sampled_from([400, 400, 70, 71, 25]),
    )
    def scenario(calls, slots, max_batch, max_waiting, close_after):
        before = handles_now()
        merged.append(asyncio.run(serve(calls * 4, slots, max_batch, max_waiting, close_after)))
        # A caller's traceback holds its own variables.
        if handles_now() != before:
            wait_until(lambda: gc.collect() >= 0 and handles_now() == before)

    scenario()
    assert sum(merged) > 100
