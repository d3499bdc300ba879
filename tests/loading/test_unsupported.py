import re

import numpy as np
import onnx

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
