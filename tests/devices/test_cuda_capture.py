"""What a capturing session asks of CUDA, on the stand-in libraries."""

import asyncio
import concurrent.futures
import threading

import numpy as np
import pytest

from managed_ort import (
    InferenceSession,
    InvalidArgumentError,
    OrtValue,
    RunOptions,
    SessionOptions,
)
from tests import models
from tests.devices.stand_in import cuda_calls, new_stream, on_stand_in, set_switch
from tests.devices.support import CHAIN, RECURRENT, V, W, X, close_to, logged

CAPTURING = SessionOptions(providers=["cuda", "cpu"], graph_capture=True)
ENOUGH = 8  # runs after which a shape that recurs is replayed


def run_checked(session, scale=1, rows=8, **keywords):
    x = X[:rows] * scale
    close_to(session.run({"x": x}, **keywords)[0], x @ W @ V)


def run_until_replayed(session, rows=8):
    for step in range(ENOUGH):
        run_checked(session, step, rows)


@on_stand_in
def test_a_captured_step_is_one_launch_on_the_users_stream():
    stream = new_stream()
    cuda = ("cuda", {"user_compute_stream": str(stream)})
    with InferenceSession(CHAIN, SessionOptions(providers=cuda, graph_capture=True)) as session:
        first = session.run({"x": X})
        run_until_replayed(session)
        replayed = session.run({"x": X})
        with cuda_calls() as calls:
            run_checked(session, 5)
    assert calls["launch_graph"] == [{"stream": stream}]
    assert (len(calls["upload"]), len(calls["download"])) == (1, 1)
    assert not calls["kernel"] + calls["allocate"] + calls["capture"]
    for results in first, replayed:
        close_to(results[0], X @ W @ V)


@on_stand_in
def test_an_ordinary_run_never_captures_or_replays():
    """Without the graph id -1, the runtime would capture the first run and repeat it."""
    with InferenceSession(CHAIN, CAPTURING) as session:
        with cuda_calls() as calls:
            for rows in range(1, 8):
                run_checked(session, rows=rows, timeout=None if rows % 2 else 60)
            session.trim()
        assert not calls["capture"] + calls["launch_graph"]

        run_until_replayed(session)
        with cuda_calls() as calls:
            run_checked(session, 2, options=RunOptions(tag="with its own log"))
            with pytest.raises(InvalidArgumentError, match="does not have that output's shape"):
                session.run({"x": X}, out={"y": np.empty((7, 8), np.float32)})
        assert not calls["launch_graph"]

        for config in {"gpu_graph_id": 1}, {"memory.enable_memory_arena_shrinkage": "gpu:0"}:
            with pytest.raises(InvalidArgumentError, match="graph_capture"):
                session.run({"x": X}, options=RunOptions(config=config))


@on_stand_in
def test_nothing_lasting_lies_in_the_arena():
    with InferenceSession(CHAIN, CAPTURING) as session, session.create_io_binding() as binding:
        with cuda_calls() as capturing:
            run_until_replayed(session)
        with cuda_calls() as replay:
            run_checked(session)
        # The arena takes large regions from CUDA, so each of these was allocated by itself.
        whole = {call["address"] for call in capturing["allocate"] if call["size"] == X.nbytes}
        assert {replay["upload"][0]["target"], replay["download"][0]["source"]} <= whole

        binding.bind_output("y", device="cuda")
        kept = {}
        for rows in *range(1, 8), 8, 8:
            binding.bind_input("x", X[:rows])
            with cuda_calls() as calls:
                kept[rows] = binding.run().take("y")
            whole = {call["address"] for call in calls["allocate"] if call["size"] == rows * 32}
            assert kept[rows].cuda_address in whole
        with cuda_calls() as calls:
            session.trim()
        assert not calls["free"]
        run_checked(session, 9)
    for rows, y in kept.items():
        close_to(y, X[:rows] @ W @ V)


@on_stand_in
def test_prepare_captures_and_state_advances_once_a_step():
    with InferenceSession(RECURRENT, CAPTURING) as session:
        with cuda_calls() as calls:
            step = session.prepare({"x": X, "state_in": V}, carry={"state_out": "state_in"})
        assert len(calls["capture"]) == 1
        state = V
        with step:
            for _ in range(4):
                with cuda_calls() as calls:
                    step.run()
                state = state @ W
                close_to(step.outputs["y"], X @ state)
    assert (len(calls["launch_graph"]), calls["kernel"]) == (1, [])


@on_stand_in
def test_warm_up_runs_never_touch_a_cache_that_is_updated_in_place():
    model = models.parse(
        """(float[1, 8, 8] past, float[1, 1, 8] new, int64[1] at) => (float[1, 8, 8] present) {
            present = TensorScatter(past, new, at) }""",
        opset=24,
    )
    with (
        InferenceSession(model, CAPTURING) as session,
        OrtValue.from_numpy(X[None]).to("cuda") as cache,
    ):
        for step in range(ENOUGH):
            with cuda_calls() as calls:
                feed = {"past": cache, "new": V[None, :1], "at": [step]}
                session.run(feed, out={"present": cache})
        close_to(cache, X[None])  # since the stand-in's kernel writes nothing
    # The graph works on a copy, which is one buffer too.
    into_graph, out_of_graph = calls["copy"]
    assert into_graph["target"] == out_of_graph["source"] != out_of_graph["target"]
    assert (len(calls["launch_graph"]), calls["kernel"]) == (1, [])


@on_stand_in
def test_the_number_of_graphs_is_bounded():
    with (
        InferenceSession(CHAIN, CAPTURING) as session,
        logged("not captured") as reasons,
        cuda_calls() as calls,
    ):
        for rows in range(1, 25):
            for step in range(ENOUGH):
                x = np.resize(X, (rows, 8)) * step
                close_to(session.run({"x": x})[0], x @ W @ V)
    assert len(calls["capture"]) == 16  # which the manual states
    assert len(reasons) == 1


@on_stand_in
def test_a_failed_capture_leaves_the_session_running_on_cuda():
    set_switch("spoils_captures", True)
    with (
        InferenceSession(CHAIN, CAPTURING) as session,
        logged("not captured") as reasons,
        cuda_calls() as calls,
    ):
        run_until_replayed(session)
        run_until_replayed(session, rows=3)
    assert (len(calls["capture"]), len(calls["launch_graph"]), len(reasons)) == (1, 0, 1)


@on_stand_in
def test_a_model_that_cannot_be_captured_stays_on_cuda():
    branch = "g () => (float[2, 2] z) { z = MatMul(x, x) }"
    for body, reason in {
        "n = MatMul(x, x)  y = Acos(n)": "partitioned",
        f"y = If<then_branch = {branch}, else_branch = {branch}>(c)": "subgraph",
        "y = RandomUniformLike(x)": "random",
        "n = NonZero(x)  y = Cast<to = 1>(n)": "not known",
    }.items():
        model = models.parse(f"(float[2, 2] x, bool c) => (float[] y) {{ {body} }}")
        with logged("graph_capture") as reasons, InferenceSession(model, CAPTURING) as session:
            assert session.providers[0] == "CUDAExecutionProvider"
        assert len(reasons) == 1
        assert reason in reasons[0], reasons


@on_stand_in
def test_short_lived_threads_share_one_graph():
    async def run_in_tasks(session):
        for _ in range(ENOUGH):
            close_to((await session.run_async({"x": X}))[0], X @ W @ V)

    with InferenceSession(CHAIN, CAPTURING) as session, cuda_calls() as calls:
        for step in range(20):
            with concurrent.futures.ThreadPoolExecutor(1) as thread:
                thread.submit(run_checked, session, step).result()
        asyncio.run(run_in_tasks(session))
    assert len(calls["capture"]) == 1
    assert len(calls["create_cublas"]) <= 2
    assert len(calls["launch_graph"]) > 20


@on_stand_in
def test_other_threads_neither_spoil_a_capture_nor_fail():
    set_switch("capture_microseconds", 20_000)
    stop = threading.Event()

    def keep_doing(work):
        while not stop.wait(0.001):
            work()

    with (
        InferenceSession(CHAIN, CAPTURING) as session,
        InferenceSession(CHAIN, SessionOptions(providers="cuda")) as other,
        concurrent.futures.ThreadPoolExecutor() as pool,
        cuda_calls() as calls,
        logged("not captured") as reasons,
    ):
        busy = [
            pool.submit(keep_doing, lambda: run_checked(other)),
            pool.submit(keep_doing, lambda: OrtValue.from_numpy(X).to("cuda")),
        ]
        try:
            for rows in range(1, 8):
                run_until_replayed(session, rows)
        finally:
            stop.set()
        for thread in busy:
            thread.result()
    assert calls["capture"]
    assert not reasons


def test_a_session_on_the_cpu_says_why_it_does_not_capture(open_model, caplog):
    session = open_model(CHAIN, graph_capture=True)
    run_until_replayed(session)
    assert ["needs CUDA or WebGPU" in message for message in caplog.messages] == [True]
