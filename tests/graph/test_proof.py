"""What the prover accepts and refuses, and what a proof tells of the outputs."""

import numpy as np
import onnx
import pytest

from managed_ort.graph.feeds import Feed, Place
from managed_ort.graph.proof import Proof, Prover, Refusal
from managed_ort.graph.reading import read_model
from tests.graph.random_graphs import opened

CONSTANTS = """<int64 zero = {0}, int64 one = {1}, int64 sixteen = {16}, int64[1] first = {0},
    int64[1] second = {1}, int64[1] four = {4}, int64[2] both = {0, 1}, int64[1] flat = {-1},
    int64[0] none = {}, float eight = {8}>"""
ROW_NUMBERS = "s = Shape(x)  n = Gather(s, zero)  rows = Range(zero, n, one)"
FLOOR = "low = Sub(top, eight)  y = Max(x, low)"


def model_of(inputs, body, outputs="y", functions=""):
    header = '<ir_version: 10, opset_import: ["": 21, "own": 1]>'
    text = f"{header} g ({inputs}) => ({outputs}) {CONSTANTS} {{ {body} }} {functions}"
    return onnx.parser.parse_model(text)


def prover_of(*arguments, **keywords):
    return Prover(read_model(model_of(*arguments, **keywords).SerializeToString()))


def rows_first(**shapes):
    return Feed(shapes, dict.fromkeys(shapes, 0))


def verdict_on(model, **options):
    """For two rows on the first axis of each input."""
    parsed = read_model(model.SerializeToString())
    shapes = {
        each.name: tuple(size if isinstance(size, int) else 2 for size in each.shape)
        for each in parsed.graph.inputs
    }
    return Prover(parsed).prove(rows_first(**shapes), ["y"], **options)


# Each gave callers wrong answers, or each other's, when rows were only compared by sampling.
MIXING = {
    "stacked boxes": (
        "float[n, 5, 4] x, float[n, 1, 5] scores",
        """kept = NonMaxSuppression(x, scores, four)  columns = Constant<value_ints = [0, 2]>()
        places = Gather<axis = 1>(kept, columns)  y = GatherND(x, places)""",
        "NonMaxSuppression node that computes 'kept' has no rule",
    ),
    "a position that may leave its row": (
        "float[n, 16, 8] x, int64[n] position",
        f"""{ROW_NUMBERS}  starts = Mul(rows, sixteen)  places = Add(position, starts)
        table = Flatten<axis = 2>(x)  y = Gather(table, places)""",
        "Add node that computes 'places'",
    ),
    "only the first four rows": (
        "float[n, 8] x",
        """head = Slice(x, first, four, first)  have = Shape<end = 1>(head)  all = Shape<end = 1>(x)
        rest = Sub(all, have)  pads = Concat<axis = 0>(first, first, rest, first)
        y = Pad(head, pads)""",
        "Slice node that computes 'head' keeps only some of the rows",
    ),
    "time as the first axis": (
        "float[time, 1, 1] x",
        """w = Constant<value = float[1, 3, 1] {1, 2, 3}>()  y = GRU<hidden_size = 1>(x, w, w)""",
        "GRU node that computes 'y' works along the batch axis",
    ),
    "the maximum": ("float[n, 8] x", f"top = ReduceMax(x, both) {FLOOR}", "ReduceMax"),
    "the maximum behind a Reshape": (
        "float[n, 8] x",
        f"line = Reshape(x, flat)  top = ReduceMax(line, first) {FLOOR}",
        "ReduceMax",
    ),
    "the maximum over no axes": ("float[n, 8] x", f"top = ReduceMax(x, none) {FLOOR}", "ReduceMax"),
    "the maximum in a function": ("float[n, 8] x", f"top = own.Top(x) {FLOOR}", "ReduceMax"),
    "a branch on the maximum": (
        "float[n, 8] x",
        """top = ReduceMax(x)  is_large = Greater(top, eight)
        y = If<then_branch = a () => (p) { p = Neg(x) },
               else_branch = b () => (q) { q = Abs(x) }>(is_large)""",
        "ReduceMax",
    ),
    "a softmax over the batch beside large numbers": (
        "float16[n, 8] x",
        "p = Softmax<axis = 0>(x)  y = Concat<axis = 1>(x, p)",
        "Softmax node that computes 'p' works along the batch axis",
    ),
    "words padded to the longest": ("string[n] x", "y, counts = StringSplit(x)", "StringSplit"),
    "rows kept apart by a matrix": (
        "float[n, 8] x",
        f"""{ROW_NUMBERS}  column = Unsqueeze(rows, second)  same = Equal(column, rows)
        eye = Cast<to = 1>(same)  y = MatMul(eye, x)""",
        "Equal node that computes 'same'",
    ),
    "a mean by the number of rows": (
        "float[n, 8] x",
        "s = Shape<end = 1>(x)  n = Cast<to = 1>(s)  y = Div(x, n)",
        "Div node that computes 'y' depends on the number of rows",
    ),
    "a Squeeze of a single row": ("float[n, 1, 8] x", "y = Squeeze(x)", "Squeeze"),
    "a scale from the batch": ("float[n, 8] x", "y, s, z = DynamicQuantizeLinear(x)", "scale"),
    "the shape itself": ("float[n, 8] x", "y = Shape(x)", "'y' tells the number of rows"),
    "interleaved rows": ("float[n, 8] x", "t = Transpose(x)  y = Reshape(t, flat)", "interleaved"),
    "a fixed batch": ("float[1, 8] x", "y = Neg(x)", "'x' has a fixed size on its batch axis"),
}
TOP = '<domain: "own", opset_import: ["": 21]> Top (a) => (b) { b = ReduceMax(a) }'


@pytest.mark.parametrize("name", MIXING)
def test_a_graph_that_mixes_rows_is_refused_at_its_node(name):
    inputs, body, reason = MIXING[name]
    model = model_of(inputs, body, functions=TOP)
    opened(model).close()  # so it is not refused for being malformed
    assert reason in verdict_on(model).reason


def test_only_the_wanted_outputs_count():
    prover = prover_of("float[n, 8] x", "y = Neg(x)  z = Softmax<axis = 0>(x)", "y, z")
    assert isinstance(prover.prove(rows_first(x=(2, 8)), ["y"]), Proof)
    assert isinstance(prover.prove(rows_first(x=(2, 8)), ["y", "z"]), Refusal)


def test_an_output_may_have_its_rows_anywhere_or_none():
    body = "late = Transpose(x)  long = Reshape(x, flat)  same = Neg(eight)"
    feed = rows_first(x=(3, 5))
    proof = prover_of("float[n, m] x", body, "late, long, same").prove(
        feed, ["late", "long", "same"]
    )
    assert [(each.axis, each.shape(feed)) for each in proof.outputs.values()] == [
        (1, (5, 3)),
        (0, (15,)),
        (None, ()),
    ]


def test_one_proof_serves_every_length_of_a_cache():
    prover = prover_of("float[n, p, 4] past, float[n, s, 4] new", "y = Concat<axis = 1>(past, new)")
    for past, new in (0, 9), (9, 1), (300, 2):
        feed = rows_first(past=(2, past, 4), new=(2, new, 4))
        layout = prover.prove(feed, ["y"]).outputs["y"]
        assert layout.shape(feed) == (2, past + new, 4)
    assert layout.follows(1) == {Place("past", 1), Place("new", 1)}
    assert not layout.follows(0)
    assert prover.analyses == 1


def test_a_proof_is_not_used_for_sizes_that_take_another_way():
    body = """s = Shape<start = 1>(x)  is_short = Less(s, four)
        y = If<then_branch = a () => (p) { p = Softmax<axis = 1>(x) },
               else_branch = b () => (q) { q = Softmax<axis = 0>(x) }>(is_short)"""
    prover = prover_of("float[n, m] x", body)
    verdicts = [type(prover.prove(rows_first(x=(2, m)), ["y"])) for m in (1, 4, 3, 9)]
    assert verdicts == [Proof, Refusal, Proof, Refusal]
    assert prover.analyses == 2


def test_sizes_with_one_name_may_still_differ():
    prover = prover_of("float[n, m] x, float[n, m] z", "y = Concat<axis = 1>(x, z)")
    for other in 3, 5:
        feed = rows_first(x=(2, 3), z=(2, other))
        assert prover.prove(feed, ["y"]).outputs["y"].shape(feed) == (2, 3 + other)


def test_a_shared_input_is_read_anew_for_each_request():
    prover = prover_of("float[n, 8] x, int64 axis", "y = CumSum(x, axis)")

    def verdict(**values):
        return type(prover.prove(Feed({"x": (2, 8), "axis": ()}, {"x": 0}, values), ["y"]))

    assert [verdict(axis=np.array(axis)) for axis in (1, 0, -1)] == [Proof, Refusal, Proof]
    assert verdict() is Refusal


def test_plain_numbers_are_tried_where_a_size_goes_through_floats():
    body = """s = Shape<start = 1>(x)  f = Cast<to = 1>(s)  e = Div(f, eight)  c = Ceil(e)
        k = Cast<to = 7>(c)  y = Slice(x, first, k, second)"""
    prover = prover_of("float[n, m] x", body)
    for length, kept in (17, 3), (8, 1):
        feed = rows_first(x=(2, length))
        assert prover.prove(feed, ["y"]).outputs["y"].shape(feed) == (2, kept)


def test_the_last_turn_of_a_loop_over_time_as_keras_writes_it():
    body = """s = Shape(x)  steps = Gather(s, one)  length = Cast<to = 1>(steps)
        start = Gather<axis = 1>(x, zero)  naught = Cast<to = 1>(zero)  any = Less(naught, length)
        last, all = Loop<body = b (int64 turn, bool on, state) => (more, next, kept) {
            now = Gather<axis = 1>(x, turn)  next = Add(state, now)  kept = Identity(next)
            done = Add(turn, one)  count = Cast<to = 1>(done)  more = Less(count, length)
        }>(steps, any, start)
        end = Constant<value_ints = [2147483647]>()  y = Slice(all, flat, end, first)"""
    feed = rows_first(x=(2, 7))
    layout = prover_of("float[n, time] x", body).prove(feed, ["y"]).outputs["y"]
    assert (layout.axis, layout.shape(feed)) == (1, (1, 2))


def test_an_initializer_that_may_be_replaced_is_not_trusted():
    model = model_of("float[n, 8] x", "y = CumSum(x, one)")
    assert isinstance(verdict_on(model), Proof)
    assert isinstance(verdict_on(model, replaceable=["one"]), Refusal)


def test_an_adapter_may_have_any_rank():
    body = "low = MatMul(x, a)  change = MatMul(low, b)  y = Add(x, change)"
    prover = prover_of("float[n, 8] x, float[8, r] a, float[r, 8] b", body)
    feed = rows_first(x=(2, 8))
    assert prover.prove(feed, ["y"], replaceable=["a", "b"]).outputs["y"].shape(feed) == (2, 8)


@pytest.mark.parametrize(
    ("body", "declared", "axis"),
    [
        ("q, s, z = DynamicQuantizeLinear(x)  y = Transpose(q)", "uint8[?, ?] y", 1),
        ("y = own.Secret(x)", "float[m, n] y", 1),
        ("y = own.Secret(x)", "float[2, ?, m] y", 1),
        ("y = ReduceMax(x)", "float[1, 1] y", None),
    ],
)
def test_the_rows_are_found_without_a_proof(body, declared, axis):
    model = model_of("float[n, m] x", body, declared)
    assert isinstance(verdict_on(model), Refusal)
    verdict = verdict_on(model, assume_independent=True)
    assert isinstance(verdict, Refusal) if axis is None else verdict.outputs["y"].axis == axis


def test_nodes_may_come_in_any_order():
    assert isinstance(verdict_on(model_of("float[n, 8] x", "y = Neg(h)  h = Abs(x)")), Proof)
    assert isinstance(verdict_on(model_of("float[n, 8] x", "y = Add(x, h)  h = Abs(y)")), Refusal)


def test_an_opset_from_the_future_proves_nothing():
    model = model_of("float[n, 8] x", "y = Neg(x)")
    model.opset_import[0].version = 1000
    assert "newer than its rule" in verdict_on(model).reason


def test_functions_that_stand_for_endless_nodes_are_refused():
    function = (
        '<domain: "own", opset_import: ["own": 1]> F (a) => (c) { b = own.F(a) c = own.F(b) }'
    )
    model = model_of("float[n, 8] x", "y = own.F(x)", functions=function)
    assert "too many nodes" in verdict_on(model).reason


def test_a_name_from_the_model_is_safe_to_print():
    model = model_of("float[n, 8] x", "y = Softmax<axis = 0>(x)")
    model.graph.node[0].name = "\x1b[2J"
    model.graph.node[0].op_type = "\x1b[2J"
    assert verdict_on(model).reason.isprintable()
