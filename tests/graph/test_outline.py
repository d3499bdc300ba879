"""A session can prove things about the very graph that it loaded, whatever became of its file."""

import io

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from managed_ort import SessionOptions
from managed_ort.graph.feeds import Feed
from managed_ort.graph.proof import Proof, Refusal, prover_for
from managed_ort.loading.loader import open_model
from managed_ort.model_file.outline import outline_of
from managed_ort.model_file.reader import ModelFile
from tests import models

WEIGHTS = np.ones((300, 300), np.float32)
FEED = Feed({"x": (2, 300)}, {"x": 0})


def softmax_over(axis):
    nodes = [
        models.node("MatMul", ["x", "w"], ["h"]),
        models.node("Softmax", ["h"], ["y"], axis=axis),
    ]
    ends = [[models.tensor(name, shape=("n", 300))] for name in "xy"]
    return models.build(nodes, *ends, {"w": WEIGHTS})


def verdict(session, output="y", **more):
    return prover_for(session.outline, session.description).prove(FEED, [output], **more)


def test_a_session_from_bytes_keeps_its_graph_but_not_its_weights():
    session, _ = open_model(softmax_over(1), SessionOptions(extra_outputs=["h"]))
    assert verdict(session, "h").outputs["h"].shape(FEED) == (2, 300)
    assert len(session.outline) < WEIGHTS.nbytes / 100


@pytest.mark.parametrize("cached", [False, True])
def test_a_file_may_be_overwritten_or_deleted(tmp_path, cached):
    file = tmp_path / "model.onnx"
    options = SessionOptions(cache_dir=tmp_path / "cache" if cached else None)
    file.write_bytes(softmax_over(0))
    open_model(file, options)
    mixing, _ = open_model(file, options)
    file.write_bytes(softmax_over(1))
    independent, _ = open_model(file, options)
    file.unlink()
    assert isinstance(verdict(mixing), Refusal)
    assert isinstance(verdict(independent), Proof)


def test_a_file_in_the_ort_format_has_only_its_declared_axes(tmp_path):
    open_model(softmax_over(1), SessionOptions(optimized_model_path=tmp_path / "model.ort"))
    session, _ = open_model(tmp_path / "model.ort", SessionOptions(allow_ort_format=True))
    assert ".ort file" in verdict(session).reason
    assert verdict(session, assume_independent=True).outputs["y"].axis == 0


def test_weights_are_dropped_wherever_they_stand_and_labels_are_kept():
    weights = numpy_helper.from_array(WEIGHTS, "w")
    constant = helper.make_node("Constant", [], ["c"], value=weights)
    branch = helper.make_graph([constant], "branch", [], [], [weights])
    long = list(range(20_000))
    nodes = [
        helper.make_node("If", ["x"], ["y"], then_branch=branch, else_branch=branch),
        helper.make_node("Forest", [], ["z"], nodes_values=long * 9, classlabels_int64s=long),
    ]
    function = helper.make_function("own", "F", [], ["c"], [constant], [])
    model = helper.make_model(helper.make_graph(nodes, "g", [], []), functions=[function])
    outline = outline_of(ModelFile(io.BytesIO(model.SerializeToString())))
    assert len(outline) < WEIGHTS.nbytes / 4
    kept = onnx.load_from_string(outline)
    assert [list(each.ints) for each in kept.graph.node[1].attribute] == [long]
    assert kept.graph.node[0].attribute[0].g.initializer[0].dims == [300, 300]
    assert kept.functions[0].node[0].attribute[0].t.dims == [300, 300]
