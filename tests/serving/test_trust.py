"""A request's answer never depends on who shares its batch."""

import numpy as np
import pytest

from managed_ort import OnnxRuntimeError
from managed_ort.batching.trust import Trust
from tests import models
from tests.serving.support import (
    ROW_SUMS,
    TOKENS,
    assert_same,
    batching,
    check,
    noise,
    rows,
    text,
    together,
)
from tests.support import in_a_loop

CONSTANTS = (
    "<int64[1] first = {0}, int64[1] k = {1}, int64[2] one_row = {1, 3}, float limit = {50}>"
)
# Rows mix only once some value passes the limit.
RARELY = "top, at = TopK<axis = 0>(x, k)  scale = Max(top, limit)  y = Div(x, scale)"


def graph(body, output="float[m, n] y"):
    return models.parse(f"(float[batch, 3] x) => ({output}) {CONSTANTS} {{ {body} }}")


def reason_of(batcher):
    (reason,) = batcher.statistics.ran_alone
    return reason


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (graph("y = Softmax<axis = 0>(x)"), "the model mixes rows"),
        (graph("m = ReduceMean(x, first)  y = Sub(x, m)"), "the model mixes rows"),
        (graph("y = ReduceMax(x, first)"), "has no single batch axis"),
        (graph("t = Transpose(x)  y = MatMul(x, t)"), "has no single batch axis"),
        (graph("y = Squeeze(x)", "float[] y"), "changes its number of dimensions"),
        (graph("y = SplitToSequence(x)", "seq(float[1, 3]) y"), "sequence, which cannot be split"),
    ],
    ids=range(6),
)
@in_a_loop
async def test_a_form_that_fails_its_check_runs_alone_and_is_logged_once(model, reason, caplog):
    with batching(model) as (session, batcher):
        for start in 0, 50:
            await check(session, batcher, rows(20, start=start))
    assert reason in reason_of(batcher)
    assert (batcher.statistics.batches, batcher.statistics.checks) == (40, 1)
    assert [reason in message for message in caplog.messages if "batcher" in message] == [True]


@in_a_loop
async def test_a_random_graph_runs_once_for_each_request(runtime_calls):
    model = graph("r = RandomUniformLike<seed = 1.0>(x)  y = Add(x, r)")
    with batching(model) as (_, batcher), batching(model) as (session, _):
        await check(session, batcher, rows(8))
    assert len(runtime_calls) == 16
    assert reason_of(batcher) == "the graph has RandomUniformLike, which is random"


@pytest.mark.parametrize("first", [1, np.nan])
@in_a_loop
async def test_equal_requests_prove_nothing(first):
    with batching(graph("m = ReduceMean(x, first)  y = Sub(x, m)")) as (session, batcher):
        await check(
            session, batcher, [{"x": [[first, 2, 3], [4, 5, 6]]}] * 64
        )  # merged, these would pass
        assert "equal requests" in reason_of(batcher)
        await check(session, batcher, rows(8, each=2))


@in_a_loop
async def test_an_input_is_checked_when_it_first_differs():
    model = models.parse(
        """(float[batch, 3] x, float[batch, 3] z) => (float[batch, 3] y)
        <int64[1] first = {0}> { m = ReduceMean(z, first)  y = Add(x, m) }"""
    )
    with batching(model) as (session, batcher):
        await check(session, batcher, [feed | {"z": noise(1, 3)} for feed in rows(44)])
        assert not batcher.statistics.ran_alone
        await check(session, batcher, [feed | {"z": feed["x"]} for feed in rows(8)])
    assert "mixes rows" in reason_of(batcher)


@in_a_loop
async def test_a_wrong_pad_value_is_found_when_padding_begins():
    with batching(TOKENS, pad={"ids": 0, "mask": 1}) as (session, batcher):
        await check(session, batcher, [text(6, seed=n) for n in range(44)])
        assert not batcher.statistics.ran_alone
        await check(session, batcher, [text(6 + n % 2, seed=n) for n in range(8)])
        assert "a pad value is wrong" in reason_of(batcher)
        for _ in range(2):  # equal lengths still merge, after a trial of their own
            before = batcher.statistics.batches
            await check(session, batcher, [text(6 + n % 2, seed=n) for n in range(24)])
        assert batcher.statistics.batches == before + 2


@in_a_loop
async def test_a_trusted_form_is_checked_again_now_and_then():
    with batching(graph(RARELY), max_batch=4) as (session, batcher):
        await check(session, batcher, rows(16))
        assert not batcher.statistics.ran_alone
        await together(batcher, [{"x": 1000 * noise(1, 3, seed=n)} for n in range(4 * 64)])
    assert "mixes rows" in reason_of(batcher)


@in_a_loop
async def test_checks_are_few_once_a_form_is_trusted():
    with batching(ROW_SUMS) as (session, batcher):
        await check(session, batcher, rows(12 + 32 * 33))
    assert (batcher.statistics.batches, batcher.statistics.checks) == (3 + 33, 12 + 2)


def test_rounding_is_judged_by_the_usual_size_of_an_output():
    trust, usual = Trust([], 0), np.float32([5])
    assert trust.agree("y", [(usual + 1e-5, usual)] * 3, 0)
    assert trust.agree("y", [(np.float32([2e-6]), np.float32([1e-6]))], 0)
    assert not trust.agree("y", [(usual + 0.01, usual), (usual * 1e9, usual * 1e9)], 0)
    assert not trust.agree("y", [(np.float32([np.nan]), usual)], 0)
    assert not trust.agree("y", [(np.float32([-1e9, 5.1]), np.float32([-1e9, 5]))] * 99, 0)
    assert not trust.agree("label", [(np.array([10**9]), np.array([10**9 + 1]))], 0)


@in_a_loop
async def test_a_bad_request_fails_alone():
    feeds = [text(6 + n % 2, seed=n) for n in range(12)]
    out_of_range, short_mask = text(6) | {"ids": [[99] * 6]}, text(7) | {"mask": noise(1, 6)}
    with batching(TOKENS, pad={"ids": 0}) as (session, batcher):
        for _ in range(2):
            await check(session, batcher, feeds)
        answers = await together(batcher, [out_of_range, *feeds[:3], short_mask, {}])
        assert [isinstance(each, OnnxRuntimeError) for each in answers] == [1, 0, 0, 0, 1, 1]
        assert "out of data bounds" in str(answers[0])
        before = batcher.statistics.batches
        await check(session, batcher, feeds)
        assert batcher.statistics.batches == before + 1


@in_a_loop
async def test_padding_does_not_hide_that_a_request_is_too_short():
    model = models.parse(
        """(float[batch, length] x) => (float[batch] y)
        <int64 third = {2}> { y = Gather<axis = 1>(x, third) }"""
    )
    feeds = [{"x": noise(1, 3 + n % 2, seed=n)} for n in range(16)]
    with batching(model, pad={"x": 0}) as (session, batcher):
        for _ in range(6):
            await check(session, batcher, feeds)
        answers = await together(batcher, [{"x": noise(1, 2)}, *feeds[:3]])
        assert [isinstance(each, OnnxRuntimeError) for each in answers] == [1, 0, 0, 0]
    assert not batcher.statistics.ran_alone


@in_a_loop
async def test_one_bad_request_costs_the_others_few_runs():
    feeds = [text(6, seed=n) for n in range(31)]
    with batching(TOKENS) as (session, batcher):
        for _ in range(2):
            await check(session, batcher, feeds)
        before = batcher.statistics.batches
        *answers, failure = await together(batcher, [*feeds, text(6) | {"ids": [[99] * 6]}])
        assert isinstance(failure, OnnxRuntimeError)
        for feed, answer in zip(feeds, answers, strict=True):
            assert_same(answer, session.run(feed))
        assert batcher.statistics.batches == before + 6


@in_a_loop
async def test_a_shape_that_fails_only_when_merged_holds_back_no_other_and_is_tried_again(caplog):
    model = models.parse(
        """(float[batch, n] x) => (float[batch, n] y) <int64[1] all = {-1}, int64[1] zero = {0}> {
            flat = Reshape(x, all)  size = Shape(flat)  room = Constant<value_floats = [0.0, 0.0,
            0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0]>()  nothing = Gather(room, size)  y = Add(x, nothing)
        }"""
    )
    small, large = ([{"x": noise(1, size, seed=n)} for n in range(8)] for size in (1, 8))
    with batching(model) as (session, batcher):
        for feeds in small, small, large, small:
            before = batcher.statistics.batches
            await check(session, batcher, feeds)
        assert batcher.statistics.batches == before + 1
        assert "each of its requests succeeded alone (" in caplog.text
        assert "out of data bounds" in caplog.text
        wasted = []
        for _ in range(5):
            before = batcher.statistics.checks
            await check(session, batcher, large)
            wasted.append(batcher.statistics.checks - before)
        assert wasted == [0, 0, 0, 0, 7]


@in_a_loop
async def test_an_output_whose_size_changes_only_now_and_then_with_the_length():
    model = models.parse(
        """(float[batch, 1, length] x) => (float[batch, 1, frames] y)
        { y = MaxPool<kernel_shape = [100], strides = [100]>(x) }"""
    )

    def clips(*lengths):
        return [{"x": -abs(noise(1, 1, each, seed=n))} for n, each in enumerate(lengths)]

    with batching(model, pad={"x": -9}) as (session, batcher):
        for _ in range(6):
            await check(session, batcher, clips(150, 151, 152, 153))
        assert not batcher.statistics.ran_alone
        await check(session, batcher, clips(250, 251))
        await check(session, batcher, clips(199, 200))
    assert "has a size that does not follow" in reason_of(batcher)


@in_a_loop
async def test_a_batch_that_is_longer_than_any_so_far_is_checked():
    model = models.parse(
        """(float[batch, length] x) => (float[batch, length] y) <int64[1] limit = {16}> {
            length = Shape<start = 1>(x)  long = Greater(length, limit)  n = Neg(x)
            y = Where(long, n, x)
        }"""
    )
    with batching(model, pad={"x": 0}) as (session, batcher):
        for lengths in [(4, 5, 6)] * 6 + [(16, 17)]:
            await check(session, batcher, [{"x": noise(1, n, seed=n)} for n in lengths])
    assert "differs from a single run's" in reason_of(batcher)


@in_a_loop
async def test_a_new_shared_value_is_checked_without_a_whole_trial():
    model = models.parse(
        """(float[batch, 3] x, float share) => (float[batch, 3] y) <int64[1] first = {0},
        float zero = {0}> { m = ReduceMean(x, first)  s = Max(share, zero)  p = Mul(m, s)
        y = Add(x, p) }"""
    )
    with batching(model) as (session, batcher):
        for share in -1, -2, -3:
            before = batcher.statistics
            await check(session, batcher, [feed | {"share": share} for feed in rows(24)])
        assert batcher.statistics.checks - before.checks == 2
        await check(session, batcher, [feed | {"share": 1} for feed in rows(24)])
    assert "mixes rows" in reason_of(batcher)


@pytest.mark.parametrize(
    ("when_on", "harmless"),
    [
        ("ReduceMean(x, last)", [(5, 1), (5, 2)]),  # which reads the padding
        ("ReduceMean(head, first)", [(5, 1), (5, 1)]),
        ("ReduceMax(head, first)", [(5, 1), (5, 2), (5, 1)]),
    ],
    ids=["nothing padded", "one input equal", "the ends equal"],
)
@in_a_loop
async def test_a_new_shared_value_needs_its_own_evidence_of_each_kind(when_on, harmless):
    model = models.parse(
        f"""(float[batch, length] x, float[batch, 1] z, bool on) => (float[batch, 1] y)
        <int64[1] first = {{0}}, int64[1] last = {{1}}> {{
            head = Gather<axis = 1>(x, first)  other = {when_on}
            chosen = Where(on, other, head)  y = Add(chosen, z)
        }}"""
    )

    def feeds(on, lengths_and_values):
        return [
            {"x": np.full((1, length), -value, "f"), "z": noise(1, 1, seed=n), "on": on}
            for n, (length, value) in enumerate(lengths_and_values)
        ]

    varied = [(4, 1), (5, 2), (6, 3)]
    with batching(model, pad={"x": 0}) as (session, batcher):
        for _ in range(4):
            await check(session, batcher, feeds(False, varied))
        assert not batcher.statistics.ran_alone
        for requests in harmless, varied:
            await check(session, batcher, feeds(True, requests))


@pytest.mark.parametrize("mask", [-1e4, -1e6])
@pytest.mark.parametrize("axis", [0, 1])
@in_a_loop
async def test_a_mask_that_is_added_neither_hides_mixing_nor_passes_for_it(mask, axis):
    model = graph(
        f"s = Softmax<axis = {axis}>(x)  m = Constant<value_floats = [0.0, 0.0, {mask}]>()"
        "y = Add(s, m)"
    )
    with batching(model) as (session, batcher):
        await check(session, batcher, rows(24))
    assert bool(batcher.statistics.ran_alone) == (axis == 0)
