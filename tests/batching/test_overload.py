"""Deadlines under overload. The clock is simulated, and only the model's runs move it on."""

import asyncio
import contextlib
import time
from unittest import mock

import numpy as np
import pytest

from managed_ort import RunTimeoutError
from managed_ort.execution.request import Request
from tests import models
from tests.batching.support import batching, noise, queued, together
from tests.support import in_a_loop

MERGES = models.linear(noise(1024, 1024)).SerializeToString()
RUNS_ALONE = models.parse(
    "(float[batch, 1024] x) => (float[batch, 1024] y) { y = Softmax<axis = 0>(x) }"
)
FEED = {"x": np.ones((1, 1024), np.float32)}
CLOCKS = [
    "execution.control.monotonic",
    "batching.batch_queue.monotonic",
    "batching.batch.perf_counter",
    "batching.jobs.perf_counter",
]


def seconds_for(rows):
    return 16 + rows


class Clock:
    """It starts a day ahead of the real one, so that the real timer cancels nothing."""

    def __init__(self):
        self.now = time.monotonic() + 86_400
        self.during_run = None  # a coroutine function, which gets the length of the run

    def read(self):
        return self.now

    @contextlib.contextmanager
    def installed(self):
        loop = asyncio.get_running_loop()
        take_outputs = Request.take_outputs

        def finish_run(request, call):
            seconds = seconds_for(len(request.inputs[0]))
            end = self.now + seconds
            if self.during_run:
                asyncio.run_coroutine_threadsafe(self.during_run(seconds), loop).result()
            self.now = end
            return take_outputs(request, call)

        with contextlib.ExitStack() as stack:
            for name in CLOCKS:
                stack.enter_context(mock.patch(f"managed_ort.{name}", self.read))
            stack.enter_context(mock.patch.object(Request, "take_outputs", finish_run))
            yield self


@pytest.mark.parametrize(
    ("model", "rows", "timeout_in_batches"),
    [(MERGES, 32, 2), (MERGES, 32, 1.25), (RUNS_ALONE, 1, 3)],
    ids=["two batches", "about one batch", "no merging"],
)
@in_a_loop
async def test_at_five_times_its_capacity_it_serves_near_that_capacity(
    model, rows, timeout_in_batches
):
    capacity = rows / seconds_for(rows)
    timeout = timeout_in_batches * seconds_for(rows)
    tasks = []

    async def request():
        deadline = clock.now + timeout
        await batcher.run_async(FEED, timeout=timeout)
        return clock.now <= deadline

    async def arrive(seconds):
        await asyncio.sleep(0)  # for the answers of the last run
        for _ in range(round(5 * capacity * seconds) if clock.now < end else 0):
            clock.now += 1 / (5 * capacity)
            tasks.append(asyncio.create_task(request()))
            await asyncio.sleep(0)

    with Clock().installed() as clock, batching(model) as (_, batcher):
        for _ in range(4):
            await together(batcher, [FEED] * rows)
        duration = 20 * seconds_for(rows)
        end = clock.now + duration
        clock.during_run = arrive
        await batcher.run_async(FEED)
        while not all(task.done() for task in tasks):
            await asyncio.wait(tasks)
    refused = [task for task in tasks if isinstance(task.exception(), RunTimeoutError)]
    in_time = [task for task in tasks if not task.exception() and task.result()]
    assert len(in_time) > 0.7 * capacity * duration
    assert len(in_time) + len(refused) > 0.97 * len(tasks)
    assert batcher.statistics.timeouts == len(refused)


@in_a_loop
async def test_an_urgent_request_gets_a_smaller_batch_and_a_hopeless_one_is_not_started():
    with Clock().installed(), batching(MERGES) as (_, batcher):
        for _ in range(4):
            await together(batcher, [FEED] * 32)
        before = batcher.statistics
        calls = [batcher.run_async(FEED, timeout=timeout) for timeout in [5, 45, *[None] * 20]]
        hopeless, *others = await queued(batcher, calls)
        await asyncio.gather(*others)
        with pytest.raises(RunTimeoutError, match="too busy"):
            await hopeless
        assert batcher.statistics.requests == before.requests + 21
        assert batcher.statistics.batches == before.batches + 2
