import io
import re

import numpy as np
import onnx
import pytest

from managed_ort import find_unsupported
from tests import models, real_models
from tests.support import isolated


def parse(graph, opsets='"": 21', ir_version=10):
    return onnx.parser.parse_model(
        f"<ir_version: {ir_version}, opset_import: [{opsets}]> g {graph}"
    )


def test_every_version_and_operator_is_listed(caplog):
    model = parse(
        """(float[n] x, bool c) => (float[n] y) {
            a = Frob(x) b = my.Thing(a) d = com.microsoft.Gelu(b) e = local.Twice(d)
            y = If(c) <then_branch = t () => (float[n] p) {p = com.microsoft.Nope(e)},
                       else_branch = f () => (float[n] q) {q = Neg(e)}>
        }
        <domain: "local", opset_import: ["": 77]> Twice (u) => (v) {w = Add(u, u) v = Gone(w)}""",
        '"": 77, "my": 2, "com.microsoft": 1, "local": 1',
        ir_version=99,
    )
    assert [re.sub(r" \(.*| at opset.*", "", line) for line in find_unsupported(model)] == [
        "IR version 99",
        "opset 77 of ai.onnx",
        "operator Frob",
        "operator Gone",
        "operator com.microsoft.Nope",
        "operator my.Thing",
    ]
    assert not caplog.text


def test_an_operator_that_is_newer_than_the_models_opset():
    model = parse("(float[n] x) => (float[n] y) {y = Gelu(x)}", '"": 13')
    assert find_unsupported(model) == ("operator Gelu at opset 13",)


def test_every_missing_kernel_is_listed_without_the_weights(tmp_path):
    model = parse("(double[n] x) => (y) {a = Acosh(x) b = Acosh(a) c = Add(b, w) y = Atanh(c)}")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(3), "w"))
    path = models.save_external(model, tmp_path / "m.onnx")
    (tmp_path / "weights.bin").unlink()
    assert find_unsupported(path) == tuple(
        f"a kernel for version 9 of {name} on its element types" for name in ("Acosh", "Atanh")
    )


@pytest.mark.parametrize(
    ("graph", "cause"),
    [
        ("(float16[2] x, float[2] w) => (y) {y = Add(x, w)}", "Type Error"),
        ("(float[2, 3] x, float[4, 5] w) => (y) {y = MatMul(x, w)}", "Incompatible dimensions"),
        ("(float[2] x) => (y) {y = Add(x, nowhere)}", "nowhere"),
    ],
)
def test_a_model_that_is_at_fault_itself_does_not_load(graph, cause, tmp_path, caplog):
    model = parse(graph)
    onnx.save(model, path := tmp_path / "m.onnx")
    stream = io.BufferedReader(io.BytesIO(path.read_bytes()))
    for form in model, path, path.read_bytes(), stream:
        (line,) = find_unsupported(form)
        assert line.startswith("does not load: ")
        assert cause in line
    assert not caplog.text


def test_external_data_inside_a_node_is_not_taken_for_a_fault(tmp_path):
    model = parse("(float[2] x) => (y) {k = Constant<value = float[2] {1, 2}>() y = Add(x, k)}")
    model.graph.node[0].attribute[0].t.CopyFrom(onnx.numpy_helper.from_array(models.floats(1, 2)))
    path = tmp_path / "m.onnx"
    onnx.save(model, path, save_as_external_data=True, size_threshold=0, convert_attribute=True)
    assert find_unsupported(path) == ()


@pytest.mark.network
def test_a_model_that_loads_lacks_nothing():
    for model in real_models.silero(), real_models.sample("logreg_iris.onnx"), models.counter():
        assert find_unsupported(model) == ()


@isolated
def test_no_operator_is_missed_or_crashes_when_it_is_tried():
    from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

    from managed_ort import SessionOptions
    from managed_ort.tools import unsupported

    options = SessionOptions(intra_op_threads=1, log_level="fatal")
    for schema in get_all_operator_schema():
        probe = unsupported._probe(
            {schema.domain: schema.since_version}, schema.name.encode(), schema.domain
        )
        refusal = unsupported._error_for(probe, options)
        assert refusal or schema.name == "Constant", schema.name  # which is no node to the runtime
        assert schema.deprecated or not re.search(unsupported._NO_OPERATOR, refusal), refusal
