"""Each option reaches the runtime, and is seen to."""

import json
import logging
import os

import numpy as np
import onnx
import psutil
import pytest
from onnx import TensorProto, helper

from managed_ort import (
    InferenceSession,
    InvalidArgumentError,
    InvalidModelError,
    OnnxRuntimeError,
    RunOptions,
    SessionOptions,
    live_handles,
)
from tests import models
from tests.models import floats, node, tensor
from tests.support import isolated, linux_only, memory, needs_symlinks, nothing_left


def started_threads(**options):
    def threads():  # not their number, since a joined thread stays listed for a moment
        return {thread.id for thread in psutil.Process().threads()}

    before = threads()
    with InferenceSession(models.neg(), SessionOptions(**options)):
        return len(threads() - before)


@linux_only
@isolated
def test_thread_counts():
    os.environ.pop("ORT_INTRA_OP_NUM_THREADS", None)
    started_threads()  # the first load starts the thread that watches for Ctrl-C
    assert started_threads(intra_op_threads=5) == 4  # the caller is the fifth
    assert started_threads(intra_op_threads=1, inter_op_threads=3, execution_mode="parallel") == 2
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    assert started_threads() == 0
    os.environ["ORT_INTRA_OP_NUM_THREADS"] = "3"
    assert (started_threads(), started_threads(intra_op_threads=2)) == (2, 1)
    os.environ["ORT_INTRA_OP_NUM_THREADS"] = "many"
    with pytest.raises(InvalidArgumentError, match="ORT_INTRA_OP_NUM_THREADS"):
        started_threads()


@pytest.mark.parametrize(
    ("options", "reported"),
    [
        ({"memory_pattern": False}, "enable_mem_pattern:0"),
        ({"cpu_arena": False}, "enable_cpu_mem_arena:0"),
        ({"deterministic_compute": True}, "use_deterministic_compute:1"),
        ({"execution_mode": "parallel"}, "execution_mode:1"),
        ({"log_verbosity": 3}, "session_log_verbosity_level:3"),
        ({"spinning": "never"}, "session.intra_op.allow_spinning: 0"),
        ({}, "spin_duration_us: 200|force_spinning_stop: 1"),
        ({"config": {"session.disable_prepacking": True}}, "session.disable_prepacking: 1"),
    ],
)
def test_the_engine_reports_the_option(open_model, caplog, options, reported):
    caplog.set_level(logging.INFO, "managed_ort")
    open_model(models.neg(), log_level="info", log_id="mine", **options)
    assert any(part in caplog.text for part in reported.split("|"))
    assert {record.ort_log_id for record in caplog.records} == {"mine"}


def test_run_options_reach_the_log(open_model, caplog):
    caplog.set_level(logging.DEBUG, "managed_ort")
    session = open_model(models.sum_and_difference())
    for options in RunOptions(log_level="fatal", tag="quiet"), RunOptions(tag="request 7"):
        with pytest.raises(OnnxRuntimeError, match="broadcast"):  # which is a debug record too
            session.run({"a": [1, 2], "b": [1, 2, 3]}, options=options)
    assert {record.ort_log_id for record in caplog.records} == {"request 7"}
    config = {"memory.enable_memory_arena_shrinkage": "nonsense"}
    with pytest.raises(InvalidArgumentError, match="nonsense"):
        session.run({"a": [1], "b": [1]}, options=RunOptions(config=config, log_verbosity=1))


def saved_operators(open_model, folder, model, **options):
    open_model(model, optimized_model_path=folder / "saved.onnx", **options)
    return [each.op_type for each in onnx.load(folder / "saved.onnx").graph.node]


def test_graph_optimization(open_model, tmp_path):
    nodes = [node("Identity", ["x"], ["same"]), node("Neg", ["same"], ["y"])]
    model = models.build(nodes, [tensor("x")], [tensor("y")])
    assert saved_operators(open_model, tmp_path, model) == ["Neg"]
    assert len(saved_operators(open_model, tmp_path, model, graph_optimization="disabled")) == 2


@pytest.mark.parametrize("name", [pytest.param("link.onnx", marks=needs_symlinks), "weights.bin"])
def test_output_paths_are_checked_before_loading(open_model, tmp_path, name):
    path = models.save_external(models.linear(np.eye(2, dtype=np.float32)), tmp_path / "m.onnx")
    if name == "link.onnx":
        (tmp_path / name).symlink_to(path)
    with pytest.raises(InvalidArgumentError, match="overwrite"):
        open_model(path, optimized_model_path=tmp_path / name)
    for field in "optimized_model_path", "profile_prefix":
        with pytest.raises(InvalidArgumentError, match=f"{field}: there is no folder"):
            open_model(path, **{field: tmp_path / "absent" / "file"})


def test_cast_chain_elimination(open_model):
    there, back = node("Cast", ["x"], ["a"], to=6), node("Cast", ["a"], ["b"], to=1)
    model = models.build([there, back, node("Neg", ["b"], ["y"])], [tensor("x")], [tensor("y")])
    for eliminate, wanted in (False, -1), (True, -1.5):
        session = open_model(model, cast_chain_elimination=eliminate)
        assert session.run({"x": [1.5]})[0].numpy() == wanted


def test_free_dimensions(open_model):
    given = helper.make_tensor_value_info("x", 1, ["a", "b"], shape_denotation=["", "DATA_BATCH"])
    model = models.build([node("Neg", ["x"], ["y"])], [given], [tensor("y", shape=None)])
    options = {"free_dimensions": {"a": 2}, "free_dimensions_by_denotation": {"DATA_BATCH": 3}}
    assert open_model(model, **options).input_metadata["x"].shape == (2, 3)


def test_strict_shape_inference(open_model):
    model = models.unary("Neg", shape=[2], out_shape=[3])
    open_model(model)
    with pytest.raises(InvalidModelError, match="shape"):
        open_model(model, strict_shape_inference=True)


def test_profiling(open_model, tmp_path):
    session = open_model(models.neg(), profile_prefix=tmp_path / "tracé")
    session.run({"x": [1]})
    trace = session.end_profiling()
    assert trace.name.startswith("tracé")
    assert "Neg" in [event["args"].get("op_name") for event in json.loads(trace.read_text())]
    with pytest.raises(InvalidArgumentError, match="profile_prefix"):
        session.end_profiling()


def test_initializers_are_shared_and_kept_alive():
    model = models.linear(np.zeros((64, 64), np.float32)).SerializeToString()
    with nothing_left():
        options = SessionOptions(shared_initializers={"w": 2 * np.eye(64, dtype=np.float32)})
        first, second = InferenceSession(model, options), InferenceSession(model, options)
        assert live_handles()["prepacked_weights"] == 1
        del options
        first.close()
        with second:
            assert (second.run({"x": np.ones((1, 64), np.float32)})[0].numpy() == 2).all()


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize("factor", [1, 2])
def test_shared_values_win_over_those_an_optimiser_would_fold(
    open_model, tmp_path, caplog, external, factor
):
    own, path = np.ones((32, 32), np.float32), tmp_path / "m.onnx"
    model = models.linear(own)
    model.graph.node[0].input[1] = "folded"
    model.graph.node.insert(0, node("Neg", ["w"], ["folded"]))
    (models.save_external if external else onnx.save)(model, path)
    session = open_model(path, shared_initializers={"w": factor * own})
    assert (session.run({"x": own})[0].numpy() == -32 * factor).all()
    assert ("not optimising" in caplog.text) == (factor != 1)


@pytest.mark.parametrize(
    ("shared", "cause"),
    [
        ({"W": np.eye(2, dtype=np.float32)}, "did you mean 'w'"),
        ({"w": np.eye(1, dtype=np.float32)}, r"'w' is float32\[2, 2\] in the model"),
        ({"w": np.eye(2, dtype=np.int8)}, r"'w' is float32\[2, 2\] in the model"),
    ],
)
def test_a_shared_initializer_must_fit_the_model(open_model, shared, cause):
    model = models.linear(np.eye(2, dtype=np.float32)).SerializeToString()
    with pytest.raises(InvalidArgumentError, match=cause):
        open_model(model, shared_initializers=shared)


def test_a_custom_operator_library(open_model, tmp_path):
    from managed_ort._native.library import package_folder

    if not (folder := package_folder("onnxruntime_extensions")):
        pytest.skip("needs onnxruntime-extensions")
    ends = [tensor("x", TensorProto.STRING)], [tensor("y", TensorProto.STRING)]
    model = models.proto([node("StringUpper", ["x"], ["y"], domain="ai.onnx.contrib")], *ends)
    model.opset_import.append(helper.make_opsetid("ai.onnx.contrib", 1))
    with pytest.raises(InvalidModelError, match="StringUpper"):
        open_model(model.SerializeToString())
    with pytest.raises(InvalidArgumentError, match=r"custom_op_libraries.*absent"):
        open_model(model.SerializeToString(), custom_op_libraries=tmp_path / "absent")
    library = next(file for file in folder.glob("_extensions_pydll*") if file.suffix != ".pyi")
    session = open_model(model.SerializeToString(), custom_op_libraries=[library])
    assert session.run({"x": ["abc"]})[0].numpy().tolist() == ["ABC"]


MB = 1 << 20


def hungry():
    """A result of one float, from an intermediate tensor of any size."""
    one = helper.make_tensor("one", 1, [1], [1])
    nodes = [node("ConstantOfShape", ["n"], ["big"], value=one), node("ReduceMax", ["big"], ["y"])]
    return models.build(nodes, [tensor("n", models.INT64, [1])], [tensor("y", shape=[1])])


@isolated
def test_shrinking_the_arena_after_a_peak():
    with InferenceSession(hungry()) as session:
        session.run({"n": [1]})
        before = memory()
        session.run({"n": [50 * MB]})
        assert memory() > before + 150 * MB
        session.run({"n": [1]}, options=RunOptions(shrink_arena=True))
        assert memory() < before + 10 * MB
    with InferenceSession(hungry(), SessionOptions(cpu_arena=False)) as session:
        assert session.run({"n": [1]}, options=RunOptions(shrink_arena=True))[0].numpy() == 1


@isolated
def test_memory_comes_back_although_a_result_is_held():
    model = models.linear(np.ones((4096, 4096), np.float32)).SerializeToString()
    InferenceSession(models.neg()).close()
    before = memory()
    with InferenceSession(bytearray(model)) as weighty, InferenceSession(hungry()) as session:
        assert memory() < before + 1.25 * len(model)  # the weights are there once
        held = [session.run({"n": [50 * MB]})[0].numpy() for _ in range(3)]
        held += [weighty.run({"x": np.ones((1, 4096), np.float32)})[0].numpy() for _ in range(5)]
    assert memory() < before + 10 * MB
    assert [array.max() for array in held] == floats(*[1] * 3, *[4096] * 5).tolist()
