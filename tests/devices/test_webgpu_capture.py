"""A capturing session on WebGPU gives the results of one that does not capture."""

import asyncio
import concurrent.futures

import attrs
import hypothesis
import numpy as np
import pytest
from hypothesis import strategies as st

from managed_ort import (
    CancellationToken,
    InferenceSession,
    OnnxRuntimeError,
    OrtValue,
    RunOptions,
    SessionOptions,
)
from tests import models
from tests.devices.support import X, logged
from tests.loading.test_webgpu import on_webgpu
from tests.support import SEEDED, nothing_left, same

pytestmark = pytest.mark.webgpu

ORDINARY = SessionOptions(providers="webgpu")
# At this level the runtime itself reports each replay.
CAPTURING = attrs.evolve(ORDINARY, graph_capture=True, log_level="info")
REPLAY = "Replaying the captured"
CARRY = {"state_out": "state_in"}
MODEL = models.parse(
    """(float[n, 8] x, float[m, 8] shift, float[8] state_in) => (float[n, 8] y, float[8] state_out)
    <int64[1] first = {0}> {
        moved = Add(x, shift)
        mixed = Mul(moved, state_in)
        y = Softmax(mixed)
        total = ReduceSum<keepdims = 0>(y, first)
        state_out = Add(state_in, total)
    }"""
)


def feed_of(rows, seed):
    x, shift = np.random.default_rng(seed).standard_normal((2, rows, 8), np.float32)
    return {"x": x, "shift": shift, "state_in": x[0].copy()}


def without_state(feed):
    return {"x": feed["x"], "shift": feed["shift"]}


# Each of these uses a session in one way, and returns the arrays that it got.


def run(session, rows, seed):
    return [result.numpy() for result in session.run(feed_of(rows, seed))]


def run_for_one_output(session, rows, seed):
    return [session.run(feed_of(rows, seed), "state_out", timeout=60)[0].numpy()]


def run_over_an_input(session, rows, seed):
    feed = feed_of(rows, seed)
    session.run(feed, out={"y": feed["x"], "state_out": feed["state_in"]})
    return list(feed.values())


def run_in_a_task(session, rows, seed):
    return [asyncio.run(session.run_async(feed_of(rows, seed)))[0].numpy()]


def run_on_the_device(session, rows, seed):
    with session.create_io_binding() as binding:
        for name, array in feed_of(rows, seed).items():
            binding.bind_input(name, OrtValue.from_numpy(array).to("webgpu"))
        binding.bind_output("y", device="webgpu")
        binding.bind_output("state_out", OrtValue.empty(8, np.float32, "webgpu"))
        return [result.value.to("cpu").numpy() for result in binding.run()]


def run_prepared(session, rows, seed):
    with session.prepare(feed_of(rows, seed), carry=CARRY) as step:
        for _ in range(3):
            step.run()
        return list(step.outputs.values())


def run_a_stream(session, rows, seed):
    state_on = "webgpu" if seed % 2 else None
    with session.stream({"state_in": X[0]}, carry=CARRY, state_on=state_on) as stream:
        steps = [without_state(feed_of(rows, seed + step)) for step in range(3)]
        return [stream.run(feed)[0].numpy() for feed in steps]


def fail(session, rows, seed):
    feed = feed_of(rows, seed)
    token = CancellationToken()
    token.cancel()
    mistakes = [
        {"inputs": feed | {"x": X[:5], "shift": X[:7]}},  # which fails inside an operator
        {"inputs": feed, "out": {"y": np.empty((rows + 1, 8), np.float32)}},
        {"inputs": feed, "options": RunOptions(cancellation=token)},
    ]
    with pytest.raises(OnnxRuntimeError) as raised:
        session.run(**mistakes[seed % 3])
    return [np.array(raised.type.__name__, object)]


WAYS = [
    run,
    run_for_one_output,
    run_over_an_input,
    run_in_a_task,
    run_on_the_device,
    run_prepared,
    run_a_stream,
    fail,
]
USES = st.tuples(st.sampled_from(WAYS), st.sampled_from([1, 2, 4]), st.integers(0, 5))


@on_webgpu
def test_any_mix_of_uses_gives_the_ordinary_results():
    @hypothesis.settings(
        max_examples=12, suppress_health_check=list(hypothesis.HealthCheck), **SEEDED
    )
    @hypothesis.given(st.lists(st.lists(USES, min_size=8, max_size=12), min_size=1, max_size=3))
    def check(threads):
        def use(session, uses):
            return [array for way, rows, seed in uses for array in way(session, rows, seed)]

        with (
            InferenceSession(MODEL, CAPTURING) as session,
            concurrent.futures.ThreadPoolExecutor() as pool,
        ):
            others = [pool.submit(use, session, uses) for uses in threads[1:]]
            got = [use(session, threads[0]), *(other.result() for other in others)]
        # Only now, so that a result that had changed under its holder would show.
        for arrays, uses in zip(got, threads, strict=True):
            for array, wanted in zip(arrays, use(ordinary, uses), strict=True):
                same(array, wanted)

    with (
        logged(REPLAY) as replays,
        logged("not captured") as reasons,
        InferenceSession(MODEL, ORDINARY) as ordinary,
    ):
        check()
    assert len(replays) > 100
    assert not reasons


def replays_of(graph, feeds):
    """Check the results for these feeds. Return how many runs replayed, and why others did not."""
    model = models.parse(graph)
    with (
        logged(REPLAY) as replays,
        logged("not captured") as runs,
        logged("is not used") as loads,
        nothing_left(),
        InferenceSession(model, CAPTURING) as capturing,
        InferenceSession(model, ORDINARY) as plain,
    ):
        for feed in feeds:
            same(capturing.run(feed)[0].numpy(), plain.run(feed)[0].numpy())
    return len(replays), runs + loads


@pytest.mark.older_webgpu
@on_webgpu
def test_it_captures_or_says_which_release_it_needs():
    feeds = [{"x": X * n} for n in range(6)]
    replays, reasons = replays_of("(float[8, 8] x) => (float[8, 8] y) { y = Neg(x) }", feeds)
    assert ["needs the WebGPU plugin" in reason for reason in reasons] == (
        [] if replays else [True]
    )


@on_webgpu
def test_what_the_host_reads_is_never_frozen():
    reshaped = "(float[8] x, int64[2] s) => (float[a, b] y) { r = Reshape(x, s)  y = Softmax(r) }"
    shapes = np.array([[2, 4], [4, 2]] * 8)
    replays, reasons = replays_of(reshaped, [{"x": X[n % 8], "s": s} for n, s in enumerate(shapes)])
    assert (replays > 4, reasons) == (True, [])

    # Here the device computes the place of a slice, which the host needs.
    sliced = """(float[8] x, float[1] at) => (float[1] y) <float[1] one = {1}> {
        after = Add(at, one)  start = Cast<to = 6>(at)  end = Cast<to = 6>(after)
        part = Slice(x, start, end)  y = Neg(part) }"""
    replays, reasons = replays_of(sliced, [{"x": X[0], "at": np.float32([n])} for n in range(8)])
    assert (replays, len(reasons)) == (0, 1)

    # And here both of them read one input.
    shared = """(float[8] x, int32[1] at) => (float[n] y) <int32[1] end = {8}> {
        part = Slice(x, at, end)  shift = Cast<to = 1>(at)  y = Add(part, shift) }"""
    replays_of(shared, [{"x": X[n % 8], "at": np.int32([n // 6])} for n in range(18)])


@on_webgpu
def test_a_graph_that_lacks_a_step_is_never_trusted():
    """WebGPU records kernels, and not the plain copy that a Reshape or a Transpose may be."""
    warm_up = [{"x": np.zeros((8, 8), np.float32)}] * 8
    feeds = warm_up + [{"x": X * n} for n in range(1, 6)]
    _, reasons = replays_of(
        "(float[8, 8] x) => (float[1, 64] y) { y = Flatten<axis = 0>(x) }", feeds
    )
    assert ["another result" in reason for reason in reasons] == [True]
