"""Weights from memory."""

import pickle

import numpy as np
import pytest
from onnx import helper, numpy_helper

from managed_ort import (
    InferenceSession,
    InvalidArgumentError,
    InvalidModelError,
    InvalidTypeError,
    SessionOptions,
    compile_model,
)
from tests import models

W = np.arange(1024, dtype=np.float32).reshape(32, 32)
X = np.eye(32, dtype=np.float32)


def taken_apart(model, folder, location="weights.bin"):
    """The path of a model whose weights are no longer on disk, and their bytes."""
    path = models.save_external(model, folder / "model.onnx", location)
    weights = bytearray((folder / location).read_bytes())
    (folder / location).unlink()
    return path, weights


@pytest.mark.parametrize("spelled", ["weights.bin", "./weights.bin"])
@pytest.mark.parametrize("optimization", ["all", "disabled"])
def test_the_buffer_is_copied_and_not_kept_or_written(tmp_path, spelled, optimization):
    path, weights = taken_apart(models.linear(W), tmp_path, spelled)
    settings = {"cache_dir": tmp_path / "cache", "graph_optimization": optimization}
    options = SessionOptions(external_data={"weights.bin": weights}, **settings)
    with InferenceSession(path, options) as session:
        del options
        weights[:] = bytes(len(weights))
        weights.clear()  # which raises if anything still views it
        np.testing.assert_array_equal(session.run({"x": X})[0], W)
        with pytest.raises(InvalidTypeError, match="opened from bytes"):
            pickle.dumps(session)
    assert list(tmp_path.iterdir()) == [path]


def test_weights_in_subgraphs_with_hardened_options_and_extra_outputs(tmp_path):
    def branch(name, weights):
        product = models.node("MatMul", ["n", name], [f"{name}_y"])
        result = models.tensor(f"{name}_y", shape=[32, 32])
        return helper.make_graph(
            [product], name, [], [result], [numpy_helper.from_array(weights, name)]
        )

    branches = {"then_branch": branch("a", W), "else_branch": branch("b", -W)}
    nodes = [models.node("Mul", ["x", "k"], ["n"]), models.node("If", ["c"], ["y"], **branches)]
    inputs = [models.tensor("x", shape=[32, 32]), models.tensor("c", 9, [])]
    model = models.proto(nodes, inputs, [models.tensor("y", shape=[32, 32])], {"k": 2 * X})
    path, weights = taken_apart(model, tmp_path)
    options = SessionOptions.hardened(external_data={"weights.bin": weights}, extra_outputs="n")
    with InferenceSession(path.read_bytes(), options) as session:
        for condition, sign in (True, 2), (False, -2):
            np.testing.assert_array_equal(session.run({"x": X, "c": condition})["y"], sign * W)
    with pytest.raises(InvalidModelError, match=r"lies past the end of 'weights\.bin'"):
        InferenceSession(path, SessionOptions(external_data={"weights.bin": weights[:5000]}))


def test_compiling_it(tmp_path, open_model):
    path, weights = taken_apart(models.linear(W), tmp_path)
    options = SessionOptions(external_data={"weights.bin": weights})
    compiled = compile_model(path, tmp_path / "compiled.onnx", options)
    np.testing.assert_array_equal(open_model(compiled.read_bytes()).run({"x": X})[0], W)


def test_mistakes_are_named(tmp_path):
    path, weights = taken_apart(models.linear(W), tmp_path)
    for given, message in [
        ({"weight.bin": weights}, r"has 'weight\.bin', and lacks 'weights\.bin'"),
        ({"weights.bin": weights[:100]}, "out of bounds"),
    ]:
        with pytest.raises(InvalidModelError, match=message):
            InferenceSession(path, SessionOptions(external_data=given))
    with pytest.raises(InvalidTypeError, match="expected bytes or a buffer, got a str"):
        SessionOptions(external_data={"weights.bin": "weights.bin"})
    with pytest.raises(InvalidArgumentError, match="not both"):
        SessionOptions(external_data={"weights.bin": weights}, external_data_dir=tmp_path)
