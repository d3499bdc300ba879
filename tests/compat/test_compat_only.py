"""What compat does that the official module has no counterpart of."""

import logging
import pickle
import warnings

import numpy as np
import pytest
from onnx import TensorProto

import managed_ort
from managed_ort import compat
from tests import models
from tests.loading.test_webgpu import webgpu_environment
from tests.models import floats
from tests.support import in_subprocess, isolated, needs_path, nothing_left

X = floats(1, 2)
official_errors = compat.capi.onnxruntime_pybind11_state


def test_the_managed_session_and_values_are_offered():
    session = compat.InferenceSession(models.neg())
    value = compat.OrtValue.ortvalue_from_numpy(X)
    managed = session.managed
    assert isinstance(managed, managed_ort.InferenceSession)
    (y,) = session.run_with_ort_values(None, {"x": compat.OrtValue(value.managed)})
    del session
    assert managed.run({"x": y.managed}, timeout=60)["y"].numpy().tolist() == [1, 2]


def test_a_dropped_session_is_released_at_once_and_without_a_warning():
    with warnings.catch_warnings(record=True, action="always") as caught, nothing_left():
        session = compat.InferenceSession(models.neg())
        session.set_providers(["CPUExecutionProvider"])
        binding = session.io_binding()
        binding.bind_cpu_input("x", X)
        binding.bind_output("y")
        session.run_with_iobinding(binding)
        session.run(None, {"x": ["1"]}, compat.RunOptions())
        del session, binding
    assert caught == []


class Timed(compat.InferenceSession):
    """It has the private names that a program might choose."""

    def __init__(self, model, label):
        super().__init__(model, providers=["CPUExecutionProvider"])
        self.label = self._managed = self._types = self._output_names = label

    def run(self, *arguments):
        return self._process(super().run(*arguments))

    def _process(self, outputs):
        return self.label, outputs[0].tolist()

    def _open(self):
        raise AssertionError


@pytest.mark.parametrize("from_bytes", [False, True])
def test_a_subclass_works_and_pickles(from_bytes, tmp_path):
    (path := tmp_path / "neg.onnx").write_bytes(models.neg())
    session = Timed(path.read_bytes() if from_bytes else path, "mine")
    twin = pickle.loads(pickle.dumps(session))
    assert twin.managed is not session.managed
    assert twin.run(None, {"x": X}) == session.run(["y"], {"x": X}) == ("mine", [-1, -2])


def test_an_error_pickles_and_has_the_managed_one_as_its_cause():
    with pytest.raises(official_errors.InvalidArgument) as caught:
        compat.InferenceSession(models.neg()).run(None, {"x": X[None]})
    assert "expected float32[n], got float32[1, 2]" in str(caught.value.__cause__)
    assert type(pickle.loads(pickle.dumps(caught.value))) is official_errors.InvalidArgument


def test_a_run_that_the_runtime_refuses_is_not_repeated(runtime_calls):
    gather = models.parse("(float[n] x, int64[m] i) => (float[m] y) {y = Gather(x, i)}")
    session = compat.InferenceSession(gather)
    for index in [5], ["5"]:
        runtime_calls.clear()
        with pytest.raises(official_errors.InvalidArgument, match="out of data bounds"):
            session.run(None, {"x": X, "i": index})
        assert len(runtime_calls) == 1


def test_a_classifier_with_the_wrong_width_runs_once(runtime_calls):
    negated = [models.node("Neg", ["x"], ["scores"])]
    session = compat.InferenceSession(models.zip_map([1, 2, 3], ["n", "m"], negated))
    runtime_calls.clear()
    with pytest.raises(official_errors.InvalidArgument):
        session.run(None, {"x": X[None]})
    assert len(runtime_calls) == 1


def test_a_small_result_is_the_memory_that_the_runtime_wrote():
    (y,) = compat.InferenceSession(models.neg()).run(None, {"x": X})
    assert not y.flags.owndata


def test_a_failed_change_of_providers_leaves_the_session_as_it_was():
    session = compat.InferenceSession(models.neg())
    with pytest.raises(RuntimeError, match="unknown provider 'Nonsense'"):
        session.set_providers(["Nonsense"])
    assert session.run(None, {"x": X})[0].tolist() == [-1, -2]


def test_a_fallback_names_its_reason_and_the_programs_line():
    with pytest.warns(UserWarning, match=r"CUDAExecutionProvider is not installed[^']*$") as caught:
        compat.InferenceSession(models.neg(), providers="CUDAExecutionProvider")
    assert [warning.filename for warning in caught] == [__file__]


def test_what_is_lacking_says_so():
    session = compat.InferenceSession(models.neg())
    with pytest.raises(NotImplementedError, match="lacks the argument read_config_from_model"):
        compat.InferenceSession(models.neg(), read_config_from_model=1)
    with pytest.raises(NotImplementedError, match="lacks binding dml memory by its address"):
        session.io_binding().bind_input("x", "dml", 0, np.float32, [2], 4096)
    with pytest.raises(AttributeError, match=r"lacks onnxruntime\.ModelCompiler"):
        compat.ModelCompiler()
    with pytest.warns(UserWarning, match="does not read 'somewhere'"):
        compat.preload_dlls(directory="somewhere")


def test_a_binding_refuses_what_would_crash_or_mislead():
    session = compat.InferenceSession(models.neg())
    binding = session.io_binding()
    for element_type, address in (np.float32, 0), (object, X.ctypes.data):
        with pytest.raises(RuntimeError, match="cannot bind"):
            binding.bind_input("x", "cpu", 0, element_type, [1], address)
    with pytest.raises(RuntimeError, match="no memory on device cuda:7"):
        binding.bind_input("x", "cuda", 7, np.float32, [2], 4096)
    for element_type, offset in (np.float32, 1), (TensorProto.INT4, 0):  # a copy would be useless
        with pytest.raises(RuntimeError, match="cannot be shared"):
            binding.bind_output("y", "cpu", 0, element_type, [1], X.ctypes.data + offset)
    binding.bind_input("x", "cpu", 0, np.float32, [0], 0)  # as PyTorch has an empty tensor
    binding.bind_output("y")
    with pytest.raises(RuntimeError, match="no value until"):
        binding.get_outputs()
    with pytest.raises(ValueError, match="the session that created it"):
        compat.InferenceSession(models.neg()).run_with_iobinding(binding)
    session.run_with_iobinding(binding)
    assert binding.get_outputs()[0].shape() == [0]
    with pytest.raises(RuntimeError, match="float64"):  # which the official one copies as bytes
        compat.OrtValue.ortvalue_from_numpy(X + 0).update_inplace(np.ones(2))


def test_a_library_of_custom_operators():
    extensions = pytest.importorskip("onnxruntime_extensions")
    upper = models.node("StringUpper", ["x"], ["y"], domain="ai.onnx.contrib")
    model = models.proto([upper], *([models.tensor(name, models.STRING)] for name in "xy"))
    model.opset_import.add(domain="ai.onnx.contrib", version=1)
    options = compat.SessionOptions()
    options.register_custom_ops_library(extensions.get_library_path())
    session = compat.InferenceSession(model.SerializeToString(), options)
    assert session.run(None, {"x": ["a"]})[0].tolist() == ["A"]


@isolated
def test_the_default_severity_applies_to_later_sessions():
    heard, logger = [], logging.getLogger("managed_ort")
    logger.setLevel(logging.DEBUG)
    logger.addFilter(lambda record: heard.append(record.levelno))
    unused = models.parse("(float[n] x) => (float[n] y) <float spare = {1}> {y = Neg(x)}")
    least = []
    for severity in 2, 1, 3, 0, 2:
        compat.set_default_logger_severity(severity)
        heard.clear()
        compat.InferenceSession(unused)
        least.append(min(heard, default=None))
    assert least == [logging.WARNING, logging.INFO, None, logging.DEBUG, logging.WARNING]


def on_a_device():
    webgpu = "WebGpuExecutionProvider"
    wanted = ["CUDAExecutionProvider", (webgpu, {"preferredLayout": "NCHW"})]
    with pytest.warns(UserWarning, match="Asked for .*CUDA.* and got .*WebGpu"):
        session = compat.InferenceSession(models.neg(), providers=wanted)
    assert session.get_provider_options() == {
        webgpu: {"preferredLayout": "NCHW"},
        "CPUExecutionProvider": {},
    }
    value, binding = compat.OrtValue.ortvalue_from_numpy(X, "webgpu"), session.io_binding()
    for _ in range(3):
        binding.bind_ortvalue_input("x", value)
        binding.bind_output("y", "webgpu")
        session.run_with_iobinding(binding)
        (value,) = binding.get_outputs()
    assert (value.device_name(), value.numpy().tolist()) == ("webgpu", [-1, -2])
    assert binding.copy_outputs_to_cpu()[0].tolist() == [-1, -2]
    assert session.run(None, {"x": value})[0].tolist() == [1, 2]
    value.update_inplace(X)
    assert value.numpy().tolist() == X.tolist()


@pytest.mark.isolated
@pytest.mark.webgpu
def test_webgpu_memory():
    in_subprocess(on_a_device, env=webgpu_environment())


def with_the_gpu_build():
    assert compat.get_device() == "GPU"
    with pytest.warns(UserWarning, match="Falling back to CPU.* failed to load"):
        session = compat.InferenceSession(models.neg(), providers=compat.get_available_providers())
    assert session.get_providers()[-1] == "CPUExecutionProvider"
    assert session.run(None, {"x": X})[0].tolist() == [-1, -2]


@pytest.mark.isolated
@pytest.mark.other_build
def test_the_gpu_build_falls_back_where_there_is_no_driver():
    library = needs_path("MANAGED_ORT_TEST_GPU_BUILD", "the library of onnxruntime-gpu")
    in_subprocess(with_the_gpu_build, env={"MANAGED_ORT_LIBRARY": str(library)})
