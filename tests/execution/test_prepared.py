import concurrent.futures
import contextlib
import tracemalloc

import numpy as np
import pytest

from managed_ort import (
    CancellationToken,
    InferenceSession,
    InvalidArgumentError,
    OnnxRuntimeError,
    RunCancelledError,
    RunOptions,
    RunTimeoutError,
    live_handles,
)
from tests import models
from tests.models import INT64, floats, node, tensor
from tests.support import WARM, address, isolated, wait_for_runs

FEED = {"x": floats(1, 2), "state_in": floats(10, 20)}
CARRY = {"state_out": "state_in"}


def test_buffers_are_fixed_and_start_as_copies(open_model):
    given = floats(1, 2)
    with open_model(models.neg()).prepare({"x": given}) as step:
        x, y = step.inputs["x"], step.outputs["y"]
        given[:] = 0
        for turn in range(WARM):
            x[0] = turn
            step.run()
            assert y.tolist() == [-turn, -2]
        step.inputs["x"] = [5, 6]
        assert (x.tolist(), address(step.outputs["y"])) == ([5, 6], address(y))
        for wrong in np.ones(2), floats(1):
            with pytest.raises(InvalidArgumentError, match="input 'x'"):
                step.inputs["x"] = wrong
    assert y[1] == -2


def test_carry_streams_and_reset_starts_again(open_model):
    with open_model(models.accumulator()) as session:
        step = session.prepare(FEED, carry=CARRY)
    with step:  # it outlives its session
        for _ in range(2):
            assert step.inputs["state_in"].tolist() == [10, 20]
            for turn in range(1, WARM):
                step.run()
                assert step.outputs["y"].tolist() == [-10 - turn, -20 - 2 * turn]
            step.reset()


def test_a_step_keeps_no_allocation(open_model):
    with open_model(models.accumulator()).prepare(FEED, carry=CARRY) as step:
        for _ in range(WARM):
            step.run()
        before = live_handles()
        tracemalloc.start()
        for _ in range(1000):
            step.run()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert (peak < 4096, live_handles()) == (True, before)


def test_a_failed_run_carries_nothing(open_model):
    with open_model(models.accumulator()).prepare(FEED, carry=CARRY) as step:
        with pytest.raises(RunTimeoutError):
            step.run(timeout=0)
        assert step.inputs["state_in"].tolist() == [10, 20]


def test_a_warm_step_survives_a_failure(open_model):
    ends = [tensor("at", INT64)], [tensor("y")]
    model = models.build([node("Gather", ["w", "at"], ["y"])], *ends, {"w": floats(4, 5)})
    with open_model(model).prepare({"at": [0]}) as step:
        for turn in range(4 * WARM):
            step.inputs["at"] = [turn % 2]
            step.run()
            assert step.outputs["y"] == 4 + turn % 2
            if turn % WARM == WARM - 1:
                step.inputs["at"] = [9]
                with pytest.raises(InvalidArgumentError, match="out of data bounds"):
                    step.run()


def test_an_output_whose_shape_changes_is_named(open_model):
    ends = [tensor("x", INT64)], [tensor("y", shape=None)]
    session = open_model(models.build([node("ConstantOfShape", ["x"], ["y"])], *ends))
    with session.prepare({"x": [2]}) as step:
        step.inputs["x"] = [3]
        with pytest.raises(InvalidArgumentError, match=r"'y' was prepared as float32\[2\].*\[3\]"):
            step.run()
        step.reset()
        step.run()


@pytest.mark.parametrize(
    ("carry", "cause"),
    [
        ({"state_in": "state_out"}, "maps outputs to inputs"),
        ({"y": ["x"]}, r"unknown input \['x'\]"),
        ({"state_out": "state_in", "y": "state_in"}, "same input"),
        ({"state_out": "x"}, r"is float32\[2\], but input 'x' is float32\[1\]"),
    ],
)
def test_a_wrong_carry_is_refused(open_model, carry, cause):
    with pytest.raises(InvalidArgumentError, match=cause):
        open_model(models.accumulator()).prepare(FEED | {"x": [1]}, carry=carry)


def test_only_numeric_tensors_can_be_prepared(open_model):
    session = open_model(models.classifier())
    with pytest.raises(InvalidArgumentError, match="'probabilities' is sequence"):
        session.prepare({"x": [[1, 2, 3, 4]]})
    with session.prepare({"x": [[1, 2, 3, 4]]}, ["label"]) as step:
        assert list(step.outputs) == ["label"]


def test_an_optional_output_that_comes_out_empty_is_an_error(open_model):
    model = models.parse(
        """(bool c, float[1] x) => (optional(float[1]) y) {
            y = If<
                then_branch = full () => (optional(float[1]) a) { a = Optional(x) },
                else_branch = none () => (optional(float[1]) b) { b = Optional<type = float[1]>() }
            >(c) }"""
    )
    with open_model(model).prepare({"c": True, "x": [1]}) as step:
        for turn in range(WARM):
            step.inputs["x"] = [turn]
            step.run()
            assert step.outputs["y"] == turn
        step.inputs["c"] = False
        with pytest.raises(InvalidArgumentError, match=r"'y' was prepared.*empty optional"):
            step.run()


@isolated
def test_a_second_thread_is_refused():
    options = RunOptions(cancellation=CancellationToken())
    with InferenceSession(models.counter()) as session, session.prepare({"steps": 1}) as step:
        step.inputs["steps"] = 2**62
        with concurrent.futures.ThreadPoolExecutor() as pool:
            first = pool.submit(step.run, options=options)
            wait_for_runs()
            for use in step.run, step.reset:
                with pytest.raises(OnnxRuntimeError, match="another thread"):
                    use()
            options.cancellation.cancel()
        assert type(first.exception()) is RunCancelledError
        step.reset()
        step.run()


@isolated
def test_racing_threads_never_carry_at_once():
    def race(_):
        done = 0
        for _ in range(20_000):
            with contextlib.suppress(OnnxRuntimeError):
                step.run()
                done += 1
        return done

    feed = {"x": floats(1), "state_in": floats(0)}
    with (
        InferenceSession(models.accumulator()) as session,
        session.prepare(feed, carry=CARRY) as step,
    ):
        with concurrent.futures.ThreadPoolExecutor(4) as pool:
            total = sum(pool.map(race, range(4)))
        assert step.inputs["state_in"] == total
