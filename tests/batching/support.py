"""Batches of known members, whatever the machine's timing."""

import asyncio
import contextlib
import os
from unittest import mock

import numpy as np

from managed_ort import InferenceSession, SessionOptions
from tests import models

ROW_SUMS = models.parse(
    """(float[batch, 3] x) => (float[batch, 3] y, float[batch] total)
    <int64[1] last = {1}> { y = Tanh(x)  total = ReduceSum<keepdims = 0>(x, last) }"""
)
# A masked sum for each row, and a value for each token. An id past 9 fails.
TOKENS = models.parse(
    """(int64[batch, length] ids, float[batch, length] mask)
        => (float[batch, length] each, float[batch] total)
    <float[10] table = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10}, int64[1] last = {1}> {
        found = Gather(table, ids)
        each = Mul(found, mask)
        total = ReduceSum<keepdims = 0>(each, last)
    }"""
)
# Each row counts to the largest `steps` of its run, and then gives its own. No proof covers that.
SLOW_ROWS = models.parse(
    """(int64[batch] steps) => (int64[batch] y) <int64[1] one = {1}, bool yes = {1}> {
        most, where = TopK(steps, one)
        y = Loop<body = g (int64 i, bool go, int64[batch] a) => (bool on, int64[batch] b) {
            on = Identity(go)  b = Identity(a)
        }>(most, yes, steps)
    }"""
)
FOREVER = {"steps": np.array([2**62])}


@contextlib.contextmanager
def batching(model, slots=1, options=None, **settings):
    """A session and its batcher. No run is brief enough to skip the queue."""
    with (
        mock.patch.dict(os.environ, MANAGED_ORT_NO_SHORTCUT="1"),
        mock.patch("managed_ort.batching.batcher.core_count", return_value=slots),
        InferenceSession(model, SessionOptions(intra_op_threads=1, **options or {})) as session,
        session.batcher(**settings) as batcher,
    ):
        yield session, batcher


async def queued(batcher, calls):
    """A task for each call, all in the queue before a worker can take one."""
    with batcher._queue.lock:
        tasks = [asyncio.ensure_future(call) for call in calls]
        await asyncio.sleep(0)
    return tasks


async def together(batcher, feeds, names=None):
    """The results or the error of each feed."""
    tasks = await queued(batcher, [batcher.run_async(feed, names) for feed in feeds])
    return await asyncio.gather(*tasks, return_exceptions=True)


async def check(session, batcher, feeds, names=None):
    """Each of these feeds, sent together, must get what the session gives it."""
    answers = await together(batcher, feeds, names)
    for feed, answer in zip(feeds, answers, strict=True):
        assert_same(answer, session.run(feed, names))
    return answers


async def batches_for(session, batcher, feeds):
    """How many batches these feeds take. Each must get its answer, and none may run alone."""
    before = batcher.statistics.batches
    await check(session, batcher, feeds)
    assert not batcher.statistics.ran_alone
    return batcher.statistics.batches - before


def assert_same(answer, wanted):
    assert not isinstance(answer, BaseException), repr(answer)
    assert answer.names == wanted.names
    for got, single in zip(answer.to_dict().values(), wanted.to_dict().values(), strict=True):
        if isinstance(single, np.ndarray) and single.dtype.kind == "f":
            np.testing.assert_allclose(got, single, rtol=1e-4, atol=1e-5, strict=True)
        elif isinstance(single, np.ndarray):
            np.testing.assert_array_equal(got, single, strict=True)
        else:
            np.testing.assert_equal(got, single)


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def rows(count, each=1, start=0):
    return [{"x": noise(each, 3, seed=start + number)} for number in range(count)]


def text(length, count=1, seed=0):
    random = np.random.default_rng([seed, length])
    return {
        "ids": random.integers(0, 10, (count, length)),
        "mask": random.uniform(0.5, 1, (count, length)).astype(np.float32),
    }
