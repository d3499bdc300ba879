"""compat under the official module's name. Each test needs a process that has not got it."""

import importlib.metadata
import importlib.resources
import importlib.util
import os
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import managed_ort
from managed_ort import OnnxRuntimeError, OrtEnv, SessionOptions, compat
from tests import models
from tests.support import ROOT, isolated, python

CPU = "CPUExecutionProvider"


def extension_is_loaded():
    files = [getattr(module, "__file__", None) or "" for module in [*sys.modules.values()]]
    return any("pybind11_state" in file and not file.endswith(".py") for file in files)


@isolated
def test_every_way_to_import_gives_compat_and_the_wheel_is_still_found():
    os.environ.pop("MANAGED_ORT_LIBRARY", None)
    wheel = importlib.util.find_spec("onnxruntime").origin
    compat.install()
    compat.install()
    import onnxruntime
    from onnxruntime import datasets
    from onnxruntime.capi import _pybind_state, build_and_package_info
    from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession
    from onnxruntime.capi.onnxruntime_pybind11_state import NoSuchFile

    assert not managed_ort._native.library.is_loaded()
    assert onnxruntime.InferenceSession is InferenceSession is compat.InferenceSession
    assert importlib.util.find_spec("onnxruntime").origin == onnxruntime.__file__ == wheel
    assert importlib.resources.files("onnxruntime") == Path(wheel).parent
    assert importlib.util.find_spec("onnxruntime.training") is None
    assert OrtEnv.instance().library_path.parent == Path(wheel).parent / "capi"
    versions = importlib.metadata.version("onnxruntime"), build_and_package_info.__version__
    assert {*versions} == {onnxruntime.__version__}
    assert _pybind_state.get_available_providers()[-1] == CPU
    assert InferenceSession(datasets.get_example("sigmoid.onnx")).get_inputs()[0].name == "x"
    assert onnxruntime.capi.onnxruntime_pybind11_state.NoSuchFile is NoSuchFile
    with pytest.raises(NoSuchFile):
        InferenceSession("absent.onnx")
    assert importlib.reload(onnxruntime).InferenceSession is InferenceSession

    assert not hasattr(onnxruntime, "ModelCompiler")
    with pytest.raises(AttributeError, match=r"managed_ort\.compat.* lacks onnxruntime\.set_seed"):
        onnxruntime.set_seed(1)
    with pytest.raises(ImportError, match=r"managed_ort\.compat.* lacks onnxruntime\.OrtArenaCfg"):
        from onnxruntime import OrtArenaCfg  # noqa: F401
    with pytest.raises(ImportError, match=r"quantize_matmul_bnb4.*compat"):
        import onnxruntime.quantization.matmul_bnb4_quantizer
    assert not extension_is_loaded()


@isolated
def test_installing_late_is_an_error_and_changes_nothing():
    import onnxruntime

    with pytest.raises(OnnxRuntimeError, match=r"too late.*before importing"):
        compat.install(SessionOptions(free_dimensions={"n": 1}))
    assert sys.modules["onnxruntime"] is onnxruntime
    assert extension_is_loaded()
    assert compat.InferenceSession(models.neg()).get_inputs()[0].shape == ["n"]


def test_the_defaults_are_managed_options():
    with pytest.raises(TypeError, match=r"expected managed_ort\.SessionOptions, got .*compat"):
        compat.install(compat.SessionOptions())


@isolated
def test_the_wheels_tools_run_on_compat(tmp_path):
    compat.install()
    import logging

    import onnxruntime.backend
    from onnxruntime import quantization

    logging.disable()  # its advice to pre-process
    weights = np.random.default_rng(0).standard_normal((8, 8), np.float32)
    (tmp_path / "float.onnx").write_bytes(models.linear(weights).SerializeToString())
    feeds = iter([{"x": weights}])

    class Reader(quantization.CalibrationDataReader):
        def get_next(self):
            return next(feeds, None)

    quantization.quantize_static(tmp_path / "float.onnx", tmp_path / "int8.onnx", Reader())
    (y,) = onnxruntime.backend.run(str(tmp_path / "int8.onnx"), weights)
    assert 0 < abs(y - weights @ weights).max() < 0.3
    assert not extension_is_loaded()


@pytest.mark.newest_runtime
@pytest.mark.skipif(
    importlib.metadata.version("onnxruntime").startswith("1.24."),
    reason="needs a later runtime: 1.24 saves no weights that came from memory, on either module",
)
@isolated
def test_the_quantisers_preprocessing_keeps_the_weights_of_a_model_in_memory(tmp_path):
    compat.install()
    from onnxruntime.quantization import quant_pre_process

    weights = np.random.default_rng(0).standard_normal((64, 64), np.float32)
    model = models.linear(weights)
    quant_pre_process(model, tmp_path / "ready.onnx", skip_symbolic_shape=True)
    (saved,) = onnx.load(tmp_path / "ready.onnx").graph.initializer
    assert np.array_equal(onnx.numpy_helper.to_array(saved), weights)


@isolated
def test_what_the_program_sets_wins_over_the_defaults(tmp_path):
    sizes = {"n": 2, "batch": 7}
    defaults = {"cache_dir": tmp_path, "free_dimensions": sizes, "cpu_arena": False}
    compat.install(SessionOptions(intra_op_threads=3, providers=["cuda"], **defaults))
    compat.install()  # as a library might, afterwards
    with pytest.raises(compat.capi._pybind_state.Fail, match="CUDA"):
        compat.InferenceSession(models.neg())

    def chosen(options):
        every = compat.get_available_providers()
        session = compat.InferenceSession(models.neg(["n", "batch"]), options, every)
        made = session.managed._options
        return session.get_inputs()[0].shape, made.intra_op_threads, made.cpu_arena

    options = compat.SessionOptions()
    options.intra_op_num_threads = 0
    assert (chosen(options), options.enable_cpu_mem_arena) == (([2, 7], 3, False), False)
    assert len([*tmp_path.iterdir()]) == 1
    options.intra_op_num_threads, options.enable_cpu_mem_arena = 1, True
    options.add_free_dimension_override_by_name("n", 5)
    assert chosen(options) == ([5, 7], 1, True)


WITH_WORKERS = """
from managed_ort import compat
compat.install()

import multiprocessing, sys
import onnxruntime
from onnxruntime.datasets import get_example

def work(session):
    assert onnxruntime.InferenceSession is compat.InferenceSession
    session = session or inherited
    print(session.run(None, {"x": [[[0] * 5] * 4] * 3})[0].mean(), flush=True)

if __name__ == "__main__":
    with open(get_example("sigmoid.onnx"), "rb") as file:
        inherited = onnxruntime.InferenceSession(file.read())
    by_path = onnxruntime.InferenceSession(get_example("sigmoid.onnx"))
    for method, session in ("spawn", inherited), ("fork", None), ("fork", by_path):
        if method in multiprocessing.get_all_start_methods():
            child = multiprocessing.get_context(method).Process(target=work, args=[session])
            child.start()
            child.join()
"""


@pytest.mark.isolated
def test_child_processes_and_an_exit_with_open_sessions(tmp_path):
    (tmp_path / "program.py").write_text(WITH_WORKERS)
    path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(ROOT)]))
    printed = python(
        "-W", "error::ResourceWarning", tmp_path / "program.py", env={"PYTHONPATH": path}
    )
    assert printed == "0.5\n" * (3 if hasattr(os, "fork") else 1)


def test_adapters_and_disabled_optimizers(tmp_path):
    from managed_ort import ModelInfo, compat

    eye = np.eye(4, dtype=np.float32)
    adapter, options = compat.LoraAdapter(), compat.RunOptions()
    adapter.Load(str(models.save_adapter(tmp_path / "a.onnx_adapter", {"a0": eye, "b0": eye})))
    session = compat.InferenceSession(models.with_lora(eye))
    assert session.run(None, {"x0": eye}, options)[0].max() == 1
    options.add_active_adapter(adapter)
    assert session.run(None, {"x0": eye}, options)[0].max() == 2
    saving = compat.SessionOptions()
    saving.optimized_model_filepath = str(tmp_path / "m.onnx")
    model = models.parse(
        "(float[n] x) => (float[n] y) <float k = {2}> { m = Neg(k) y = Mul(x, m) }"
    )
    compat.InferenceSession(model, saving, disabled_optimizers={"ConstantFolding"})
    assert "Neg" in ModelInfo.read(tmp_path / "m.onnx").operators
