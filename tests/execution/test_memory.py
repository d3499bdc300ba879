"""Closing gives memory back: what is still viewed holds about its own size."""

import _thread
import itertools
import random
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest

from managed_ort import (
    CancellationToken,
    InferenceSession,
    InvalidArgumentError,
    RunCancelledError,
    RunOptions,
    SessionOptions,
)
from managed_ort._native import api
from managed_ort.values.owner import CLOSED
from tests import models, real_models
from tests.runtime_calls import recording
from tests.support import in_subprocess, isolated, linux_only, memory, wait_for_runs

pytestmark = pytest.mark.memory

MB = 1 << 20
PEAK = "big = ConstantOfShape<value = float[1] {1}>(n)  top = ReduceMax(big)"


def baseline():
    with InferenceSession(models.neg()) as session:
        session.run({"x": [1]})
    return memory()


def keep_minilms_output(model):
    before = baseline()
    with InferenceSession(model) as session:
        for _ in range(2):
            output = session.run(real_models.minilm_feed(256, batch=32))[0].numpy()
        total = output.sum()
    assert memory() - before < output.nbytes + 32e6
    assert output.sum() == total


@pytest.mark.isolated
@pytest.mark.network
def test_minilms_output_holds_about_its_own_size():
    in_subprocess(keep_minilms_output, real_models.minilm())


@pytest.mark.parametrize(
    ("declared", "making"),
    [
        ("float[1]", "y = Neg(top)"),
        ("optional(float[1])", "y = Optional(top)"),
        ("seq(float[1])", "y = SequenceConstruct(top, top)"),
        ("string[1]", "y = Cast<to = 8>(top)"),
        ("int4[1]", "y = Cast<to = 22>(top)"),
    ],
)
@pytest.mark.parametrize("last_user", ["session", "binding"])
@isolated
def test_a_small_result_of_any_kind_does_not_hold_the_peak(declared, making, last_user):
    before = baseline()
    model = models.parse(f"(int64[1] n) => ({declared} y) {{ {PEAK} {making} }}")
    session = InferenceSession(model)
    binding, results = session.create_io_binding(), session.run({"n": [50 * MB]})
    wanted = repr(results.to_dict())
    assert memory() > before + 150 * MB
    for owner in (binding, session) if last_user == "session" else (session, binding):
        owner.close()
    assert memory() < before + 10 * MB
    assert repr(results.to_dict()) == wanted


@pytest.mark.parametrize("closed_first", [False, True])
@isolated
def test_the_last_of_many_results_does_not_hold_the_others(closed_first):
    before, session = baseline(), InferenceSession(models.neg())
    kept = [(session.run({"x": np.full(25_000, n, "f")})[0].numpy(), -n) for n in range(3000)]
    if closed_first:
        session.close()
    random.Random(0).shuffle(kept)
    del kept[1000:]
    session.close()
    assert memory() < before + 1.6 * 100e6 + 32e6
    assert all((view == wanted).all() for view, wanted in kept)
    del kept[1:]
    assert memory() < before + 32e6
    assert (kept[0][0] == kept[0][1]).all()


@isolated
def test_without_an_arena_closed_results_go_at_once():
    x = np.ones(25 * MB, np.float32)
    before = baseline()
    with InferenceSession(models.neg(), SessionOptions(cpu_arena=False)) as session:
        for _ in range(4):
            session.run({"x": x}).close()
        assert memory() < before + 10 * MB


@linux_only
@isolated
def test_trim_gives_a_peak_back_without_a_run():
    size = 100 << 20
    model = models.parse(
        """(int64[1] n, int64[1] kept) => (float[m] y) <int64[1] zero = {0}> {
            ones = ConstantOfShape<value = float[1] {1}>(n)  y = Slice(ones, zero, kept)
        }"""
    )
    with InferenceSession(model) as session:
        before = memory()
        session.run({"n": [size // 4], "kept": [1]})
        usage = session.memory_usage()
        assert usage.in_use < 1e6 < size <= usage.peak <= usage.reserved
        with recording() as calls:
            session.trim()
        assert session.memory_usage().reserved < 4e6 > memory() - before
        # A result in the peak's own region keeps that, but not its pages.
        session.run({"n": [size // 4], "kept": [1]})
        kept = session.run({"n": [2 << 20], "kept": [1 << 20]})[0].numpy()
        usage = session.memory_usage()
        session.trim()
        assert memory() - before < 16e6 < session.memory_usage().reserved
        assert (kept.sum(), session.memory_usage().peak) == (1 << 20, usage.peak)
        assert session.memory_usage().in_use >= kept.nbytes
        assert not any(call.addresses for call in calls)
    with (
        InferenceSession(model, SessionOptions(cpu_arena=False)) as session,
        pytest.raises(InvalidArgumentError, match="cpu_arena is off"),
    ):
        session.memory_usage()


@isolated
def test_trim_takes_no_free_blocks_from_under_a_run():
    options = RunOptions(cancellation=CancellationToken())
    with (
        InferenceSession(models.neg()) as session,
        InferenceSession(models.counter()) as busy,
        ThreadPoolExecutor() as pool,
        mock.patch.object(api, "AllocatorAlloc", wraps=api.AllocatorAlloc) as allocate,
    ):
        session.run({"x": np.ones(4 * MB, np.float32)})
        _in_the_same_region = session.run({"x": np.ones(MB, np.float32)})
        run = pool.submit(busy.run, models.FOREVER, options=options)
        wait_for_runs()
        session.trim()
        options.cancellation.cancel()
        assert isinstance(run.exception(), RunCancelledError)
        assert not allocate.called
        session.trim()
        assert allocate.called


@pytest.mark.parametrize("give_back", ["trim", "close"])
def test_giving_back_many_gaps_never_makes_the_runtime_search_them(give_back):
    """The runtime finds a gap at once for a power of two, or for the size of its smallest gap.

    For a size just above that of thousands of gaps it goes over them all, in every call.
    """
    gap = 6400
    model = models.parse("(float[n] x) => (int64[1, m] y) { y = NonZero(x) }")
    with InferenceSession(model) as session:
        feed = {"x": np.ones(gap // 8, np.float32)}
        kept = [session.run(feed)[0].numpy() for _ in range(3000)][::2]
        with mock.patch.object(api, "AllocatorAlloc", wraps=api.AllocatorAlloc) as allocate:
            getattr(session, give_back)()
    sizes = [call.args[1] for call in allocate.call_args_list]
    searches = [size for size in sizes if size.bit_count() > 1 and size > gap]
    assert len(searches) < 100 < len(sizes) < 10 * len(kept)
    assert all((indices == np.arange(gap // 8)).all() for indices in kept)


@pytest.mark.parametrize(
    ("weights", "rows", "trims"), [(4, 1, False), (1024, 1, True), (4, 1_000_000, True)]
)
def test_closing_trims_the_heap_only_after_large_weights_or_runs(weights, rows, trims):
    with mock.patch("managed_ort._native.memory.trim_heap") as trim_heap:
        with InferenceSession(models.linear(np.eye(weights, dtype=np.float32))) as session:
            session.run({"x": np.ones((rows, weights), np.float32)}).close()
            trim_heap.reset_mock()
        assert trim_heap.called == trims


@isolated
def test_ctrl_c_during_a_release_is_not_lost():
    def press_and_release(session):
        # Neither statement makes a call, so Python first looks for signals inside the release.
        (_,) = itertools.starmap(_thread.interrupt_main, [()])
        session._held = CLOSED
        time.sleep(0)

    with pytest.raises(KeyboardInterrupt):
        press_and_release(InferenceSession(models.neg()))
