import contextlib
import os

import numpy as np
import pytest

from managed_ort import (
    InferenceSession,
    InvalidArgumentError,
    MemoryLimitError,
    OrtEnv,
    SessionOptions,
)
from tests import models
from tests.support import isolated, linux_only, nothing_left, warm_up

MB = 1 << 20


def negate(session, megabytes):
    return session.run({"x": np.ones(megabytes * MB // 4, np.float32)})[0].numpy()


@isolated
def test_sessions_share_one_limit_and_stay_usable():
    with pytest.raises(InvalidArgumentError, match="arena_limit: expected 1048576 to"):
        OrtEnv.configure(arena_limit=64)
    OrtEnv.configure(arena_limit=100 * MB)
    with nothing_left(), InferenceSession(models.neg()) as a, InferenceSession(models.neg()) as b:
        kept = negate(a, 60)
        assert b.memory_usage().in_use >= 60 * MB
        with pytest.raises(MemoryLimitError, match=r"needs 62,914,560 more .* 104,857,600"):
            negate(b, 60)
        assert negate(b, 10)[-1] == kept[-1] == -1
        del kept
        with pytest.raises(MemoryError):
            negate(b, 101)
        assert negate(b, 90)[-1] == -1  # the failure gave the smaller regions back
        assert b.memory_usage().reserved <= 100 * MB
        a.close()
        assert b.memory_usage().reserved < 4 * MB
        with InferenceSession(models.neg(), SessionOptions(cpu_arena=False)) as apart:
            assert negate(apart, 101)[-1] == -1


@isolated
def test_weights_cannot_take_the_limit_away():
    OrtEnv.configure(arena_limit=8 * MB)
    with nothing_left(), InferenceSession(models.neg()) as session:
        with pytest.raises(MemoryLimitError, match="with its weights"):
            InferenceSession(models.linear(np.ones((2048, 2048), np.float32)))
        assert negate(session, 1)[0] == -1
        with pytest.raises(MemoryLimitError):
            negate(session, 9)


@linux_only
@isolated
def test_a_forked_child_has_the_whole_limit_for_itself(tmp_path):
    (tmp_path / "model.onnx").write_bytes(models.neg())
    OrtEnv.configure(arena_limit=100 * MB)
    with InferenceSession(tmp_path / "model.onnx") as session:
        kept = negate(session, 60)
        if child := os.fork():
            assert os.waitpid(child, 0)[1] == 0
        else:
            assert negate(session, 60)[-1] == kept[-1] == -1
            with pytest.raises(MemoryLimitError):
                negate(session, 101)


@isolated
def test_a_session_opens_although_the_arena_is_full():
    OrtEnv.configure(arena_limit=4 * MB)
    with InferenceSession(models.neg()) as first:
        kept = []
        for size in 50_000, 5000, 1:
            with contextlib.suppress(MemoryLimitError):
                while True:
                    kept.append(first.run({"x": np.ones(size, "f")}))
        with pytest.raises(MemoryLimitError, match="with its weights"):
            InferenceSession(models.linear(np.ones((512, 512), np.float32)))
        with InferenceSession(models.neg()) as second:
            with pytest.raises(MemoryLimitError):
                negate(second, 1)
            kept.clear()
            assert negate(second, 1)[0] == -1


@isolated
def test_a_warm_small_model_meets_the_limit_with_the_same_error():
    OrtEnv.configure(arena_limit=4 * MB)
    model = models.parse("(float[n] x) => (float[n] y) { t = Neg(x)  u = Exp(t)  y = Add(t, u) }")
    feed, kept = {"x": np.ones(1000, np.float32)}, []
    with InferenceSession(model) as small, InferenceSession(models.neg()) as other:
        warm_up(small, feed)
        for size in 50_000, 500:
            with contextlib.suppress(MemoryLimitError):
                while True:
                    kept.append(other.run({"x": np.ones(size, "f")}))
        with pytest.raises(MemoryLimitError):
            small.run(feed)
