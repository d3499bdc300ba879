import itertools
import threading
from unittest import mock

import numpy as np
import pytest

from managed_ort import InvalidArgumentError, ObjectDisposedError, OnnxRuntimeError
from managed_ort.batching import batch_map
from tests import models
from tests.batching.support import FOREVER, ROW_SUMS, SLOW_ROWS, TOKENS, assert_same, batching, text
from tests.support import isolated, wait_until


@pytest.fixture(autouse=True)
def slow_runs(monkeypatch):
    """Only the first feed runs on the caller's thread, however fast the machine is."""
    monkeypatch.setattr("managed_ort.batching.batch_map.perf_counter", itertools.count().__next__)


def test_quick_runs_skip_the_queue(monkeypatch, runtime_calls):
    monkeypatch.setattr("managed_ort.batching.batch_map.perf_counter", lambda: 0)
    with batching(ROW_SUMS) as (_, batcher):
        feeds = ({"x": [[n] * 3]} for n in range(20))
        assert [each["total"].numpy().item() for each in batcher.map(feeds)] == [*range(0, 60, 3)]
    assert {call.thread for call in runtime_calls} == {threading.get_ident()}
    assert batcher.statistics.requests == 20


def test_an_iterator_that_raises_may_go_on_and_need_have_no_length():
    class Feeds:
        numbers = iter(range(6))

        def __iter__(self):
            return self

        def __next__(self):
            return {"x": [[1 / (next(self.numbers) - 3)] * 3]}

        def __len__(self):
            raise TypeError

    with batching(ROW_SUMS) as (_, batcher):
        results = batcher.map(Feeds())
        assert len(list(itertools.islice(results, 3))) == 3
        with pytest.raises(ZeroDivisionError):
            next(results)
        assert len(list(results)) == 2


def test_it_goes_on_after_ctrl_c_kept_feeds_from_the_queue():
    with batching(ROW_SUMS) as (_, batcher):
        results = batcher.map([{"x": [[1, 2, 3]]}] * 9)
        next(results)
        with (
            mock.patch.object(batcher._queue, "submit_all", side_effect=KeyboardInterrupt),
            pytest.raises(KeyboardInterrupt),
        ):
            next(results)
        assert len(list(results)) == 8


def test_results_come_in_order_from_batches_of_similar_length():
    lengths = np.random.default_rng(0).choice([3, 4, 3000, 3001], 200)
    feeds = [text(length, seed=n) for n, length in enumerate(lengths)]
    with batching(TOKENS, pad={"ids": 0}) as (session, batcher):
        for feed, results in zip(feeds, batcher.map(feeds), strict=True):
            assert_same(results, session.run(feed))
    assert batcher.statistics.batches < 100


def test_feeds_are_read_lazily_within_the_window_and_may_share_a_buffer():
    buffer, read = np.zeros((1, 3), np.float32), []

    def feeds():
        for number in itertools.count():
            buffer[:] = number
            read.append(number)
            yield {"x": buffer}

    with batching(ROW_SUMS) as (_, batcher):
        results = batcher.map(feeds(), "total", window=10)
        assert not read
        for number in range(50):
            assert next(results)[0].numpy() == 3 * number
            assert len(read) <= number + 10
        assert len(read) > 52
        results.close()
        wait_until(lambda: not batcher._queue._busy)


def test_large_results_shrink_the_window(monkeypatch):
    monkeypatch.setattr("managed_ort.batching.batch_map._MOST_BYTES", 1 << 20)
    wide = models.linear(np.ones((1, 1 << 16), np.float32)).SerializeToString()
    read = []
    with batching(wide) as (_, batcher):
        feeds = (read.append(n) or {"x": [[n]]} for n in range(40))
        for number, results in enumerate(batcher.map(feeds)):
            assert results[0].numpy()[0, -1] == number
            assert len(read) <= number + 5


def test_a_failure_comes_in_its_turn_and_loses_no_other_result():
    def feeds():
        yield from [text(3), text(3, seed=1), {"ids": [[10]], "mask": [[1]]}, {}, text(4)]
        raise OSError("the disk")

    with batching(TOKENS) as (_, batcher):
        results = batcher.map(feeds())
        assert [next(results)[0].shape, next(results)[0].shape] == [(1, 3), (1, 3)]
        with pytest.raises(OnnxRuntimeError, match="out of data bounds"):
            next(results)
        with pytest.raises(InvalidArgumentError, match="missing input"):
            next(results)
        assert next(results)[0].shape == (1, 4)
        with pytest.raises(OSError, match="the disk"):
            next(results)
        assert list(results) == []


def test_one_feed_is_not_a_list_of_them():
    with batching(TOKENS) as (_, batcher), pytest.raises(InvalidArgumentError, match="one feed"):
        batcher.map(text(3))


@isolated
def test_dropping_it_cancels_what_was_read_ahead():
    batch_map.perf_counter = itertools.count().__next__
    with batching(SLOW_ROWS, max_batch=1, max_waiting=1) as (_, batcher):
        results = batcher.map(itertools.chain([{"steps": [1]}] * 3, itertools.repeat(FOREVER)))
        next(results), next(results), next(results)
        assert batcher.statistics.waiting > 1
        del results
        assert batcher.statistics.waiting == 0
        assert batcher.run({"steps": [2]})[0].numpy() == 2


def test_closing_the_batcher_ends_it_with_an_error():
    with batching(ROW_SUMS) as (_, batcher):
        results = batcher.map(itertools.repeat({"x": [[1, 2, 3]]}))
        next(results)
    with pytest.raises(ObjectDisposedError):
        list(results)


@isolated
def test_what_was_read_ahead_is_answered_after_the_batcher_closes():
    batch_map.perf_counter = itertools.count().__next__
    steps = [1, 1, 1, 300_000, 2, 3]
    with batching(SLOW_ROWS) as (_, batcher):
        results = batcher.map({"steps": [each]} for each in steps)
        next(results), next(results), next(results)
    assert [each[0].numpy().item() for each in results] == steps[3:]


@pytest.mark.parametrize("lengths", [[4000] * 4 + [4] * 60, [4] * 4 + [4000] * 60])
def test_the_window_keeps_its_bound_when_the_inputs_change_their_size(monkeypatch, lengths):
    """Each result has 256 KB, as the logits of a prompt's last token do, whatever its length."""
    monkeypatch.setattr("managed_ort.batching.batch_map._MOST_BYTES", 1 << 20)
    model = models.parse(
        """(float[batch, n] x) => (float[batch, 65536] y) <int64[1] last = {1},
        int64[2] wide = {1, 65536}> { total = ReduceSum(x, last)  y = Expand(total, wide) }"""
    )
    read = []
    with batching(model) as (_, batcher):
        feeds = (read.append(n) or {"x": np.ones((1, n), np.float32)} for n in lengths)
        for number, results in enumerate(batcher.map(feeds)):
            assert results[0].numpy()[0, -1] == lengths[number]
            assert len(read) <= number + 5
