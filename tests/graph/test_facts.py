import io

import numpy as np
import onnx
import pytest

from managed_ort import InferenceSession, SessionOptions
from managed_ort.graph.facts import facts_of
from managed_ort.graph.operators import OPERATORS
from managed_ort.model_file.reader import ModelFile
from tests import models

BRANCH = "g () => (float[n] z) { z = Neg(x) }"
OWN_CONSTANT = "g () => (float[n] w) <int64[1] once = {1}> { w = Tile(x, once) }"
SPARSE_BRANCH = "g () => (int64[1, m] z) { z = NonZero(x) }"


def facts(model):
    return facts_of(ModelFile(io.BytesIO(model)))


@pytest.mark.parametrize(
    ("body", "steered_by"),
    [
        ("y = Neg(x)", []),
        ("c = Constant<value_ints = [-1]>()  y = Reshape(x, c)", []),
        ("n = Neg(x)  c = Shape(n)  d = Add(c, c)  y = Expand(x, d)", []),
        ("y = Reshape(x, s)", ["s"]),
        ("c = Cast<to = 7>(x)  d = Add(c, s)  y = Tile(x, d)", ["s", "x"]),
        (f"c = Cast<to = 9>(s)  y = If<then_branch = {BRANCH}, else_branch = {BRANCH}>(c)", ["s"]),
        (f"y = If<then_branch = {BRANCH}, else_branch = {SPARSE_BRANCH}>(s)", None),
        (f"y = If<then_branch = {OWN_CONSTANT}, else_branch = {OWN_CONSTANT}>(x)", ["x"]),
        ("y, m, v = BatchNormalization<training_mode = 1>(x, x, x, x, x)", None),
        ("y = NonZero(x)", None),
        ("y = elsewhere.Neg(x)", None),
        ("y = Neg(x)" + "".join(f" v{n} = Neg(x)" for n in range(500)), None),
    ],
    ids=range(12),
)
def test_what_decides_a_graphs_cost(body, steered_by):
    model = models.parse(f"(float[n] x, int64[1] s) => (float[m] y) {{ {body} }}")
    assert facts(model).steered_by == steered_by


def test_a_branch_whose_initializer_hides_an_input_may_change_its_shape():
    """The runtime gives the first branch the input, because the second one reads it."""
    model = models.parse("""(float[n] x, int64[1] s, bool c) => (float[m] y) { y = If<
        then_branch = a () => (p) <int64[1] s = {1}> { p = Tile(x, s) },
        else_branch = b () => (q) { q = Gather(x, s) }>(c) }""")
    assert facts(model).steered_by is None
    with InferenceSession(model, SessionOptions(log_level="fatal")) as session:
        for count in *[2] * 20, 3:
            feed = {"x": np.ones(4, np.float32), "s": np.array([count]), "c": np.array(True)}
            with session.run(feed) as results:
                assert results["y"].shape in [(4,), (4 * count,)]


def test_a_loop_is_found_wherever_it_stands():
    assert not facts(models.parse("(float x) => (float y) { Loop = Neg(x) y = Neg(Loop) }")).loops
    inner = onnx.load_from_string(models.counter()).graph
    nested = models.node("If", ["c"], ["y"], then_branch=inner, else_branch=inner)
    assert facts(models.counter()).loops
    assert facts(models.build([nested], [], [])).loops


def test_the_tables_agree_with_the_runtimes_own_schemas():
    from onnxruntime.capi._pybind_state import get_all_operator_schema

    schemas = {}
    for schema in sorted(get_all_operator_schema(), key=lambda schema: schema.since_version):
        schemas[f"{schema.domain}.{schema.name}".lstrip(".")] = schema
    newer = {"CumProd", "com.microsoft.SparsePagedAttention"}  # which older runtimes lack
    assert OPERATORS.keys() - schemas.keys() <= newer
    known = {name: OPERATORS[name] for name in OPERATORS.keys() & schemas.keys()}
    for operator, entry in known.items():
        for past, present in entry.in_place:
            names = schemas[operator].inputs[past].name, schemas[operator].outputs[present].name
            assert names[0].replace("past", "present") == names[1].removesuffix("_out")
    sizing = "axes|shape|pads|starts|ends|steps|repeats|split|K|depth|sizes|scales|sequence_lens"
    for operator, entry in known.items():
        if entry.sized_by is None:
            continue
        for position, given in enumerate(schemas[operator].inputs):
            if given.name in sizing.split("|") and not operator.startswith("com.microsoft"):
                assert position in entry.sized_by, operator


@pytest.mark.parametrize("operator", ["PagedAttention", "SparsePagedAttention"])
def test_paged_attention_updates_its_caches_in_place(operator):
    inputs = ["query", "key", "value", "keys", "values"]
    node = models.node(operator, inputs, ["y", "new_keys", "new_values"], domain="com.microsoft")
    caches = {"keys": "new_keys", "values": "new_values"}
    assert facts(models.build([node], [], [])).in_place == {"keys": caches, "values": caches}
