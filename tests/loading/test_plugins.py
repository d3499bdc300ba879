"""Finding plugin packages, and the real QNN plugin, whose HTP back end x86-64 emulates."""

import functools
import logging
import os
import sys

import numpy as np
import onnx
import pytest

from managed_ort import (
    InferenceSession,
    OrtEnv,
    ProviderUnavailableError,
    SessionOptions,
    check_compiled_model,
    compile_model,
)
from tests import models
from tests.loading.test_providers import never_ignores_shared_values
from tests.support import in_subprocess, isolated, needs_path

QNN = "QNNExecutionProvider"
HTP = QNN, {"backend_type": "htp"}
X = np.arange(4, dtype=np.float32).reshape(1, 4)
DOUBLE = models.build(
    [models.node("MatMul", ["x", "w"], ["y"])],
    [models.tensor("x", shape=[1, 4])],
    [models.tensor("y", shape=[1, 4])],
    {"w": 2 * np.eye(4, dtype=np.float32)},
)


def qnn_environment():
    folder = needs_path("MANAGED_ORT_TEST_QNN", "a folder with onnxruntime-qnn installed in it")
    return {"PYTHONPATH": os.pathsep.join([str(folder), *sys.path])}


def on_qnn(test):
    @functools.wraps(test)
    def launch(**fixtures):
        in_subprocess(test, env=qnn_environment(), **fixtures)

    return launch


def doubles(model, options):
    with InferenceSession(model, options) as session:
        assert session.providers == (QNN,)
        np.testing.assert_allclose(session.run({"x": X})[0].numpy(), 2 * X, atol=0.01)


@pytest.mark.other_build
@on_qnn
def test_qnn_is_found_and_reloads_what_it_compiled(tmp_path):
    doubles(DOUBLE, SessionOptions(providers=HTP, cpu_fallback=False))
    hardened = SessionOptions.hardened(providers=HTP)
    compiled = compile_model(DOUBLE, tmp_path / "compiled.onnx", hardened)
    assert list(tmp_path.iterdir()) == [compiled]
    assert [node.op_type for node in onnx.load(compiled).graph.node] == ["EPContext"]
    doubles(compiled, hardened)


@pytest.mark.other_build
@on_qnn
def test_qnn_never_ignores_shared_values():
    never_ignores_shared_values(HTP, DOUBLE)


@pytest.mark.other_build
@on_qnn
def test_qnn_keeps_its_name_when_it_is_registered_by_path():
    import onnxruntime_qnn

    OrtEnv.instance().register_provider_library(onnxruntime_qnn.get_library_path())
    assert QNN in OrtEnv.instance().providers


@isolated
def test_a_plugin_that_cannot_load_is_not_called_absent(tmp_path):
    (tmp_path / "onnxruntime_ep_odd").mkdir()
    (tmp_path / "onnxruntime_ep_odd" / "__init__.py").write_text(
        "get_library_path, get_ep_name = lambda: __file__, lambda: 'OddExecutionProvider'"
    )
    sys.path.append(str(tmp_path))
    with pytest.raises(
        ProviderUnavailableError, match="Provider is installed, but cannot register"
    ):
        InferenceSession(DOUBLE, SessionOptions(providers="OddExecutionProvider"))


@isolated
def test_a_broken_plugin_package_is_logged_and_skipped(tmp_path):
    (tmp_path / "onnxruntime_ep_broken").mkdir()
    (tmp_path / "onnxruntime_ep_broken" / "__init__.py").write_text("raise OSError('no driver')")
    sys.path.append(str(tmp_path))
    logged = []
    logging.getLogger("managed_ort").addFilter(lambda record: logged.append(record.getMessage()))
    assert OrtEnv.instance().devices
    assert "cannot use the plugin package onnxruntime_ep_broken: OSError('no driver')" in logged


@pytest.mark.other_build
@on_qnn
def test_qnn_compiles_with_external_weights_and_is_needed_by_its_model(tmp_path):
    options = SessionOptions(providers=HTP, cpu_fallback=False)
    for _ in range(2):
        compiled = compile_model(DOUBLE, tmp_path / "m.onnx", options, external_weights=True)
        assert len(list(tmp_path.iterdir())) == 2
        doubles(compiled, options)
    assert check_compiled_model(compiled, options).reasons == ()
    (binary,) = tmp_path.glob("*.bin")
    binary.write_bytes(bytes(64))
    assert "cannot load" in check_compiled_model(compiled, options).reasons[0]
    OrtEnv.instance().unregister_provider_library(QNN)
    assert check_compiled_model(compiled).reasons == (
        f"it was compiled for {QNN}, which is not here",
    )
