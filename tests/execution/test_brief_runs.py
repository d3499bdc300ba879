"""A run keeps the GIL only if the graph proves its cost, and its shapes have run briefly."""

import weakref

import numpy as np
import pytest

from managed_ort import InferenceSession, InvalidArgumentError
from managed_ort._native import call
from managed_ort.execution import execute
from tests import models
from tests.models import floats
from tests.support import isolated, warm_up

pytestmark = pytest.mark.usefixtures("brief_runs")


def test_the_first_run_with_some_shapes_releases_the_gil(runtime_calls, open_model):
    session = open_model(models.neg())
    for size in 1, 1, 2, 1, 2:
        session.run({"x": [1] * size})
    assert [call.keeps_gil for call in runtime_calls] == [False, True, False, True, True]


def test_a_run_that_a_value_makes_long_releases_the_gil(runtime_calls, open_model):
    session, x, shape = open_model(models.RESHAPED), np.ones(1000, "f"), np.array([1, 1000])
    with session.prepare({"x": x, "s": shape}) as step:
        warm_up(session, {"x": x, "s": shape})
        assert runtime_calls[-1].keeps_gil
        assert [step.run() or runtime_calls[-1].keeps_gil for _ in range(3)] == [True] * 3
        step.inputs["s"] = [1000, 1]
        with pytest.raises(InvalidArgumentError, match="was prepared as"):
            step.run()
        assert not runtime_calls[-1].keeps_gil
    shape[:] = 1000, 1
    assert session.run({"x": x, "s": shape})[0].shape == (1000, 1000)
    assert not runtime_calls[-1].keeps_gil


def test_a_binding_that_is_given_a_larger_input_releases_the_gil(runtime_calls, open_model):
    with open_model(models.neg()).create_io_binding() as binding:
        binding.bind_input("x", floats(1))
        assert [binding.run() and runtime_calls[-1].keeps_gil for _ in range(2)] == [False, True]
        binding.bind_input("x", np.ones(1_000_000, "f"))
        assert (binding.run()[0].shape, runtime_calls[-1].keeps_gil) == ((1_000_000,), False)


@isolated
def test_a_call_keeps_the_options_that_lost_a_race_between_threads():
    made = []

    def uncached(make=call._silent_options.__wrapped__):
        made.append(weakref.ref(options := make()))
        return options

    call._silent_options = uncached
    execute.perf_counter_ns = lambda: 0
    with InferenceSession(models.neg()) as session:
        for _ in range(2):
            session.run({"x": [1]})
        assert made[0]() is not None
