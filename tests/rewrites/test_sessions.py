"""When a session is rewritten, and what stays as it was."""

import json
import logging
import sys

import numpy as np
import onnx
import pytest
from onnx import helper

from managed_ort import (
    InferenceSession,
    InvalidModelError,
    OrtEnv,
    SessionOptions,
    compat,
    compile_model,
)
from tests.rewrites.support import Sketch, hard_swish, needs_x86_64, rewrites_of
from tests.support import needs_symlinks, python

X = {"x": Sketch().noise(2, 16, 5, 5, scale=3)}
BOTH = {"hard_swish": 1, "scale_and_shift": 1}


def block(sketch=None, x=None):
    """A convolution, a scale and a hard-swish, with the constants `w`, `b` and `scale`."""
    sketch = sketch or Sketch(opset=17)
    weights = sketch.initializer("w", sketch.noise(16, 16, 1, 1, scale=0.25))
    bias = sketch.initializer("b", sketch.noise(16))
    scale = sketch.initializer("scale", np.float32([1.5]))
    convolved = sketch.Conv(x or sketch.input(["n", 16, 5, 5]), weights, bias)
    return sketch, convolved, hard_swish(sketch, sketch.Div(convolved, scale))


def block_model():
    sketch, _, y = block()
    return sketch.model(y)


@pytest.mark.parametrize(
    "options",
    [
        SessionOptions(rewrite=False),
        SessionOptions(graph_optimization="extended"),
        SessionOptions(disabled_optimizers=["ConstantFolding"]),
        SessionOptions(config={"optimization.disable_specified_optimizers": "NchwcTransformer"}),
        SessionOptions.hardened(graph_optimization="all"),
    ],
    ids=repr,
)
def test_these_options_turn_rewrites_off(options):
    with InferenceSession(block_model(), options) as session:
        assert session.rewrites == {}


def test_rewrites_are_on_by_default_and_readable_after_closing():
    with InferenceSession(block_model()) as session:
        pass
    assert session.rewrites == BOTH


def test_they_apply_when_every_other_provider_is_absent():
    assert rewrites_of(block_model(), [X], providers=["tensorrt", "cpu"]) == BOTH


def test_compat_runs_the_rewritten_graph(tmp_path):
    options = compat.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "optimized.onnx")
    options.log_severity_level = 3
    compat.InferenceSession(block_model(), options)
    assert "Clip" not in operators_in(tmp_path / "optimized.onnx")


def operators_in(path):
    return {node.op_type for node in onnx.load(path, load_external_data=False).graph.node}


def test_the_file_and_the_metadata_stay_as_they_were(open_model, tmp_path):
    sketch, _, y = block()
    model = sketch.proto(y)
    model.doc_string = "about the model"
    model.graph.doc_string = "about the graph"
    helper.set_model_props(model, {"character": "a\nb"})
    path = tmp_path / "model.onnx"
    onnx.save(model, path)
    session = open_model(path)
    assert session.rewrites == BOTH
    assert session.model_metadata == open_model(path, rewrite=False).model_metadata
    assert path.read_bytes() == model.SerializeToString()


def test_no_weight_is_left_for_the_runtime_to_warn_about(open_model, caplog):
    with caplog.at_level(logging.WARNING):
        assert open_model(block_model(), log_level="warning").rewrites == BOTH
    assert not caplog.records


def test_an_extra_output_keeps_its_value():
    sketch, convolved, y = block()
    assert rewrites_of(sketch.model(y), [X], extra_outputs=[convolved]) == {"hard_swish": 1}


@pytest.mark.parametrize("name", ["w", "b", "scale"])
def test_an_initializer_that_a_run_or_an_adapter_may_replace_is_not_folded(name):
    sketch, _, y = block()
    [shape] = [tuple(each.dims) for each in sketch.initializers if each.name == name]
    sketch.input(shape, name)
    feeds = [X, X | {name: sketch.noise(*shape)}]
    assert rewrites_of(sketch.model(y), feeds) == {"hard_swish": 1}


def test_a_shared_initializer_is_not_folded():
    same = {"scale": np.float32([1.5])}
    assert rewrites_of(block_model(), [X], shared_initializers=same) == {"hard_swish": 1}
    assert not rewrites_of(block_model(), [X], shared_initializers={"scale": np.float32([4])})


@needs_x86_64
@pytest.mark.parametrize(
    "layout",
    ["beside", "memory", pytest.param("hub", marks=needs_symlinks)],
)
def test_external_weights_are_still_found(tmp_path, layout):
    sketch = Sketch()
    weights = sketch.initializer("w", sketch.noise(64, 64, 3, scale=0.1))
    y = sketch.Div(sketch.Conv(sketch.input(["n", 64, "length"]), weights), 3)
    path = tmp_path / "blobs" / "model.onnx"
    path.parent.mkdir()
    onnx.save(sketch.proto(y), path, save_as_external_data=True, location="weights")
    options = {}
    if layout == "memory":
        options["external_data"] = {"weights": path.with_name("weights").read_bytes()}
    if layout == "hub" and OrtEnv.instance().version != "1.24.1":  # which follows no such link
        (tmp_path / "snapshot").mkdir()
        for name in "model.onnx", "weights":
            (tmp_path / "snapshot" / name).symlink_to(f"../blobs/{name}")
        path = tmp_path / "snapshot" / "model.onnx"
    assert rewrites_of(path, sketch.feeds(2, 64, 9), **options) == {"conv_1d_as_2d": 1}


def branch(outer, number, write):
    """A subgraph, whose names differ from those of the others."""
    inner = Sketch(number, outer.opset, prefix=f"branch{number}_")
    return inner.graph(write(inner))


def test_a_subgraph_is_rewritten_with_constants_from_outside():
    sketch = Sketch(opset=17)
    x = sketch.input(["n", 16, 5, 5])
    weights = sketch.initializer("w", sketch.noise(16, 16, 1, 1))
    y = sketch.If(
        sketch.input([], "flag", np.bool_),
        then_branch=branch(sketch, 1, lambda inner: inner.Div(inner.Conv(x, weights), 3)),
        else_branch=branch(sketch, 2, lambda inner: hard_swish(inner, inner.Conv(x, weights))),
    )
    feeds = [X | {"flag": np.array(flag)} for flag in (True, False)]
    assert rewrites_of(sketch.model(y), feeds) == BOTH


def test_a_subgraph_counts_as_a_reader():
    sketch, convolved, y = block()
    negated = sketch.If(
        sketch.input([], "flag", np.bool_),
        then_branch=branch(sketch, 1, lambda inner: inner.Neg(convolved)),
        else_branch=branch(sketch, 2, lambda inner: inner.Mul(y, "scale")),
    )
    feeds = [X | {"flag": np.array(flag)} for flag in (True, False)]
    assert rewrites_of(sketch.model(negated), feeds) == {"hard_swish": 1}


def test_a_loop_variable_hides_a_constant_of_the_same_name():
    sketch = Sketch(opset=17)
    sketch.initializer("three", np.float32(3))
    body = Sketch(opset=17, prefix="body_")
    body.input([], "turn", np.int64)
    going = body.Identity(body.input([], "going", np.bool_))
    variable = body.input([], "three")
    y = body.Div(body.Mul("x", body.Clip(body.Add("x", variable), 0, 6)), 6)
    start = sketch.Neg("three")
    sketch.input(["n", 16, 5, 5])
    sketch.Loop(np.array(2), "", start, body=body.graph(going, body.Neg(variable), y))
    sketch.nodes[-1].output.append("all")
    assert not rewrites_of(sketch.model("all"), [X])


@needs_x86_64
@pytest.mark.parametrize("length", [8, 40])
def test_a_model_is_left_alone_if_its_inputs_outgrew_its_declared_shapes(length):
    sketch = Sketch(opset=17)
    x = sketch.Reshape(sketch.Relu(sketch.input([1, 4, 16, length])), np.array([0, 64, -1]))
    y = sketch.Relu(sketch.Conv(x, sketch.noise(64, 64, 3, scale=0.1), sketch.noise(64)))
    model = onnx.shape_inference.infer_shapes(sketch.proto(y))
    feeds = [{"x": sketch.noise(rows, 4, 16, length)} for rows in (1, 2)]
    assert rewrites_of(model.SerializeToString(), feeds[:1])

    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "n"
    assert not rewrites_of(model.SerializeToString(), feeds)

    del model.graph.value_info[:]  # which leaves only the output wrong, and nothing reads that
    assert rewrites_of(model.SerializeToString(), feeds)


def test_a_quantised_model_is_left_alone():
    def rounded(x):
        grid = 0.05, np.uint8(128)
        return sketch.DequantizeLinear(sketch.QuantizeLinear(x, *grid), *grid)

    sketch = Sketch(opset=17)
    convolved = sketch.conv(rounded(sketch.input(["n", 16, 5, 5])), 16, 16, [3, 3])
    assert not rewrites_of(sketch.model(rounded(sketch.Div(convolved, 1.3))), [X])


def test_a_very_long_chain_of_identities_loads():
    sketch = Sketch(opset=17)
    x = sketch.input(["n", 16, 5, 5])
    for _ in range(sys.getrecursionlimit()):
        x = sketch.Identity(x)
    rewrites_of(sketch.model(hard_swish(sketch, x)), [X])


def test_an_initializer_that_hides_an_outer_one_is_no_constant():
    def with_its_own_three(inner):
        three = inner.initializer("three", np.float32(3))
        return inner.Div(inner.Mul("x", inner.Clip(inner.Add("x", three), 0, 6)), 6)

    sketch = Sketch(opset=17)
    sketch.input(["n", 16, 5, 5])
    sketch.initializer("three", np.float32(5))
    y = sketch.If(
        sketch.input([], "flag", np.bool_),
        then_branch=branch(sketch, 1, with_its_own_three),
        else_branch=branch(sketch, 2, lambda inner: inner.Add("x", "three")),
    )
    assert not rewrites_of(sketch.model(y), [X | {"flag": np.array(True)}])


def test_nodes_in_any_order_are_rewritten():
    sketch, _, y = block()
    sketch.nodes.reverse()
    assert rewrites_of(sketch.model(y), [X]) == BOTH


@pytest.mark.parametrize(
    "damage",
    [
        lambda conv: conv.attribute.append(helper.make_attribute("group", "one")),
        lambda conv: conv.attribute.append(helper.make_attribute("strides", [1])),
        lambda conv: conv.ClearField("input"),
        lambda conv: conv.ClearField("output"),
    ],
)
def test_a_damaged_model_gets_the_same_error(damage):
    sketch, _, y = block()
    damage(sketch.nodes[0])
    messages = set()
    for rewrite in True, False:
        with pytest.raises(InvalidModelError) as caught:
            InferenceSession(sketch.model(y), SessionOptions(rewrite=rewrite, log_level="fatal"))
        messages.add(str(caught.value))
    assert len(messages) == 1


def test_a_node_that_overwrites_its_own_input_is_refused():
    sketch = Sketch()
    convolved = sketch.conv(sketch.input(["n", 16, 5, 5]), 16, 16, [1, 1])
    sketch.Div(convolved, 2)
    sketch.nodes[-1].output[0] = convolved
    with pytest.raises(InvalidModelError):
        InferenceSession(sketch.model("x"), SessionOptions(log_level="fatal"))


def test_the_original_is_loaded_if_the_runtime_refuses_the_rewrite(monkeypatch, caplog):
    def write_nonsense(graph):
        [clip] = graph.nodes("Clip")
        graph.replace(clip.outputs[0], graph.add("Nonsense", clip.inputs[0]))
        return 1

    monkeypatch.setattr("managed_ort.rewrites.rules.hard_swish.apply", write_nonsense)
    assert rewrites_of(block_model(), [X]) == {}
    [record] = caplog.records
    assert record.levelname == "WARNING"
    assert "Nonsense" in record.getMessage()


def test_the_cache_keeps_the_rewritten_graph_apart_from_the_original(open_model, tmp_path):
    for _ in "cold", "warm":
        assert rewrites_of(block_model(), [X], cache_dir=tmp_path) == BOTH
    assert sorted("Clip" in operators_in(file) for file in tmp_path.glob("*/model.onnx")) == [0, 1]


def test_the_cache_is_built_anew_when_a_rule_changes(open_model, tmp_path, monkeypatch):
    open_model(block_model(), cache_dir=tmp_path)
    loading = sys.modules["managed_ort.loading.with_rewrites"]
    first, *others = loading.RULES
    monkeypatch.setattr(loading, "RULES", [first._replace(revision=first.revision + 1), *others])
    open_model(block_model(), cache_dir=tmp_path)
    assert len(list(tmp_path.glob("*/model.onnx"))) == 2


@needs_x86_64
def test_a_compiled_model_is_rewritten_once(open_model, tmp_path):
    sketch = Sketch()
    model = sketch.model(sketch.conv(sketch.input(["n", 200, 256]), 200, 200, [5]))
    options = SessionOptions(intra_op_threads=1, log_level="error")
    compiled = compile_model(model, tmp_path / "compiled.onnx", options)
    assert "If" in operators_in(compiled)
    feed = {"x": sketch.noise(1, 200, 256)}
    assert rewrites_of(compiled, [feed]) == {}
    np.testing.assert_array_equal(open_model(compiled).run(feed)[0], open_model(model).run(feed)[0])


@pytest.mark.isolated
def test_a_model_without_a_clue_imports_neither_rules_nor_analysis(tmp_path):
    sketch = Sketch()
    x = sketch.input(["n", 16, 5, 5])
    y = sketch.conv(x, 16, 16, [1, 1])
    (tmp_path / "model.onnx").write_bytes(sketch.model(sketch.Add(x, sketch.Mul(y, sketch.Erf(y)))))
    program = "import sys, managed_ort; managed_ort.InferenceSession(sys.argv[1]).close()"
    modules = python("-c", f"{program}; print(*sys.modules)", tmp_path / "model.onnx").split()
    assert "managed_ort.rewrites.catalog" in modules
    assert "managed_ort.rewrites.rules" not in modules
    assert "managed_ort.graph.analysis" not in modules


@pytest.mark.isolated
def test_inspect_shows_what_was_applied(tmp_path):
    (tmp_path / "model.onnx").write_bytes(block_model())
    command = "-m", "managed_ort", "inspect", tmp_path / "model.onnx"
    assert json.loads(python(*command, "--json"))["rewrites"] == BOTH
    assert "1 hard_swish" in python(*command)
