"""Closing a batcher loses no request that it has accepted."""

import asyncio
import socket

import numpy as np
import pytest

from managed_ort import ObjectDisposedError, live_handles
from tests import models
from tests.batching.support import ROW_SUMS, batching, queued
from tests.support import isolated

FEEDS = [{"x": np.full((1, 3), n, np.float32)} for n in range(200)]


async def totals(tasks):
    return [results["total"].numpy().item() for results in await asyncio.gather(*tasks)]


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


@isolated
async def test_a_web_service_swaps_its_model_twenty_times_under_load(tmp_path):
    import aiohttp
    import uvicorn

    from docs.examples.model_swap import make_app

    def deploy(version):
        """A model that multiplies by its version. It is slow enough for requests to queue up."""
        nodes = [
            models.node("MatMul", ["x", "wide"], ["h0"]),
            *[models.node("MatMul", [f"h{n}", "square"], [f"h{n + 1}"]) for n in range(32)],
            models.node("MatMul", ["h32", "narrow"], ["y"]),
        ]
        weights = {
            "wide": np.eye(1, 512, dtype=np.float32),
            "square": np.eye(512, dtype=np.float32),
            "narrow": np.eye(512, 1, dtype=np.float32) * version,
        }
        ends = [[models.tensor(name, shape=["batch", 1])] for name in "xy"]
        path.write_bytes(models.build(nodes, *ends, weights))

    async def post(route, body=None):
        async with client.post(route, json=body, raise_for_status=True) as reply:
            return await reply.json()

    async def user(number):
        versions = []
        while 21 not in versions:
            ((y,),) = await post("/predict", [[number]])
            versions.append(y / number)
        return versions

    async def swap():
        waiting = 0
        for version in range(2, 22):
            deploy(version)
            waiting += (await post("/reload"))["waiting"]
        return waiting

    path = tmp_path / "model.onnx"
    deploy(1)
    listener = socket.create_server(("127.0.0.1", 0))
    server = uvicorn.Server(uvicorn.Config(make_app(path, timeout=60), log_level="error"))
    serving = asyncio.create_task(server.serve([listener]))
    async with aiohttp.ClientSession(f"http://127.0.0.1:{listener.getsockname()[1]}") as client:
        waiting, *seen = await asyncio.gather(swap(), *map(user, range(1, 49)))
    server.should_exit = True
    await serving
    assert waiting > 0  # so some batchers were closed with requests in their queue
    for versions in seen:
        assert versions == sorted(versions)
        assert set(versions) <= set(range(1, 22))
