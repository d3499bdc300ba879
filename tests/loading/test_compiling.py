"""External weights for `compile_model`, and whether its file suits a machine."""

import os
import shutil

import numpy as np
import onnx
import pytest

from managed_ort import (
    InferenceSession,
    InvalidArgumentError,
    ModelInfo,
    OrtEnv,
    SessionOptions,
    check_compiled_model,
    compile_model,
)
from tests import models

W = np.arange(1024, dtype=np.float32).reshape(32, 32)
X = np.eye(32, dtype=np.float32)


def test_weights_go_beside_the_model_and_replace_their_own_forerunner(tmp_path, open_model):
    target = tmp_path / "compiled.onnx"
    for weights in W, -W:
        compile_model(models.linear(weights), target, external_weights=True)
        (beside,) = ModelInfo.read(target).external_files
        assert sorted(each.name for each in tmp_path.iterdir()) == [target.name, beside]
        with open_model(target) as session:
            np.testing.assert_array_equal(session.run({"x": X})[0], weights)


@pytest.mark.parametrize("keep", [shutil.move, shutil.copy])
def test_a_backup_of_the_model_keeps_its_weights(tmp_path, open_model, keep):
    target = compile_model(models.linear(W), tmp_path / "compiled.onnx", external_weights=True)
    kept = keep(target, tmp_path / "compiled.bak")
    compile_model(models.linear(-W), target, external_weights=True)
    np.testing.assert_array_equal(open_model(kept).run({"x": X})[0], W)


def test_the_weights_cannot_have_the_models_name(tmp_path):
    config = {"session.optimized_model_external_initializers_file_name": "m.onnx"}
    with pytest.raises(InvalidArgumentError, match=r"are both 'm\.onnx'"):
        compile_model(
            models.linear(W),
            tmp_path / "m.onnx",
            SessionOptions(config=config),
            external_weights=True,
        )


def test_a_model_that_is_too_large_for_one_file_gets_two(tmp_path):
    source = models.save_external(models.linear(W), tmp_path / "model.onnx")
    assert not ModelInfo.read(compile_model(source, tmp_path / "small.onnx")).external_files
    os.truncate(tmp_path / "weights.bin", 2**31)  # a sparse file, which takes no room
    assert ModelInfo.read(compile_model(source, tmp_path / "large.onnx")).external_files
    with pytest.raises(InvalidArgumentError, match="past the 2 GiB"):
        compile_model(source, tmp_path / "other.onnx", external_weights=False)
    with pytest.raises(InvalidArgumentError, match="external_weights: expected True or False"):
        compile_model(source, tmp_path / "other.onnx", external_weights="weights.bin")


def test_a_compiled_model_suits_the_machine_that_made_it(tmp_path, monkeypatch):
    compiled = compile_model(models.linear(W), tmp_path / "compiled.onnx")
    onnx.checker.check_model(compiled)
    assert check_compiled_model(compiled)
    assert not ModelInfo.read(compiled).model_metadata.custom_metadata
    assert check_compiled_model(models.neg()).reasons == (
        "it does not say what it was compiled for",
    )
    monkeypatch.setattr(OrtEnv, "version", "9.9")
    monkeypatch.setattr(OrtEnv, "providers", ())
    monkeypatch.setattr("managed_ort.loading.machine.processor", lambda: [b"flags: sse2"])
    runtime, cpu, provider = check_compiled_model(compiled.read_bytes()).reasons
    assert runtime.endswith("and this is 9.9")
    assert cpu.endswith("another kind of CPU")
    assert provider.endswith("for CPUExecutionProvider, which is not here")


def change_a_node(model):
    model.graph.node[0].input.reverse()


def change_a_weight(model):
    model.graph.initializer[0].raw_data = (-W).tobytes()


@pytest.mark.parametrize("change", [change_a_node, change_a_weight])
def test_a_compiled_model_that_was_edited_does_not_suit(tmp_path, change):
    compiled = compile_model(models.linear(W), tmp_path / "compiled.onnx")
    model = onnx.load(compiled)
    change(model)
    onnx.save(model, compiled)
    for form in compiled, compiled.read_bytes(), model:
        assert check_compiled_model(form).reasons == ("it was changed after it was compiled",)
    assert check_compiled_model(compile_model(compiled, tmp_path / "again.onnx"))


def test_a_file_from_a_release_that_recorded_no_hash_still_suits(tmp_path):
    compiled = compile_model(models.linear(W), tmp_path / "compiled.onnx").read_bytes()
    up_to_the_note = compiled[: compiled.rindex(b'["CPUExecutionProvider"], []]')]
    released = up_to_the_note + b'["CPUExecutionProvider"], []]'
    assert len(released) < len(compiled)
    assert check_compiled_model(released)
    with InferenceSession(released) as session:
        np.testing.assert_array_equal(session.run({"x": X})[0], W)
