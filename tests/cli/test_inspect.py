import json
import re
from pathlib import Path

import numpy as np
import onnx
import pytest

from managed_ort import InferenceSession, SessionOptions
from tests import models
from tests.support import python


def test_inspect(command):
    printed = command("inspect two.onnx")
    assert "Inputs:\n  a: float32[n]\n  b: float32[n]\nOutputs:" in printed
    assert "Format:\n  IR version 10\n  opset 21 of ai.onnx\n" in printed
    assert printed.endswith("Operators:\n       1 Add\n       1 Sub\n")
    report = json.loads(command("inspect two.onnx --json"))
    assert list(report)[:4] == ["inputs", "outputs", "overridable_initializers", "model"]
    assert [report["outputs"][0][key] for key in ("element_type", "shape")] == ["float32", ["n"]]
    assert (report["operators"], report["unsupported"]) == ({"Add": 1, "Sub": 1}, [])


def test_a_model_that_cannot_load_is_shown_with_all_that_it_lacks(command):
    model = models.linear(np.ones((30, 20), np.float32))
    model.graph.node[0].op_type, model.ir_version = "Frobnicate", 99
    models.save_external(model, Path("m.onnx").absolute())
    Path("weights.bin").unlink()
    printed = command("inspect m.onnx")
    for part in "600 parameters in 2.4 KB", "weights.bin (missing)", "lacks:\n  IR version 99 (":
        assert part in printed
    assert "  operator Frobnicate at opset 21\nThe model does not load: this runtime" in printed


@pytest.mark.parametrize(
    ("graph", "cause"),
    [
        ("(float16[2] x, float[2] w) => (y) {y = Add(x, w)}", "Type Error"),
        ("(float[2, 3] x, float[4, 5] w) => (y) {y = MatMul(x, w)}", "Incompatible dimensions"),
    ],
)
def test_a_broken_model_is_shown_and_then_why_it_does_not_load(command, graph, cause):
    Path("m.onnx").write_bytes(models.parse(graph))
    printed = command("inspect m.onnx")
    assert printed.startswith("Inputs:")
    assert re.fullmatch(f"The model does not load: .*{cause}.*", printed.splitlines()[-1])
    assert command("inspect m.onnx --check", code=1) == printed
    report = json.loads(command("inspect m.onnx --json"))
    assert report["unsupported"] == []
    assert cause in report["load_error"]


def test_missing_weights_are_why_a_model_does_not_load(command):
    models.save_external(models.linear(np.ones((30, 20), np.float32)), Path("m.onnx").absolute())
    assert "does not load" not in command("inspect m.onnx --check")
    Path("weights.bin").unlink()
    assert command("inspect m.onnx").endswith("external data is missing: 'weights.bin'\n")
    assert "weights.bin" in json.loads(command("inspect m.onnx --json --check", 1))["load_error"]


def test_check_loads_the_weights_too(command):
    models.save_external(models.linear(np.ones((30, 20), np.float32)), Path("m.onnx").absolute())
    Path("weights.bin").write_bytes(bytes(16))
    last_line = command("inspect m.onnx --check", code=1).splitlines()[-1]
    assert last_line.startswith("The model does not load: ")


def test_long_text_is_shortened_except_in_json(command):
    model = onnx.load("two.onnx")
    model.metadata_props.add(key="vocabulary", value=(text := "word " * 9999 + "end"))
    onnx.save(model, "m.onnx")
    assert max(map(len, command("inspect m.onnx").splitlines())) < 170
    report = json.loads(command("inspect m.onnx --json"))
    assert report["model"]["custom_metadata"] == {"vocabulary": text}


def test_an_ort_file(command):
    InferenceSession("two.onnx", SessionOptions(optimized_model_path="two.ort")).close()
    printed = command("inspect two.ort")
    assert "  sum: float32[n]\n" in printed
    assert "Format:\n  ORT\n" in printed


@pytest.mark.isolated
def test_it_works_without_a_runtime():
    script = "import sys, managed_ort.cli.main as m; sys.stderr = sys.stdout; m.main(sys.argv[1:])"
    model = Path("two.onnx").absolute()
    printed = python("-c", script, "inspect", model, env={"MANAGED_ORT_LIBRARY": "absent.so"})
    assert "support is not checked" in printed
    assert "a: float32[n]" in printed
