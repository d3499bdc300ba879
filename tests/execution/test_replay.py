"""The shortcut: it is really taken, only where the graph proves it safe, and changes nothing."""

import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from managed_ort import InferenceSession, InvalidArgumentError, OrtValue, RunOptions, live_handles
from tests import models, real_models
from tests.models import STRING, floats
from tests.support import SEEDED, WARM, address, official, same, warm_up

pytestmark = pytest.mark.usefixtures("shortcut")
TEXT = models.unary("Identity", STRING)
RESHAPED = models.parse(
    """(float[n] x, int64[2] s) => (float[a, a] y) {
        r = Reshape(x, s)  t = Transpose(r)  y = MatMul(r, t) }"""
)


def texts(*items):
    return np.array(items, object)


@pytest.mark.parametrize(
    ("model", "feeds"),
    [
        (models.neg(), [{"x": floats(1, 2)}]),
        (models.neg(), [{"x": np.ones(size, "f")} for size in (1, 2, 3, 9000)]),
        (models.neg(), [{"x": [1.5, 2]}]),
        (TEXT, [{"x": texts("a")}]),
        (TEXT, [{"x": ["a", "é"]}]),
        (RESHAPED, [{"x": floats(1, 2), "s": np.array(shape)} for shape in ([1, 2], [2, 1])]),
    ],
    ids=["repeated", "in turn", "a list", "strings", "a list of strings", "steered"],
)
def test_it_is_taken_and_can_be_turned_off(engine_calls, open_model, monkeypatch, model, feeds):
    session = open_model(model)
    for feed in feeds * WARM:
        session.run(feed)
    assert {call[:2] for call in engine_calls[-len(feeds) :]} == {(True, True)}
    monkeypatch.setenv("MANAGED_ORT_NO_SHORTCUT", "1")
    session = open_model(model)
    engine_calls.clear()
    for feed in feeds * 20:
        session.run(feed)
    assert {call[:2] for call in engine_calls} == {(False, False)}


def test_it_is_taken_while_the_last_result_is_held(engine_calls, open_model):
    session, feed, addresses = open_model(models.neg()), {"x": floats(1)}, []
    for _ in range(100):
        results = session.run(feed)
        addresses.append(address(results[0].numpy()))
    assert all(call.given_outputs for call in engine_calls[50:])
    assert len(set(addresses[50:])) in (2, 3)


def test_a_list_is_checked_as_on_the_general_path(open_model):
    session = open_model(models.neg())
    warm_up(session, {"x": [1, 2]})
    for values in [0.1, 2**24 + 1], [np.inf, 1e38], [2**60 + 2**36 + 1, 3]:
        same(session.run({"x": values})[0].numpy(), -np.array(values, float).astype(np.float32))
    for values, cause in ([1, 1e39], r"1e\+39 at index \[1\] does not fit"), ([1, "2"], "got '2'"):
        with pytest.raises(InvalidArgumentError, match=f"input 'x': .*{cause}"):
            session.run({"x": values})


def test_it_comes_back_after_many_results_were_kept(engine_calls, open_model):
    session, feed = open_model(models.neg()), {"x": floats(1)}
    kept = [session.run(feed) for _ in range(1000)]
    for _ in range(2000):
        session.run(feed)
    assert all(call.given_outputs for call in engine_calls[-20:])
    assert live_handles()["value"] == len(kept)


def test_silero_is_proved_for_each_sample_rate(engine_calls, open_model):
    session, theirs = open_model(real_models.silero()), official(real_models.silero())
    for rate, samples in [(16000, 576), (8000, 288)] * 2:
        for chunk in real_models.audio_chunks(10):
            feed = real_models.silero_feed() | {"input": chunk[:, :samples], "sr": np.array(rate)}
            same(session.run(feed)["stateN"].numpy(), theirs.run(None, feed)[1])
    assert engine_calls[-1].given_outputs


@pytest.mark.parametrize(
    "graph",
    [
        "(float[2] x) => (int64[1, m] y) { y = NonZero(x) }",
        "(float[2] x) => (float[2] y) { y = RandomUniformLike(x) }",
        "(float[2] x) => (float[2] y) { y = Shrink(x) }",  # harmless, but not on the list
        "(float[2] x) => (float[a, b] y) { s = Cast<to = 7>(x)  y = ConstantOfShape(s) }",
        "(float[2] x) => (float[a, b] y) { s = Cast<to = 7>(x)  y = Expand(x, s) }",
    ],
)
def test_an_unproved_graph_gets_the_general_path(engine_calls, open_model, graph):
    session = open_model(models.parse(graph))
    for _ in range(50):
        session.run({"x": floats(1, 2)})
    assert {call[:2] for call in engine_calls} == {(False, False)}


def test_a_run_that_a_value_makes_long_releases_the_gil(engine_calls, open_model):
    session, x, shape = open_model(RESHAPED), np.ones(1000, "f"), np.array([1, 1000])
    with session.prepare({"x": x, "s": shape}) as step:
        warm_up(session, {"x": x, "s": shape})
        assert engine_calls[-1].keeps_gil
        assert [step.run() or engine_calls[-1].keeps_gil for _ in range(3)] == [False, True, True]
        step.inputs["s"] = [1000, 1]
        with pytest.raises(InvalidArgumentError, match="was prepared as"):
            step.run()
        assert not engine_calls[-1].keeps_gil
    shape[:] = 1000, 1
    assert session.run({"x": x, "s": shape})[0].shape == (1000, 1000)
    assert not engine_calls[-1].keeps_gil


def test_a_binding_that_is_given_a_larger_input_releases_the_gil(engine_calls, open_model):
    with open_model(models.neg()).create_io_binding() as binding:
        binding.bind_input("x", floats(1))
        assert [binding.run() and engine_calls[-1].keeps_gil for _ in range(2)] == [False, True]
        binding.bind_input("x", np.ones(1_000_000, "f"))
        assert (binding.run()[0].shape, engine_calls[-1].keeps_gil) == ((1_000_000,), False)


def test_an_overridden_initializer_may_change_the_shape(open_model):
    graph = "(float[n] x, int64[2] s = {1, -1}) => (float[a, b] y) { y = Reshape(x, s) }"
    session, x = open_model(models.parse(graph)), floats(1, 2)
    for feed, shape in [({}, (1, 2)), *[({"s": np.array(s)}, s) for s in ((2, 1), (1, 2))]] * 2:
        assert {session.run(feed | {"x": x})[0].shape for _ in range(20)} == {shape}


def test_a_reused_string_never_changes_under_a_value_made_from_it(open_model):
    session, echo = open_model(TEXT), open_model(models.pass_through(models.tensor_type(STRING)))
    kept = []
    for turn in range(20):
        with session.run({"x": texts(f"{turn}")}) as results:
            kept.append((echo.run({"x": results["y"]})[0], turn))
            kept.append((OrtValue.sequence([results.take("y")]), turn))
    assert all(np.ravel(value.to_python())[0] == f"{turn}" for value, turn in kept)


def test_strings_that_need_care_pass_a_warm_session_unchanged(open_model):
    session = open_model(TEXT)
    for odd in "a\0b", "long" * 5000, b"bytes", "", "é":
        for _ in range(WARM):
            session.run({"x": texts("warm and longer")})
        wanted = odd.encode() if isinstance(odd, str) else odd
        assert session.run({"x": texts(odd)})[0].to_bytes().tolist() == [wanted]
    with pytest.raises(InvalidArgumentError, match="got None"):
        session.run({"x": texts(None)})


def test_options_that_concern_the_engine_reach_it(open_model):
    session, feed = open_model(models.neg()), {"x": floats(1)}
    warm_up(session, feed)
    nonsense = RunOptions(config={"memory.enable_memory_arena_shrinkage": "nonsense"})
    for out in None, {"y": floats(0)}:
        with pytest.raises(InvalidArgumentError, match="nonsense"):
            session.run(feed, out=out, options=nonsense)


def test_what_it_keeps_is_bounded(open_model):
    session = open_model(models.neg())
    for size in range(1, 400):
        for _ in range(12):
            assert session.run({"x": np.ones(size, np.float32)})[0].numpy().sum() == -size
    assert 0 < live_handles()["plan_value"] < 1000
    assert live_handles()["value"] == 0


def test_any_mix_of_calls_gives_what_the_general_path_gives():
    steps = st.tuples(
        st.sampled_from([0, 1, 2, 3, 200, 5000]),
        st.integers(1, 9),
        st.sampled_from(["drop", "keep", "view", "out", "overlap", "chain", "strided", "one"]),
    )

    @settings(max_examples=60, **SEEDED)
    @given(st.lists(steps, max_size=25))
    def mix(calls):
        kept, turn = [], 0
        with InferenceSession(models.sum_and_difference()) as session:
            for size, times, how in calls:
                for turn in range(turn + 1, turn + 1 + times):  # noqa: B020
                    a, b = (
                        np.full(2 * size, turn, "f")[:: 2 if how == "strided" else 1][:size],
                        np.ones(size, "f"),
                    )
                    out = {"sum": a if how == "overlap" else b * 0, "difference": b * 0}
                    given = session.run({"a": a - 1, "b": b})["sum"] if how == "chain" else a
                    results = session.run(
                        {"a": given, "b": b},
                        ["difference"] if how == "one" else None,
                        out=out if how in ("out", "overlap") else None,
                    )
                    for output in results:
                        wanted = np.full(size, turn + (1 if output.name == "sum" else -1), "f")
                        same(output.numpy(), wanted)
                        if how in ("keep", "view"):
                            kept.append((output if how == "keep" else output.numpy()[:], wanted))
        for value, wanted in kept:
            same(np.asarray(value), wanted)

    mix()


def test_a_profiler_that_keeps_our_frames_cannot_make_a_result_look_free(open_model):
    session, frames = open_model(models.neg()), []
    sys.setprofile(lambda frame, *_: frames.append(frame))
    warm_up(session, {"x": floats(0)})
    sys.setprofile(None)
    for keep in range(len(frames), -1, -50):
        del frames[keep:]
        kept = [session.run({"x": floats(n)})[0].numpy() for n in range(5)]
        assert [array.item() for array in kept] == [0, -1, -2, -3, -4]
    frames.clear()
    kept = [session.run({"x": floats(n)})[0].numpy() for n in range(5)]
    assert [array.item() for array in kept] == [0, -1, -2, -3, -4]
