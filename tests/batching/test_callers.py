"""Timeouts, cancellation, the queue's bound, closing, fork and exit."""

import asyncio
import contextlib
import logging
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest

from managed_ort import (
    CancellationToken,
    ForkError,
    InferenceSession,
    ObjectDisposedError,
    OnnxRuntimeError,
    QueueFullError,
    RunCancelledError,
    RunOptions,
    RunTimeoutError,
    live_handles,
)
from managed_ort.batching.batch_queue import BatchQueue
from managed_ort.batching.statistics import Counts
from managed_ort.environment import process
from managed_ort.execution.async_jobs import LoopWaker
from managed_ort.execution.request import Request
from managed_ort.graph.proof import Prover
from tests import models
from tests.batching.support import FOREVER, ROW_SUMS, SLOW_ROWS, batching, queued, rows
from tests.support import (
    isolated,
    linux_only,
    memory_in_use,
    until_running,
    wait_for_runs,
    wait_until,
)


@isolated
async def test_stopping_one_request_of_a_batch_affects_only_its_caller():
    token = CancellationToken()
    with batching(SLOW_ROWS, assume_independent=True) as (_, batcher):
        late, cancelled, by_token, *good = await queued(
            batcher,
            [
                batcher.run_async(FOREVER, timeout=0.2),
                batcher.run_async(FOREVER),
                batcher.run_async(FOREVER, options=RunOptions(cancellation=token)),
                *[batcher.run_async({"steps": [n]}) for n in range(1, 4)],
            ],
        )
        await until_running()
        cancelled.cancel()
        token.cancel()
        assert [(await task)[0].numpy().tolist() for task in good] == [[1], [2], [3]]
        outcomes = await asyncio.gather(late, cancelled, by_token, return_exceptions=True)
    kinds = [RunTimeoutError, asyncio.CancelledError, RunCancelledError]
    assert list(map(type, outcomes)) == kinds


@contextlib.contextmanager
def stalling_after(owner, name, thread=None):
    """Other threads, or one of them, stand still after this method until the block ends."""
    method, ended, caller = getattr(owner, name), threading.Event(), threading.current_thread()

    def stall(*arguments):
        method(*arguments)
        if (here := threading.current_thread()) is not caller and thread in (None, here):
            ended.wait()

    try:
        with mock.patch.object(owner, name, stall):
            yield
    finally:
        ended.set()


@pytest.mark.needs_gil
@isolated
async def test_a_slow_thread_does_not_keep_the_session_after_it_stopped_a_request():
    token = CancellationToken()
    stopper = threading.Thread(target=token.cancel)
    with stalling_after(LoopWaker, "wake", stopper):
        with batching(SLOW_ROWS, assume_independent=True) as (_, batcher):
            options = RunOptions(cancellation=token)
            calls = batcher.run_async(FOREVER, options=options), batcher.run_async({"steps": [1]})
            stopped, good = await queued(batcher, calls)
            await until_running()
            stopper.start()
            await asyncio.wait([stopped, good])
            good.result().close()
        assert isinstance(stopped.exception(), RunCancelledError)
        assert not any(live_handles().values())


@pytest.mark.needs_gil
@isolated
async def test_a_slow_worker_does_not_keep_the_session_from_callers_that_were_cancelled():
    with stalling_after(BatchQueue, "_write_log"):
        with batching(SLOW_ROWS, assume_independent=True) as (_, batcher):
            feeds = FOREVER, {"steps": [1]}
            batcher.run(feeds[1]).close()  # so that the worker's first step is the run
            tasks = await queued(batcher, map(batcher.run_async, feeds))
            await until_running()
            for task in reversed(tasks):
                task.cancel()
            await asyncio.wait(tasks)
        assert not any(live_handles().values())


@isolated
async def test_the_queue_has_a_bound_and_a_stopped_request_leaves_it():
    with batching(SLOW_ROWS, max_waiting=2) as (_, batcher):
        hog = asyncio.create_task(batcher.run_async(FOREVER))
        await until_running()
        first, second = await queued(batcher, [batcher.run_async({"steps": [n]}) for n in (1, 2)])
        with pytest.raises(QueueFullError, match="max_waiting=2"):
            await batcher.run_async({"steps": [3]})
        with pytest.raises(QueueFullError):
            batcher.run({"steps": [3]})
        first.cancel()
        await asyncio.wait([first])
        with pytest.raises(RunTimeoutError):
            batcher.run({"steps": [3]}, timeout=0.01)
        assert (batcher.statistics.waiting, batcher.statistics.refused) == (1, 2)
        hog.cancel()
        assert (await second)[0].numpy() == 2


@isolated
async def test_cancel_waiting_fails_every_waiter_and_lets_the_run_in_flight_go_on():
    token = CancellationToken()
    with batching(SLOW_ROWS) as (session, batcher), ThreadPoolExecutor() as threads:
        hog = threads.submit(batcher.run, FOREVER, options=RunOptions(cancellation=token))
        await until_running()
        (task,) = await queued(batcher, [batcher.run_async({"steps": [1]})])
        thread = threads.submit(batcher.run, {"steps": [2]})
        wait_until(lambda: batcher.statistics.waiting == 2)
        session.close()
        batcher.close(cancel_waiting=True)
        for waiter in task, asyncio.wrap_future(thread), batcher.run_async({"steps": [1]}):
            with pytest.raises(ObjectDisposedError, match="Batcher was closed"):
                await waiter
        assert not hog.done()
        token.cancel()
        assert isinstance(hog.exception(), RunCancelledError)


def test_a_lone_thread_runs_its_own_request_after_the_session_has_closed(runtime_calls):
    with batching(ROW_SUMS) as (session, batcher):
        session.close()
        assert batcher.run(rows(1)[0])["y"].shape == (1, 3)
    assert [call.thread for call in runtime_calls] == [threading.get_ident()]
    assert (batcher.statistics.requests, batcher.statistics.batches) == (1, 1)


@linux_only
@isolated
def test_ctrl_c_ends_a_wait_and_a_run_and_leaves_the_batcher_usable():
    token = CancellationToken()
    with batching(SLOW_ROWS) as (_, batcher), ThreadPoolExecutor() as threads:

        def press_once(ready):
            wait_until(ready)
            os.kill(os.getpid(), signal.SIGINT)

        threads.submit(press_once, lambda: process.in_flight)
        with pytest.raises(KeyboardInterrupt):
            batcher.run(FOREVER)
        threads.submit(batcher.run, FOREVER, options=RunOptions(cancellation=token))
        wait_for_runs()
        threads.submit(press_once, lambda: batcher.statistics.waiting)
        with pytest.raises(KeyboardInterrupt):
            batcher.run({"steps": [1]})
        assert batcher.statistics.waiting == 0
        token.cancel()
        assert batcher.run({"steps": [5]})[0].numpy() == 5


@linux_only
@pytest.mark.parametrize("holding", ["a worker slot", "the queue's lock"])
@isolated
def test_a_signal_handler_may_call_the_batcher_that_it_has_interrupted(holding):
    answers = []

    def handler(*_):
        answers.append(batcher.run({"x": [[1, 2, 3]]})["total"].numpy().item())

    def interrupted(*arguments):
        if not signals:
            signals.append(signal.SIGUSR1)
            signal.raise_signal(signal.SIGUSR1)
        return method(*arguments)

    owner, name = (Request, "take_outputs") if "slot" in holding else (Counts, "add_single_run")
    method = getattr(owner, name)
    signals = []
    signal.signal(signal.SIGUSR1, handler)
    with batching(ROW_SUMS) as (_, batcher), mock.patch.object(owner, name, interrupted):
        answers.append(batcher.run({"x": [[1, 1, 1]]})["total"].numpy().item())
    assert answers == [6, 3]
    assert batcher.statistics.requests == 2


@isolated
async def test_a_proof_blocks_neither_the_loop_nor_the_queue():
    started, may_end = threading.Event(), threading.Event()
    prove = Prover.prove

    def slow_proof(*arguments, **keywords):
        started.set()
        may_end.wait()
        return prove(*arguments, **keywords)

    with batching(ROW_SUMS) as (_, batcher), mock.patch.object(Prover, "prove", slow_proof):
        tasks = await queued(batcher, map(batcher.run_async, rows(4)))
        await asyncio.to_thread(started.wait)
        with pytest.raises(RunTimeoutError):
            await batcher.run_async(rows(1)[0], timeout=0.01)
        assert batcher.statistics.waiting == 4
        may_end.set()
        await asyncio.gather(*tasks)
    assert batcher.statistics.batches == 1


@isolated
async def test_a_request_that_leaves_does_not_cost_its_batch_the_run():
    """This graph has a loop, whose length no row decides."""
    model = models.parse(
        """(float[batch] x, int64 steps) => (float[batch] y) <bool yes = {1}> {
            y = Loop<body = g (int64 i, bool go, float[batch] a) => (bool on, float[batch] b) {
                on = Identity(go)  b = Neg(a)
            }>(steps, yes, x)
        }"""
    )
    feeds = [{"x": [n], "steps": 200_000} for n in range(4)]
    with batching(model) as (_, batcher):
        leaving, *staying = await queued(batcher, map(batcher.run_async, feeds))
        while batcher.statistics.waiting:
            await asyncio.sleep(0.001)
        leaving.cancel()
        assert [(await task)[0].numpy().item() for task in staying] == [1, 2, 3]
    assert (batcher.statistics.batches, batcher.statistics.checks) == (1, 0)


@pytest.mark.slow
@isolated
async def test_a_long_queue_is_answered_in_full_batches():
    feed = rows(1)[0]
    with batching(ROW_SUMS, max_waiting=32_000) as (_, batcher):
        await asyncio.gather(*await queued(batcher, map(batcher.run_async, [feed] * 32_000)))
    assert batcher.statistics.batches == 32_000 / 32


@pytest.mark.isolated
@linux_only
def test_a_forked_child_makes_its_own_batcher_and_both_exit_with_callers_waiting(tmp_path):
    (tmp_path / "model.onnx").write_bytes(SLOW_ROWS)
    fork_and_exit(path=tmp_path / "model.onnx")


@isolated
def fork_and_exit(path):
    import warnings

    warnings.simplefilter("ignore")
    session = InferenceSession(path)
    batcher, stream = session.batcher(max_batch=2), session.stream({}, carry={})
    asyncio.run(session.run_async({"steps": [1]}))
    for _ in range(40):
        threading.Thread(target=batcher.run, args=[FOREVER], daemon=True).start()
    wait_until(lambda: batcher.statistics.waiting > 4)
    if not (child := os.fork()):
        for inherited in batcher, stream:
            with pytest.raises(ForkError):
                inherited.run({"steps": [1]})
        assert batcher.statistics.waiting == 0
        batcher.close()
        assert asyncio.run(session.run_async({"steps": [2]}))[0].numpy() == 2
        assert [each[0].numpy() for each in session.batcher().map([{"steps": [3]}])] == [3]
        return
    assert os.waitpid(child, 0)[1] == 0


@isolated
async def test_under_ten_times_its_capacity_memory_and_the_queue_stay_level():
    """Between any two answers that it gives, ten requests of 16 KB arrive."""
    weights = np.random.default_rng(0).standard_normal((4096, 256), np.float32)
    tasks, overtaken, marks = set(), [], []

    async def caller(number):
        served = batcher.statistics.requests
        try:
            await batcher.run_async({"x": np.full((1, 4096), number % 97, np.float32)})
        except QueueFullError:
            return
        overtaken.append(batcher.statistics.requests - served)

    with batching(models.linear(weights).SerializeToString(), max_waiting=64) as (_, batcher):
        sent, deadline = 0, time.monotonic() + 60
        while len(overtaken) < 2000 and time.monotonic() < deadline:
            arrivals = [caller(number) for number in range(sent, 10 * (len(overtaken) + 64))]
            sent += len(arrivals)
            for task in await queued(batcher, arrivals):
                tasks.add(task)
                task.add_done_callback(tasks.discard)
            await asyncio.sleep(0.001)
            assert batcher.statistics.waiting <= 64
            marks.append(memory_in_use())
        await asyncio.gather(*tasks)
    assert batcher.statistics.refused > 8 * len(overtaken) > 15_000
    assert max(overtaken) <= 2 * (64 + 32)
    assert marks[-1] - marks[len(marks) // 4] < 16e6


@isolated
async def test_neither_a_log_handler_nor_a_lack_of_threads_leaves_a_caller_waiting():
    from managed_ort.execution import workers

    def refuse(*_):
        raise RuntimeError("can't start new thread")

    logging.getLogger("managed_ort").addFilter(refuse)
    with batching(models.unary("RandomUniformLike")) as (_, batcher):
        with (
            mock.patch.object(workers.pool, "submit", refuse),
            pytest.raises(OnnxRuntimeError, match="no thread to run it on"),
        ):
            await batcher.run_async({"x": [1]})
        for _ in range(2):
            assert (await asyncio.wait_for(batcher.run_async({"x": [1]}), 30))[0].shape == (1,)
