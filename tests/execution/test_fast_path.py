"""The fast path: it is really taken, only where the graph proves it safe, and changes nothing."""

import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from managed_ort import InferenceSession, InvalidArgumentError, RunOptions, live_handles
from tests import models, real_models
from tests.models import floats
from tests.support import SEEDED, WARM, address, official, same, warm_up

pytestmark = pytest.mark.usefixtures("fast_path")


@pytest.mark.parametrize(
    ("model", "feeds"),
    [
        (models.neg(), [{"x": floats(1, 2)}]),
        (models.neg(), [{"x": np.ones(size, "f")} for size in (1, 2, 3, 500)]),
        (models.classifier(), [{"x": np.ones((1, 4), "f")}]),
        (
            models.RESHAPED,
            [{"x": floats(1, 2), "s": np.array(shape)} for shape in ([1, 2], [2, 1])],
        ),
    ],
    ids=["repeated", "in turn", "a classifier", "steered"],
)
def test_it_is_taken_and_can_be_turned_off(runtime_calls, open_model, monkeypatch, model, feeds):
    session = open_model(model)
    for feed in feeds * WARM:
        session.run(feed)
    assert {call[:2] for call in runtime_calls[-len(feeds) :]} == {(True, True)}
    monkeypatch.setenv("MANAGED_ORT_NO_SHORTCUT", "1")
    session = open_model(model)
    runtime_calls.clear()
    for feed in feeds * 20:
        session.run(feed)
    assert {call[:2] for call in runtime_calls} == {(False, False)}


def test_it_is_taken_while_the_last_result_is_held(runtime_calls, open_model):
    session, feed, addresses = open_model(models.neg()), {"x": floats(1)}, []
    for _ in range(100):
        results = session.run(feed)
        addresses.append(address(results[0].numpy()))
    assert all(call.given_outputs for call in runtime_calls[50:])
    assert len(set(addresses[50:])) in (2, 3)


def test_it_comes_back_after_many_results_were_kept(runtime_calls, open_model):
    session, feed = open_model(models.neg()), {"x": floats(1)}
    kept = [session.run(feed) for _ in range(1000)]
    for _ in range(10_000):
        session.run(feed)
    assert all(call.given_outputs for call in runtime_calls[-20:])
    assert live_handles()["value"] == len(kept)


@pytest.mark.network
def test_silero_is_proved_for_each_sample_rate(runtime_calls, open_model):
    session = open_model(real_models.silero(), rewrite=False)
    theirs = official(real_models.silero())
    for rate, samples in [(16000, 576), (8000, 288)] * 2:
        for chunk in real_models.audio_chunks(10):
            feed = real_models.silero_feed() | {"input": chunk[:, :samples], "sr": np.array(rate)}
            same(session.run(feed)["stateN"].numpy(), theirs.run(None, feed)[1])
    assert runtime_calls[-1].given_outputs


@pytest.mark.parametrize(
    "graph",
    [
        "(float[2] x) => (int64[1, m] y) { y = NonZero(x) }",
        "(float[2] x) => (float[2] y) { y = RandomUniformLike(x) }",
        "(float[2] x) => (float[a, b] y) { s = Cast<to = 7>(x)  y = ConstantOfShape(s) }",
        "(float[2] x) => (float[a, b] y) { s = Cast<to = 7>(x)  y = Expand(x, s) }",
    ],
)
def test_an_unproved_graph_gets_the_general_path(runtime_calls, open_model, graph):
    session = open_model(models.parse(graph))
    for _ in range(50):
        session.run({"x": floats(1, 2)})
    assert {call[:2] for call in runtime_calls} == {(False, False)}


def test_an_overridden_initializer_may_change_the_shape(open_model):
    graph = "(float[n] x, int64[2] s = {1, -1}) => (float[a, b] y) { y = Reshape(x, s) }"
    session, x = open_model(models.parse(graph)), floats(1, 2)
    for feed, shape in [({}, (1, 2)), *[({"s": np.array(s)}, s) for s in ((2, 1), (1, 2))]] * 2:
        assert {session.run(feed | {"x": x})[0].shape for _ in range(20)} == {shape}


def test_options_that_concern_the_runtime_reach_it(open_model):
    session, feed = open_model(models.neg()), {"x": floats(1)}
    warm_up(session, feed)
    nonsense = RunOptions(config={"memory.enable_memory_arena_shrinkage": "nonsense"})
    for out in None, {"y": floats(0)}:
        with pytest.raises(InvalidArgumentError, match="nonsense"):
            session.run(feed, out=out, options=nonsense)


@pytest.mark.parametrize("labels", [(0, 1), (1, 0)], ids=["sorted", "unsorted"])
@pytest.mark.parametrize("read", ["result", "table"])
def test_a_classifiers_kept_scores_never_change(open_model, labels, read):
    session, kept = open_model(models.classifier(labels)), []
    for turn in range(40):
        maps = session.run({"x": np.full((1, 4), turn / 40, "f")}, ["probabilities"])[0]
        if turn % 8 == 7:
            kept.append((maps if read == "result" else maps.as_table()[1], maps.to_python()[0]))
        del maps
    for held, wanted in kept:
        scores = held.as_table()[1] if read == "result" else held
        assert scores.tolist() == [list(wanted.values())]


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
