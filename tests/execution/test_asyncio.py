import asyncio
import gc

import numpy as np
import pytest

from managed_ort import (
    CancellationToken,
    InferenceSession,
    InvalidArgumentError,
    OrtValue,
    RunCancelledError,
    RunOptions,
    RunTimeoutError,
    SessionOptions,
    live_handles,
)
from managed_ort.environment import process
from managed_ort.execution import workers
from tests import models
from tests.models import FOREVER
from tests.support import isolated, until_running, wait_until


@pytest.mark.parametrize("threads", [1, 2])
@isolated
async def test_many_callers_get_their_own_results(threads):
    async def caller(number):
        for size in 2, 2, 2, 50_000:
            with await session.run_async({"x": np.full(size, number, np.float32)}) as results:
                assert (results[0].numpy() == -number).all()

    async with InferenceSession(models.neg(), SessionOptions(intra_op_threads=threads)) as session:
        await asyncio.gather(*map(caller, range(64)))
        with pytest.raises(InvalidArgumentError, match="input 'x'"):
            await session.run_async({"x": [[1]]})
    assert session.closed


@isolated
async def test_cancelling_stops_the_runtime_before_the_task_ends():
    async with InferenceSession(models.counter()) as session:
        tasks = [asyncio.create_task(session.run_async(FOREVER)) for _ in range(50)]  # some queue
        await until_running()
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        assert not process.in_flight
        assert all(task.cancelled() for task in tasks)
        assert (await session.run_async({"steps": 2}))[0].numpy() == 2


@isolated
async def test_timeouts_and_tokens_stop_running_and_queued_runs():
    options = RunOptions(cancellation=CancellationToken())
    async with InferenceSession(models.counter()) as session:
        with pytest.raises(RunTimeoutError):
            await session.run_async(FOREVER, timeout=0.02)
        hogs = [asyncio.create_task(session.run_async(FOREVER, options=options)) for _ in range(40)]
        await until_running()
        with pytest.raises(RunTimeoutError):
            await session.run_async({"steps": 1}, timeout=0.02)
        queued = RunOptions(cancellation=CancellationToken())
        asyncio.get_running_loop().call_later(0.01, queued.cancellation.cancel)
        with pytest.raises(RunCancelledError):
            await session.run_async({"steps": 1}, options=queued)
        options.cancellation.cancel()
        errors = await asyncio.gather(*hogs, return_exceptions=True)
        assert {type(error) for error in errors} == {RunCancelledError}


@isolated
async def test_inputs_and_the_session_stay_alive_until_the_runtime_is_done():
    session, steps = InferenceSession(models.counter()), OrtValue.from_numpy(np.array(200_000))
    task = asyncio.create_task(session.run_async({"steps": steps}))
    await asyncio.sleep(0)
    steps.close()
    session.close()
    assert (await task)[0].numpy() == 200_000


@isolated
def test_an_abandoned_loop_does_not_keep_the_session():
    session, loop = InferenceSession(models.counter()), asyncio.new_event_loop()
    loop.set_exception_handler(lambda *_: None)  # the task is destroyed while it is pending
    task = loop.create_task(session.run_async({"steps": 100_000}))
    loop.run_until_complete(asyncio.sleep(0))
    wait_until(lambda: not workers.pool.unfinished)
    loop.close()
    session.close()
    del task, loop
    wait_until(lambda: gc.collect() >= 0 and not any(live_handles().values()))


@isolated
async def test_one_sessions_backlog_does_not_delay_another():
    async with (
        InferenceSession(models.counter()) as busy,
        InferenceSession(models.counter()) as free,
    ):
        hogs = [asyncio.create_task(busy.run_async(FOREVER)) for _ in range(40)]
        await until_running()
        assert (await free.run_async({"steps": 3}, timeout=30))[0].numpy() == 3
        for hog in hogs:
            hog.cancel()
        await asyncio.wait(hogs)
