"""Falling back, and never doing so silently. Other builds of the runtime load in subprocesses."""

import contextlib
import ctypes
import logging
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import managed_ort as mo
from managed_ort import InferenceSession, ProviderUnavailableError, SessionOptions
from managed_ort._native import api
from managed_ort.environment.native_env import native_env
from managed_ort.loading import providers
from managed_ort.options.providers import settings_of
from tests import models
from tests.support import ROOT, in_subprocess, isolated, needs_path

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
MODEL = models.linear(2 * np.eye(4, dtype=np.float32)).SerializeToString()


def providers_with(options, model=MODEL):
    with InferenceSession(model, options) as session:
        assert session.run({"x": [[1, 2, 3, 4]]})[0].numpy().tolist() == [[2, 4, 6, 8]]
        return session.providers


def never_ignores_shared_values(provider, model=MODEL):
    own, other = ({"w": factor * np.eye(4, dtype=np.float32)} for factor in (2, 5))
    with InferenceSession(
        model, SessionOptions(providers=provider, shared_initializers=own)
    ) as same:
        assert same.providers[0] != CPU
    with pytest.raises(ProviderUnavailableError, match="the model's own 'w'"):
        InferenceSession(model, SessionOptions(providers=provider, shared_initializers=other))
    either = SessionOptions(providers=[provider, "cpu"], shared_initializers=other)
    with InferenceSession(model, either) as session:
        assert session.run({"x": [[1, 1, 1, 1]]})[0].numpy().tolist() == [[5, 5, 5, 5]]


@pytest.mark.parametrize(
    "options",
    [
        {"providers": "CPU"},
        {"providers": ["cpuexecutionprovider"], "cpu_fallback": False},
        {"device": "cpu"},
        {"device": "prefer_cpu"},
        {"device": lambda devices: devices[0]},
    ],
)
def test_ways_to_name_the_cpu(options):
    assert providers_with(SessionOptions(**options)) == (CPU,)


@pytest.mark.parametrize(
    "options",
    [{"providers": ["nnapi", mo.NamedProvider("absent"), "cpu"]}, {"device": ["npu", "cpu"]}],
)
def test_an_absent_one_is_skipped_with_a_reason(options, caplog):
    assert providers_with(SessionOptions(**options)) == (CPU,)
    assert "skipped a provider" in caplog.text


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"providers": ["nnapi"]}, "NnapiExecutionProvider is not installed"),
        ({"device": "npu"}, "no device matches npu"),
        ({"device": lambda devices: None}, "selection function"),
    ],
)
def test_an_absent_one_never_lands_on_the_cpu(options, cause, tmp_path):
    for cache_dir in None, tmp_path:
        with pytest.raises(ProviderUnavailableError, match=cause):
            providers_with(SessionOptions(**options, cache_dir=cache_dir))


@isolated
def test_the_manual_names_the_built_in_providers_that_the_runtime_takes_by_name():
    mo.OrtEnv.instance()
    with pytest.raises(mo.OnnxRuntimeError, match="Unknown provider name") as refusal:
        api.SessionOptionsAppendExecutionProvider(
            api.CreateSessionOptions(), "DnnlExecutionProvider", [], [], 0
        )
    known = set(re.findall(r"'(\w+ExecutionProvider)'", str(refusal.value)))
    manual = (ROOT / "docs" / "providers.md").read_text("utf-8")
    listed = re.findall(r"`(\w+)`", re.search(r"A full name works(.*?)\.\s", manual, re.S)[1])
    assert len(listed) > 3
    assert {f"{name}ExecutionProvider" for name in listed} <= known


def test_directml_changes_the_options_only_when_it_is_used():
    options = SessionOptions(providers=["dml", "cpu"], execution_mode="parallel")
    assert providers.adjust_options(options, [providers.CPU]) == options
    adapted = providers.adjust_options(
        options, [providers.Candidate("DmlExecutionProvider"), providers.CPU]
    )
    assert (adapted.memory_pattern, adapted.execution_mode) == (False, mo.ExecutionMode.SEQUENTIAL)


@pytest.mark.parametrize(
    ("name", "spelled"),
    [("directml", ["true", "false"]), ("cuda", ["1", "0"]), ("QNNExecutionProvider", ["1", "0"])],
)
def test_a_raw_boolean_is_spelled_as_its_provider_reads_it(name, spelled):
    (record,) = SessionOptions(providers=[(name, {"on": True, "off": False})]).providers
    assert [settings_of(record)[key] for key in ("on", "off")] == spelled


@pytest.fixture
def two_gpus(monkeypatch):
    """Made-up records of a CUDA plugin, which no session is opened on."""
    gpus = [mo.Device(provider=CUDA, type=mo.DeviceType.GPU, index=index) for index in (0, 1)]
    monkeypatch.setattr(mo.OrtEnv, "devices", (native_env().registry.host, *gpus))
    monkeypatch.setattr(native_env().registry, "built_in", [CPU])
    return gpus


def test_a_device_gets_its_providers_defaults_and_keeps_its_own_id(two_gpus):
    (chosen,), _ = providers.find_candidates(SessionOptions(device=two_gpus[1]))
    assert chosen.devices == two_gpus[1:]
    assert chosen.settings == {"cudnn_conv_algo_search": "HEURISTIC"}


def test_device_id_picks_among_a_plugins_devices(two_gpus):
    (chosen,), _ = providers.find_candidates(SessionOptions(providers=mo.CudaProvider(device_id=1)))
    assert chosen.devices == two_gpus[1:]
    with pytest.raises(ProviderUnavailableError, match="no device has device_id 2"):
        providers_with(SessionOptions(providers=mo.CudaProvider(device_id=2)))


def use_openvino(folder):
    options = SessionOptions(
        providers=mo.OpenVINOProvider(device_type="cpu", precision="fp32"), cpu_fallback=False
    )
    assert providers_with(options) == ("OpenVINOExecutionProvider",)
    never_ignores_shared_values(*options.providers)
    pair = "OpenVINOExecutionProvider", {"device_type": "CPU", "disable_dynamic_shapes": True}
    assert providers_with(SessionOptions(providers=[pair]))[0] == pair[0]
    hardened = SessionOptions.hardened(providers=options.providers)
    with pytest.raises(mo.OnnxRuntimeError, match="compil"):
        providers_with(hardened)
    # Release 1.24.1 cannot load its own compiled CPU models, through the official binding either.
    with pytest.raises(mo.InvalidModelError, match="cannot load what it compiled"):
        mo.compile_model(MODEL, folder / "compiled.onnx", hardened)
    assert not list(folder.iterdir())
    idle = mo.OpenVINOProvider(device_type="ABSENT")  # it loads, and takes no node
    assert providers_with(SessionOptions(providers=[idle, "cpu"])) == (CPU,)
    with pytest.raises(ProviderUnavailableError, match="none of this model's nodes"):
        providers_with(SessionOptions(providers=idle))


@pytest.mark.isolated
@pytest.mark.other_build
def test_the_openvino_build(tmp_path):
    library = needs_path("MANAGED_ORT_TEST_OPENVINO", "the library in onnxruntime-openvino")
    in_subprocess(use_openvino, tmp_path, env={"MANAGED_ORT_LIBRARY": str(library)})


def use_openvino_after_the_official_binding(same_build):
    import onnxruntime  # noqa: F401

    options = SessionOptions(providers=mo.OpenVINOProvider(device_type="cpu"))
    assert mo.OrtEnv.instance().devices
    if same_build:
        assert providers_with(options)[0] == "OpenVINOExecutionProvider"
    else:
        with pytest.raises(ProviderUnavailableError, match="another ONNX Runtime"):
            providers_with(options)


@pytest.mark.isolated
@pytest.mark.other_build
@pytest.mark.parametrize("same_build", [False, True])
def test_the_openvino_build_after_the_official_binding(same_build):
    library = needs_path("MANAGED_ORT_TEST_OPENVINO", "the library in onnxruntime-openvino")
    env = {"MANAGED_ORT_LIBRARY": str(library)}
    if same_build:
        env["PYTHONPATH"] = str(library.parents[2])
    in_subprocess(use_openvino_after_the_official_binding, same_build, env=env)


def use_the_gpu_build():
    logged = []
    logging.getLogger("managed_ort").addFilter(lambda record: logged.append(record.getMessage()))
    assert "CUDAExecutionProvider" in mo.OrtEnv.instance().providers
    for options in {"providers": "cuda"}, {"providers": ["trt", "cuda"]}:
        with pytest.raises(ProviderUnavailableError, match="CUDAExecutionProvider failed to load"):
            providers_with(SessionOptions(**options))
    assert providers_with(SessionOptions(providers=["trt", "cuda", "cpu"])) == (CPU,)
    skipped = [line.split()[3] for line in logged if line.startswith("skipped")]
    assert skipped == ["TensorrtExecutionProvider", "CUDAExecutionProvider"]
    with pytest.raises(mo.InvalidModelError, match="NoSuchOperator"):
        providers_with(SessionOptions(providers=["cuda", "cpu"]), models.unary("NoSuchOperator"))


@pytest.mark.isolated
@pytest.mark.other_build
def test_the_gpu_build_without_a_gpu():
    library = needs_path("MANAGED_ORT_TEST_GPU_BUILD", "the library in onnxruntime-gpu")
    env = {"MANAGED_ORT_LIBRARY": str(library), "CUDA_VISIBLE_DEVICES": ""}
    in_subprocess(use_the_gpu_build, env=env)


def ask_for_cuda(folder):
    sys.path.append(str(folder))
    with contextlib.suppress(ProviderUnavailableError):
        providers_with(SessionOptions(providers="cuda"))
    for name in "cublasLt.so.13", "cublas.so.13", "curand.so.10", "cudart.so.13", "cudnn.so.9":
        ctypes.CDLL(f"lib{name}", os.RTLD_NOLOAD)  # loaded, under the name that CUDA asks for
    assert "libcublas.so.12" not in Path("/proc/self/maps").read_text()


@pytest.mark.isolated
@pytest.mark.other_build
@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_the_gpu_build_finds_the_cuda_libraries_that_pip_installs(tmp_path):
    library = needs_path("MANAGED_ORT_TEST_GPU_BUILD", "the library in onnxruntime-gpu")
    # Empty libraries, where NVIDIA's wheels put their gigabytes.
    toolkit = "cublasLt.so.13", "cublas.so.13", "curand.so.10", "cudart.so.13"
    folders = dict.fromkeys(toolkit, "cu13") | {"cudnn.so.9": "cudnn", "cublas.so.12": "cublas"}
    for name, folder in folders.items():
        file = tmp_path / "nvidia" / folder / "lib" / f"lib{name}"
        file.parent.mkdir(parents=True, exist_ok=True)
        compiler = ["cc", "-shared", f"-Wl,-soname,{file.name}", "-xc", os.devnull, "-o", file]
        subprocess.run(compiler, check=True)
    in_subprocess(ask_for_cuda, tmp_path, env={"MANAGED_ORT_LIBRARY": str(library)})
