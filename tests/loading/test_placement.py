import collections
import json
import pickle

import pytest

from managed_ort import (
    InvalidArgumentError,
    LibraryError,
    ModelInfo,
    NodePlacement,
    ObjectDisposedError,
    OrtEnv,
    RunOptions,
)
from managed_ort._native import library
from tests import models
from tests.support import WARM

CPU = "CPUExecutionProvider"
PARTIAL = "This runtime may have left nodes out. From 1.31 it lists them all."
FOLDABLE = models.parse(
    """(float[n] x, float[n] unused) => (float[n] y) <float[1] k = {2}>
    { m = Neg(k)  same = Identity(x)  [product] y = Mul(same, m) }"""
)


def test_on_the_cpu_also_from_the_cache_and_after_closing(open_model, tmp_path):
    for folder in None, tmp_path, tmp_path:
        with open_model(FOLDABLE, cache_dir=folder) as session:
            assert session.placement.nodes == (NodePlacement("product", "Mul", CPU),)
        assert str(pickle.loads(pickle.dumps(session.placement))).splitlines() == [
            f"{CPU}: 1 of 1 nodes (1 Mul)",
            *([PARTIAL] if library.load().release < (1, 31) else []),
            "input x: cpu",
            "input unused: cpu",
            "output y: cpu",
        ]
    with open_model(FOLDABLE) as session:
        pass
    with pytest.raises(ObjectDisposedError):
        _ = session.placement


def test_a_file_in_the_ort_format_has_only_its_inputs_and_outputs(open_model, tmp_path):
    open_model(FOLDABLE, optimized_model_path=tmp_path / "model.ort")
    placement = open_model(tmp_path / "model.ort").placement
    assert (placement.nodes, dict(placement.outputs)) == ((), {"y": "cpu"})


@pytest.mark.parametrize(
    ("disabled", "left"),
    [
        ([], "Mul"),
        (["ConstantFolding"], "Mul Neg"),
        (["ConstantFolding", "EliminateIdentity"], "Identity Mul Neg"),
    ],
)
def test_disabled_optimizers_leave_their_nodes(open_model, tmp_path, disabled, left):
    open_model(FOLDABLE, disabled_optimizers=disabled, optimized_model_path=tmp_path / "m.onnx")
    assert sorted(ModelInfo.read(tmp_path / "m.onnx").operators) == left.split()


def test_optimizers_are_named_one_by_one(open_model):
    with pytest.raises(InvalidArgumentError, match="Give several as a list"):
        open_model(FOLDABLE, disabled_optimizers="ConstantFolding,EliminateIdentity")


def test_profiling_one_run(brief_runs, open_model, tmp_path):
    session, feed = open_model(models.neg()), {"x": models.floats(1)}
    for _ in range(WARM):
        session.run(feed)
    with pytest.raises(InvalidArgumentError, match="profile_prefix: there is no folder"):
        session.run(feed, options=RunOptions(profile_prefix=tmp_path / "absent" / "run"))
    options = RunOptions(profile_prefix=tmp_path / "run")
    if OrtEnv.instance().version.startswith("1.24."):
        with pytest.raises(LibraryError, match=r"needs ONNX Runtime 1\.25"):
            session.run(feed, options=options)
        return
    session.run(feed, options=options)
    session.run(feed)
    (trace,) = tmp_path.glob("run_*.json")
    events = json.loads(trace.read_text())
    assert collections.Counter(event["args"].get("op_name") for event in events)["Neg"] == 1
