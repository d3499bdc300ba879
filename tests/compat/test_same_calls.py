"""Each form of a run, and the mistakes in one, on both modules."""

import collections
import threading
import types
import warnings

import numpy as np
import onnxruntime
import pytest

from managed_ort import compat
from tests import models
from tests.compat.differential import (
    CPU,
    WITH_DEFAULT,
    X,
    agree,
    cases,
    made,
    session,
)
from tests.models import floats

pytestmark = pytest.mark.newest_runtime

AB = {"a": X, "b": floats(5, 7)}


@cases(
    none=lambda s, _: s.run(None, AB),
    empty=lambda s, _: s.run([], AB),
    reordered=lambda s, _: s.run(["difference", "sum"], AB),
    one=lambda s, _: s.run(("difference",), AB),
    twice=lambda s, _: s.run(["sum", "difference", "sum"], AB),
    keys=lambda s, _: s.run({"sum": 0}.keys(), AB),
    generator=lambda s, _: s.run((name for name in ["sum"]), AB | {"a": [np.float64(1), "2"]}),
    bytes_names=lambda s, _: s.run([b"sum"], AB),
    array_of_one_name=lambda s, _: s.run(np.array(["sum"]), AB),
    keywords=lambda s, _: s.run(output_names=None, input_feed=AB, run_options=None),
    other_mappings=lambda s, _: [
        s.run(None, kind(AB)) for kind in (types.MappingProxyType, collections.UserDict)
    ],
    spare_none=lambda s, _: s.run(None, AB | {"mask": None}),
    ort_values=lambda s, ort: s.run(None, AB | {"a": ort.OrtValue.ortvalue_from_numpy(X)}),
    options=lambda s, ort: s.run(None, AB, made(ort.RunOptions, logid="a", log_severity_level=3)),
    no_profile=lambda s, _: s.end_profiling(),
)
def test_calls(case):
    agree(lambda ort: case(session(ort, models.sum_and_difference()), ort))


@cases(
    missing=(lambda s, _: s.run(None, {"a": X}), "ValueError"),
    misspelled=(lambda s, _: s.run(None, {"a": X, "B": X}), "ValueError"),
    unknown_input=(lambda s, _: s.run(None, AB | {"c": X}), "InvalidArgument"),
    unknown_output=(lambda s, _: s.run(["total"], AB), "InvalidArgument"),
    bare_name=(lambda s, _: s.run("sum", AB), "TypeError"),
    position=(lambda s, _: s.run([0], AB), "TypeError"),
    list_feed=(lambda s, _: s.run(None, [X, X]), "AttributeError"),
    swapped=(lambda s, _: s.run(AB, None), "AttributeError"),
    wrong_options=(lambda s, ort: s.run(None, AB, ort.SessionOptions()), "TypeError"),
    operator_fails=(lambda s, _: s.run(None, {"a": X, "b": floats(1, 2, 3)}), "Fail"),
    terminated=(lambda s, ort: s.run(None, AB, made(ort.RunOptions, terminate=True)), "Fail"),
    bad_providers=(lambda s, _: s.set_providers([3]), "ValueError"),
    unknown_provider=(lambda s, _: s.set_providers(["Nonsense"]), "RuntimeError"),
    uneven_options=(lambda s, _: s.set_providers([CPU], [{}, {}]), "ValueError"),
)
def test_mistaken_calls(case):
    def program(ort):
        with warnings.catch_warnings(action="ignore"):  # one side warns before it raises
            case[0](session(ort, models.sum_and_difference()), ort)

    agree(program, case[1])


@pytest.mark.parametrize("feed", [{"x": X[None]}, {"z": X}])
def test_messages_have_the_words_that_programs_look_for(feed):
    messages = []
    for ort in onnxruntime, compat:
        with pytest.raises((ValueError, ort.capi._pybind_state.InvalidArgument)) as caught:
            session(ort).run(None, feed)
        messages.append(str(caught.value))
    assert messages[0] == messages[1]


def test_output_names_may_be_a_numpy_array():
    """The official module tests the array for truth, so it takes only an array of one name."""
    adding = session(compat, models.sum_and_difference())
    outputs = adding.run(np.array(["difference", "sum"]), AB)
    assert [output.tolist() for output in outputs] == [[-4, -5], [6, 9]]


def test_an_initializer_can_be_overridden():
    def program(ort):
        adding = session(ort, WITH_DEFAULT)
        feeds = [{"x": X}, {"x": X, "w": X}, {"x": X, "w": None}]
        return [adding.run(None, feed) for feed in feeds], [
            *map(str, adding.get_overridable_initializers())
        ]

    agree(program)


def test_results_may_be_kept_changed_and_fed_back():
    def program(ort):
        adding, state, kept = session(ort, models.accumulator()), X * 0, []
        for turn in range(30):
            y, state = outputs = adding.run(None, {"x": X, "state_in": state})
            y *= turn
            y.shape = (1, 2)
            outputs.append(turn)
            kept += [outputs] * (turn % 5 == 0) + [y[0, 1:]] * (turn % 7 == 0)
        del adding
        return kept

    agree(program)


def test_terminate_from_another_thread_and_its_undoing():
    def program(ort):
        counting, options = session(ort, models.counter()), ort.RunOptions()
        before = counting.run(None, {"steps": np.array(2)}, options)
        timer = threading.Timer(0.03, setattr, (options, "terminate", True))
        timer.start()
        with pytest.raises(ort.capi._pybind_state.Fail, match="terminate flag"):
            counting.run(None, models.FOREVER, options)
        timer.join()
        stopped, options.terminate = options.terminate, False
        return before, stopped, counting.run(None, {"steps": np.array(3)}, options)

    agree(program)


def test_run_options_are_read_again_after_a_change():
    def program(ort):
        negating, options = session(ort), ort.RunOptions()
        negating.run(None, {"x": X}, options)
        options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "nonsense")
        negating.run(None, {"x": X}, options)

    agree(program, "InvalidArgument")


@pytest.mark.parametrize("value", [X, X[None]])
def test_run_async(value):
    def program(ort):
        got, done = [], threading.Event()

        def callback(outputs, data, error):
            got.extend([outputs, data, bool(error)])
            done.set()

        negating, feed = session(ort, intra_op_num_threads=2), {"x": value}
        negating.run_async(["y"], feed, callback, "mine")
        assert done.wait(20)
        return got

    before = set(threading.enumerate())
    agree(program)
    for thread in set(threading.enumerate()) - before:
        if not thread.daemon:
            thread.join()
