"""A failure is one line in the user's terms, and the runtime's own text stays on the exception."""

import pickle
import signal

import numpy as np
import onnx
import pytest

from managed_ort import (
    InferenceSession,
    InvalidModelError,
    OnnxRuntimeError,
    SessionOptions,
    compile_model,
)
from managed_ort._native.messages import without_source
from tests import models
from tests.support import isolated, linux_only

LOWER = 'StringNormalizer<case_change_action = "LOWER", locale = "xx_YY">'


def model_of(operator, kind="float[1, 1, 2, 2]", opset=21, ir_version=10):
    model = onnx.load_from_string(
        models.parse(f"({kind} x) => ({kind} y) {{ y = {operator}(x) }}", opset)
    )
    model.ir_version = ir_version
    model.opset_import.add(domain="mine", version=1)
    return model.SerializeToString()


@pytest.mark.parametrize(
    ("model", "line", "runtimes_words"),
    [
        (
            model_of("Neg", opset=99),
            r"needs opset 99 of ai.onnx, and ONNX Runtime 1\S+ has up to \d+\. Upgrade",
            "Opset 99",
        ),
        (
            model_of("Neg", ir_version=99),
            r"IR version is 99, and .* reads up to (\d+)\..*ir_version=\1$",
            "model.cc",
        ),
        (model_of("Foo"), "has no operator Foo at opset 21. Upgrade", "No Op registered"),
        (
            model_of("mine.Foo"),
            r"has no operator mine:Foo.*custom_op_libraries",
            "not a registered",
        ),
        (model_of("Sin", "bfloat16[1]", 22), "cannot run version 22 of Sin", "implementation"),
        (
            model_of(LOWER, "string[1]"),
            "needs the locale xx_YY.*Install it",
            "string_normalizer.cc",
        ),
    ],
    ids=["opset", "IR version", "operator", "custom operator", "kernel", "locale"],
)
@pytest.mark.parametrize("by_path", [False, True])
def test_a_common_failure_has_its_cause_and_remedy(tmp_path, model, line, runtimes_words, by_path):
    (path := tmp_path / "m.onnx").write_bytes(model)
    with pytest.raises(InvalidModelError, match=line) as caught:
        InferenceSession(path if by_path else model)
    error = pickle.loads(pickle.dumps(caught.value))
    assert len(str(error)) < 200 + len(repr(str(path)))
    assert "::" not in str(error)
    assert runtimes_words in error.runtime_message


def test_the_remedy_for_a_locale_works(open_model):
    session = open_model(model_of(LOWER.replace("xx_YY", "C"), "string[1]"))
    assert session.run({"x": ["ABC"]})[0].numpy().tolist() == ["abc"]


def test_no_other_message_shows_the_runtimes_source(open_model):
    with pytest.raises(
        InvalidModelError, match=r"^cannot load the model: \w+ op: only 'DCR'"
    ) as load:
        open_model(model_of('DepthToSpace<blocksize = 1, mode = "Z">'))
    with pytest.raises(OnnxRuntimeError, match=r"Sub node.*: Attempting to broadcast") as run:
        open_model(models.sum_and_difference()).run({"a": [1, 2], "b": [1, 2, 3]})
    for error in load.value, run.value:
        assert "::" not in str(error)
        assert "onnxruntime::" in error.runtime_message


@pytest.mark.parametrize(
    "source",
    [
        "/src/a.cc:12 void ns::Kind::Do(const std::function<void(int)>&, int) const ",
        "/src/a.h:3 T ns::{anonymous}::Do(T) [with T = float] size() > 0 was false. ",
        "/src/a.cc:4 ns::Kind::Kind(int)::<lambda()> ",
        r"D:\a\_work\a.cc:12 ns::Kind::Do ",
        "a.cc:1171 SaveToOrtFormat ",
    ],
)
def test_each_compilers_way_to_name_a_place(source):
    assert without_source(f"{source}It (really) failed.") == "It (really) failed."


@linux_only
@pytest.mark.parametrize("name", ["out.onnx", "out.ort"])
@isolated
def test_no_room_is_named_as_that(tmp_path, name):
    import resource

    model = models.linear(np.ones((400, 400), np.float32)).SerializeToString()
    (out := tmp_path / name).write_text("the last good one")
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, resource.RLIM_INFINITY))
    cause = f"^cannot write '{out}': File too large. Make room"
    with pytest.raises(OnnxRuntimeError, match=cause):
        compile_model(model, out)
    assert ([*tmp_path.iterdir()], out.read_text()) == ([out], "the last good one")
    with pytest.raises(OnnxRuntimeError, match=cause):
        InferenceSession(model, SessionOptions(optimized_model_path=out))
