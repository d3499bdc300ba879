"""With default settings, a request's answer never depends on who shares its batch."""

import re

import numpy as np
import onnx.parser
import pytest

from managed_ort import OnnxRuntimeError
from tests import models, real_models
from tests.batching.support import (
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

CONSTANTS = """<int64[1] first = {0}, int64[1] last = {1}, int64[2] both = {0, 1}, int64[0] no = {},
    int64[1] all = {-1}, int64[1] four = {4}, float eight = {8}>"""


def graph(body, inputs="float[batch, 3] x", outputs="float[m, n] y", constants=CONSTANTS):
    return models.parse(f"({inputs}) => ({outputs}) {constants} {{ {body} }}")


def with_outlier(value):
    feeds = rows(8)
    feeds[5]["x"][0, 0] = value
    return feeds


def picture(boxes, seed):
    """Two boxes that do not overlap, of which this many have a score that counts."""
    corners = np.float32([[[0, 0, 1, 1], [2, 2, 3, 3]]]) + seed
    return {"boxes": corners, "scores": np.float32([[[boxes > 0, boxes > 1]]])}


DETECTOR = graph(
    """kept = NonMaxSuppression(boxes, scores, most, half, half)
    at = Gather<axis = 1>(kept, columns)  y = GatherND(boxes, at)""",
    "float[batch, 2, 4] boxes, float[batch, 1, 2] scores",
    "float[k, 4] y",
    "<int64[1] most = {9}, float[1] half = {0.5}, int64[2] columns = {0, 2}>",
)
FLAT_GATHER = graph(
    """flat = Reshape(x, to_rows)  shape = Shape(x)  n = Gather(shape, zero)
    row = Range(zero, n, one)  start = Mul(row, sixteen)  at = Add(position, start)
    y = Gather(flat, at)""",
    "float[batch, 16, 2] x, int64[batch] position",
    constants="""<int64[2] to_rows = {-1, 2}, int64 zero = {0}, int64 one = {1},
        int64 sixteen = {16}>""",
)
FOUR_ROWS = graph(
    """head = Slice(x, first, four, first)  had = Shape<end = 1>(x)  has = Shape<end = 1>(head)
    missing = Sub(had, has)  pads = Concat<axis = 0>(first, first, missing, first)
    y = Pad(head, pads)"""
)
GRU = models.build(
    [models.node("GRU", ["x", "w", "r"], ["y"], hidden_size=2)],
    [models.tensor("x", shape=["time", 1, 16])],
    [models.tensor("y", shape=["time", 1, 1, 2])],
    {"w": noise(1, 6, 16), "r": noise(1, 6, 2)},
)
FLOOR = "floor = Sub(top, eight)  y = Max(x, floor)"
IN_A_FUNCTION = """<ir_version: 9, opset_import: ["": 18, "own": 1]>
    g (float[batch, 3] x) => (float[batch, 3] y) { y = own.Floor(x) }
    <domain: "own", opset_import: ["": 18]> Floor (x) => (y) {
        eight = Constant<value_float = 8.0>()  top = ReduceMax(x)  floor = Sub(top, eight)
        y = Max(x, floor)
    }"""
BRANCH_ON_MAXIMUM = graph(
    """top = ReduceMax<keepdims = 0>(x)  large = Greater(top, eight)
    y = If<then_branch = a () => (float[m, n] z) { z = Neg(x) },
           else_branch = b () => (float[m, n] z) { z = Abs(x) }>(large)"""
)
SOFTMAX_BESIDE_PIXELS = graph(
    "p = Softmax<axis = 0>(x)  y = Concat<axis = 1>(pixels, p)",
    "float16[batch, 3] x, float16[batch, 1] pixels",
    "float16[batch, 4] y",
)
WORDS = graph("y, counts = StringSplit(x)", "string[batch] x", "string[batch, n] y", "")
KEPT_APART_BY_A_MATRIX = graph(
    """t = Transpose(x)  square = MatMul(x, t)  own = EyeLike(square)  y = MatMul(own, x)"""
)


def in_a_function():
    return onnx.parser.parse_model(IN_A_FUNCTION).SerializeToString()


# Each has the operators of which one must be named, and requests that merging would get wrong.
MIXING = {
    "stacked boxes": (
        DETECTOR,
        "NonMaxSuppression",
        [picture(boxes, seed) for seed, boxes in enumerate([1, 0, 2, 1])],
    ),
    "a position outside its row": (
        FLAT_GATHER,
        "Range|Add|Gather",
        [{"x": noise(1, 16, 2, seed=n), "position": [at]} for n, at in enumerate([3, -1, 5])],
    ),
    "only four rows": (FOUR_ROWS, "Slice", rows(8)),
    "time first": (GRU, "GRU", [{"x": noise(5, 1, 16, seed=n)} for n in range(4)]),
    "named axes": (graph(f"top = ReduceMax(x, both)  {FLOOR}"), "ReduceMax", with_outlier(99)),
    "no axes": (graph(f"top = ReduceMax(x)  {FLOOR}"), "ReduceMax", with_outlier(99)),
    "empty axes": (graph(f"top = ReduceMax(x, no)  {FLOOR}"), "ReduceMax", with_outlier(99)),
    "behind a reshape": (
        graph(f"flat = Reshape(x, all)  top = ReduceMax(flat, first)  {FLOOR}"),
        "ReduceMax",
        with_outlier(99),
    ),
    "in a function": (in_a_function(), "ReduceMax", with_outlier(99)),
    "a branch on the maximum": (BRANCH_ON_MAXIMUM, "ReduceMax", with_outlier(99)),
    "a softmax beside pixels": (
        SOFTMAX_BESIDE_PIXELS,
        "Softmax",
        [{"x": [[n, 1, 2]], "pixels": [[640]]} for n in range(4)],
    ),
    "split strings": (WORDS, "StringSplit", [{"x": ["a b"]}, {"x": ["a b c"]}]),
    "a matrix of zeros and ones": (KEPT_APART_BY_A_MATRIX, "MatMul|EyeLike", with_outlier(np.nan)),
    "a sequence": (
        graph("y = SplitToSequence(x)", outputs="seq(float[1, 3]) y"),
        "SplitToSequence",
        rows(3),
    ),
}


def reason_of(batcher):
    (reason,) = batcher.statistics.ran_alone
    return reason


@pytest.mark.parametrize("case", MIXING)
@in_a_loop
async def test_a_graph_that_mixes_rows_never_merges_and_its_node_is_named(case, caplog):
    model, operators, feeds = MIXING[case]
    with batching(model) as (session, batcher):
        for _ in range(2):
            await check(session, batcher, feeds)
    statistics = batcher.statistics
    assert re.search(f"({operators}) node", reason_of(batcher))
    assert statistics.ran_alone[reason_of(batcher)] == statistics.batches == 2 * len(feeds)
    assert statistics.checks == 0
    logged = [record for record in caplog.records if reason_of(batcher) in record.message]
    assert [record.levelname for record in logged] == ["WARNING"]


@in_a_loop
async def test_a_position_past_its_row_fails_and_does_not_read_the_next_callers():
    feeds = [{"x": noise(1, 16, 2, seed=n), "position": [at]} for n, at in enumerate([16, 0])]
    with batching(FLAT_GATHER) as (session, batcher):
        failure, answer = await together(batcher, feeds)
        assert isinstance(failure, OnnxRuntimeError)
        assert_same(answer, session.run(feeds[1]))


def test_a_lone_caller_learns_the_reason_too():
    with batching(graph("y = Softmax<axis = 0>(x)")) as (_, batcher):
        batcher.run(rows(1)[0])
    assert "Softmax node" in reason_of(batcher)


@in_a_loop
async def test_a_random_graph_runs_once_for_each_request(runtime_calls):
    model = graph("r = RandomUniformLike<seed = 1.0>(x)  y = Add(x, r)")
    with batching(model) as (_, batcher), batching(model) as (session, _):
        await check(session, batcher, rows(8))
    assert len(runtime_calls) == 16
    assert "is random" in reason_of(batcher)


@in_a_loop
async def test_the_first_requests_merge_and_nothing_runs_twice(runtime_calls):
    with batching(ROW_SUMS) as (_, batcher):
        await together(batcher, rows(32))
    assert len(runtime_calls) == 1


@in_a_loop
async def test_only_the_outputs_that_are_asked_for_need_a_proof():
    model = graph("y = Neg(x)  z = Softmax<axis = 0>(x)", outputs="float[m, n] y, float[m, n] z")
    with batching(model) as (session, batcher):
        await check(session, batcher, rows(8))
        await check(session, batcher, rows(8), ["y"])
    assert batcher.statistics.batches == 8 + 1


@in_a_loop
async def test_a_shared_input_may_pick_a_branch_that_mixes():
    model = graph(
        """y = If<then_branch = a () => (float[m, n] z) { z = Softmax<axis = 0>(x) },
                  else_branch = b () => (float[m, n] z) { z = Abs(x) }>(mixes)""",
        "float[batch, 3] x, bool mixes",
    )
    with batching(model) as (session, batcher):
        await check(session, batcher, [x | {"mixes": n % 2 == 1} for n, x in enumerate(rows(16))])
    assert batcher.statistics.batches == 8 + 1


@in_a_loop
async def test_assume_independent_merges_on_the_users_word():
    with batching(graph(f"top = ReduceMax(x)  {FLOOR}"), assume_independent=True) as both:
        await check(*both, rows(8))
    assert (both[1].statistics.batches, both[1].statistics.ran_alone) == (1, {})


@in_a_loop
async def test_an_assumption_that_the_shapes_contradict_costs_no_answer():
    feeds = [picture(boxes, seed) for seed, boxes in enumerate([2, 2, 2, 2])]
    with batching(DETECTOR, assume_independent=True) as (session, batcher):
        await check(session, batcher, feeds)
    assert batcher.statistics.batches == 4


@in_a_loop
async def test_a_bad_request_fails_alone_and_costs_the_others_few_runs():
    feeds = [text(6, seed=n) for n in range(31)]
    with batching(TOKENS) as (session, batcher):
        *answers, failure = await together(batcher, [*feeds, text(6) | {"ids": [[99] * 6]}])
        assert "out of data bounds" in str(failure)
        for feed, answer in zip(feeds, answers, strict=True):
            assert_same(answer, session.run(feed))
        assert batcher.statistics.batches == 6
        await check(session, batcher, feeds)
        assert batcher.statistics.batches == 7


@in_a_loop
async def test_a_shape_that_fails_only_when_merged_holds_back_no_other_and_is_tried_again(caplog):
    model = models.parse(
        """(float[batch, n] x) => (float[batch, n] y) <int64[1] all = {-1}> {
            flat = Reshape(x, all)  size = Shape(flat)  room = Constant<value_floats = [0.0, 0.0,
            0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0]>()  nothing = Gather(room, size)  y = Add(x, nothing)
        }"""
    )
    small, large = ([{"x": noise(1, size, seed=n)} for n in range(8)] for size in (1, 8))
    with batching(model, assume_independent=True) as (session, batcher):
        await check(session, batcher, large)
        assert "each of its requests succeeded alone (" in caplog.text
        assert "out of data bounds" in caplog.text
        failed = batcher.statistics
        await check(session, batcher, small)
        assert batcher.statistics.batches == failed.batches + 1
        await check(session, batcher, large)
        assert batcher.statistics.checks == failed.checks
        await check(session, batcher, large * 20)
        assert batcher.statistics.checks > failed.checks


def minilm_feeds():
    feeds = [real_models.minilm_feed(5 + n % 6) for n in range(24)]
    for number, feed in enumerate(feeds):
        feed["input_ids"] += number
    return feeds


@pytest.mark.network
@in_a_loop
async def test_minilm_gives_each_request_its_own_answer():
    with batching(real_models.minilm(), pad={"input_ids": 0}, max_batch=6) as (session, batcher):
        await check(session, batcher, minilm_feeds())
    assert not batcher.statistics.ran_alone
    assert batcher.statistics.batches < 12


@pytest.mark.network
@in_a_loop
async def test_quantised_minilm_merges_only_on_the_users_word():
    feeds = minilm_feeds()
    settings = {"pad": {"input_ids": 0}, "max_batch": 6}
    with batching(real_models.minilm("onnx/model_quantized.onnx"), **settings) as (
        session,
        batcher,
    ):
        await check(session, batcher, feeds)
        assert reason_of(batcher).startswith("DynamicQuantizeLinear node")
        with session.batcher(assume_independent=True, **settings) as trusting:
            for feed, answer in zip(feeds, await together(trusting, feeds), strict=True):
                got, wanted = answer[0].numpy().ravel(), session.run(feed)[0].numpy().ravel()
                assert got @ wanted > 0.9 * np.linalg.norm(got) * np.linalg.norm(wanted)
    assert not trusting.statistics.ran_alone
    assert trusting.statistics.batches < 12
