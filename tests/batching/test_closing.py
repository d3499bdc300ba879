"""Closing a batcher loses no request that it has accepted."""

import asyncio

import numpy as np
import pytest

from managed_ort import ObjectDisposedError, live_handles
from tests.batching.support import ROW_SUMS, batching, queued
from tests.support import isolated

FEEDS = [{"x": np.full((1, 3), n, np.float32)} for n in range(200)]


async def totals(tasks):
    return [results["total"].numpy().item() for results in await asyncio.gather(*tasks)]


@pytest.mark.needs_gil
@isolated
async def test_the_requests_that_wait_get_their_answers_and_then_the_model_is_released():
    with batching(ROW_SUMS) as (session, batcher), batcher._queue.lock:
        tasks = await queued(batcher, map(batcher.run_async, FEEDS))
        session.close()
        batcher.close()
        assert batcher.statistics.waiting == 200
    with pytest.raises(ObjectDisposedError, match="Batcher was closed"):
        await batcher.run_async(FEEDS[0])
    assert await totals(tasks) == [3 * n for n in range(200)]
    assert live_handles()["session"] == 0


@isolated
async def test_leaving_async_with_accepts_the_tasks_that_were_just_made():
    with batching(ROW_SUMS) as (_, batcher):
        async with batcher:
            tasks = [asyncio.create_task(batcher.run_async(feed)) for feed in FEEDS]
        assert batcher.closed
        assert await totals(tasks) == [3 * n for n in range(200)]
