"""The real WebGPU plugin, on whichever Vulkan driver MANAGED_ORT_TEST_VULKAN names."""

import concurrent.futures
import contextlib
import functools
import io
import logging
import os
import sys
import tempfile
import threading
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from managed_ort import (
    CancellationToken,
    DeviceType,
    ForkError,
    InferenceSession,
    InvalidTypeError,
    LoraAdapter,
    OnnxRuntimeError,
    OrtEnv,
    OrtValue,
    ProviderUnavailableError,
    RunCancelledError,
    RunOptions,
    RunTimeoutError,
    SessionOptions,
    WebGpuProvider,
    live_handles,
)
from managed_ort.cli.main import main
from tests import models
from tests.loading.test_providers import never_ignores_shared_values
from tests.support import WARM, in_subprocess, needs_path, nothing_left, wait_for_runs

pytestmark = pytest.mark.webgpu

WEBGPU, CPU = "WebGpuExecutionProvider", "CPUExecutionProvider"
ONLY_WEBGPU = SessionOptions(providers="webgpu", cpu_fallback=False)
X, W = np.random.default_rng(0).standard_normal((2, 8, 8), np.float32)
MODEL = models.linear(W).SerializeToString()
KEPT = []


def webgpu_environment():
    if not find_spec("onnxruntime_ep_webgpu"):
        pytest.skip("needs onnxruntime-ep-webgpu")
    return {
        "VK_DRIVER_FILES": str(needs_path("MANAGED_ORT_TEST_VULKAN", "a Vulkan driver's ICD file")),
        "ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER": "1",
        "XDG_RUNTIME_DIR": tempfile.gettempdir(),  # or the driver complains
    }


def on_webgpu(test):
    @functools.wraps(test)
    def launch(**fixtures):
        in_subprocess(test, env=webgpu_environment(), **fixtures)

    return launch


def close_to(value, wanted):
    np.testing.assert_allclose(value.to("cpu").numpy(), wanted, rtol=1e-4, atol=1e-4)


@on_webgpu
def test_two_runs_chain_through_device_memory():
    with InferenceSession(MODEL) as cpu:
        twice = cpu.run({"x": cpu.run({"x": X})[0]})[0].numpy()
    with nothing_left():
        with InferenceSession(MODEL, ONLY_WEBGPU) as session, session.create_io_binding() as bound:
            assert session.providers == (WEBGPU,)
            for _ in range(WARM):
                close_to(session.run({"x": X}).take(0), X @ W)
            bound.bind_input("x", X)
            bound.bind_output("y", device="webgpu")
            first = bound.run().take("y")
            bound.bind_input("x", first)
            bound.synchronize()
            second = bound.run().take("y")
        assert (second.device.provider, live_handles()["device_value"]) == (WEBGPU, 2)
        close_to(first, X @ W)  # the second run, and closing the session, left it alone
        close_to(second, twice)
        del first, second


@on_webgpu
def test_device_values():
    with InferenceSession(MODEL, ONLY_WEBGPU) as session:
        x = OrtValue.from_numpy(X).to("WebGPU:0")
        y = OrtValue.empty((8, 8), np.float32, device=x.device)
        session.run({"x": x}, out={"y": y})
        close_to(y, X @ W)
        session.run({"x": y}, out={"y": y})
        close_to(y.to(x.device), X @ W @ W)
    for view in x.numpy, x.to_python, lambda: np.asarray(x), lambda: OrtValue.sequence([x]):
        with pytest.raises(InvalidTypeError, match=r"host memory|device"):
            view()
    with pytest.raises(BufferError):
        np.from_dlpack(x)
    for odd in np.arange(3, dtype=np.uint8), np.zeros((0, 2), np.float32), np.array(7):
        close_to(OrtValue.from_numpy(odd).to("webgpu"), odd)
    KEPT.append(x)  # alive at exit


@on_webgpu
def test_an_input_that_is_an_output_can_stay_on_the_device():
    model = models.build(
        [models.node("Neg", ["x"], ["y"])], [models.tensor("x")], [*map(models.tensor, "xy")]
    )
    with InferenceSession(model, ONLY_WEBGPU) as session, session.create_io_binding() as bound:
        x = OrtValue.from_numpy(X[0]).to("webgpu")
        assert session.run({"x": x})["x"].numpy().tolist() == X[0].tolist()
        bound.bind_input("x", x)
        bound.bind_output("x", device="webgpu")
        kept = bound.run().take("x")
        session.run({"x": X[1]}, out={"y": x})
        close_to(kept, X[0])


@on_webgpu
def test_a_cpu_session_never_takes_device_memory_for_its_own():
    x = OrtValue.from_numpy(X).to("webgpu")
    y = OrtValue.empty((8, 8), np.float32, "webgpu")
    with InferenceSession(MODEL) as cpu, cpu.create_io_binding() as bound:
        cpu.run({"x": x}, out={"y": y})
        close_to(y, X @ W)
        bound.bind_input("x", x)
        bound.bind_output("y", device=x.device)
        bound.synchronize()
        close_to(bound.run().take("y"), X @ W)


@pytest.mark.older_webgpu
@on_webgpu
def test_threads_share_the_device():
    def work(scale):
        for _ in range(4):
            with InferenceSession(MODEL, ONLY_WEBGPU) as own, own.create_io_binding() as bound:
                bound.bind_output("y", device="webgpu")
                for _ in range(5):
                    x = OrtValue.from_numpy(X * scale).to("webgpu")
                    bound.bind_input("x", x)
                    bound.synchronize()
                    for result in bound.run(), shared.run({"x": x}):
                        close_to(result.take(0), X * scale @ W)
                    close_to(x, X * scale)

    with nothing_left(), InferenceSession(MODEL, ONLY_WEBGPU) as shared:
        list(concurrent.futures.ThreadPoolExecutor(4).map(work, range(4)))


@pytest.mark.older_webgpu
@on_webgpu
def test_an_endless_run_does_not_keep_another_past_its_timeout():
    model = models.parse(
        """(int64 steps) => (float[2] y) <bool yes = {1}, float[2] start = {1, 2}> {
            y = Loop(steps, yes, start) <body = step (int64 i, bool go, float[2] a)
                => (bool go_on, float[2] b) { go_on = Identity(go)  b = Neg(a) }>
        }"""
    )
    options, token = SessionOptions(providers="webgpu"), CancellationToken()
    busy, other = InferenceSession(model, options), InferenceSession(model, options)
    with concurrent.futures.ThreadPoolExecutor() as pool:
        endless = pool.submit(busy.run, models.FOREVER, options=RunOptions(cancellation=token))
        wait_for_runs()
        with pytest.raises(RunTimeoutError):
            other.run(models.FOREVER, timeout=0.1)
        token.cancel()
        assert isinstance(endless.exception(), RunCancelledError)
    close_to(other.run({"steps": 3}).take(0), [-1, -2])
    KEPT.extend([busy, other])
    threading.Thread(target=busy.run, args=[models.FOREVER], daemon=True).start()
    wait_for_runs()  # nor does it hold up the exit


@on_webgpu
def test_a_model_that_it_cannot_run_does_not_land_on_the_cpu():
    for options in ONLY_WEBGPU, SessionOptions(providers="webgpu"):
        with pytest.raises(ProviderUnavailableError, match=WEBGPU):
            InferenceSession(models.classifier(), options)
    either = SessionOptions(providers=["webgpu", "cpu"], cpu_fallback=False)
    with InferenceSession(models.classifier(), either) as session:
        assert session.providers == (CPU,)


@pytest.mark.older_webgpu
@pytest.mark.parametrize(
    "graph",
    [
        "(float[2, 2] x) => (float[2, 2] y) { y = Neg(x) }",
        "(float[2, 2] x) => (float y) { n = Neg(x)  y = Det(n) }",
        "(float[2, 2, 2] x) => (float[2] y) { d = Det(x)  n = Neg(d)  y = Softsign(n) }",
    ],
    ids=["all", "the start", "the middle"],
)
@on_webgpu
def test_it_is_kept_for_any_part_of_a_model(graph):
    choices = [{"providers": "webgpu"}, {"providers": ["webgpu", "cpu"]}]
    if any(device.type is DeviceType.GPU for device in OrtEnv.instance().devices):
        choices.append({"device": "prefer_gpu"})
    for choice in choices:
        with InferenceSession(models.parse(graph), SessionOptions(**choice)) as session:
            assert session.providers == (WEBGPU, CPU)


@on_webgpu
def test_a_listed_provider_that_fails_to_load():
    os.environ["VK_DRIVER_FILES"] = os.devnull
    sys.stderr = os.fdopen(os.dup(2), "w")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # the plugin's Vulkan layer prints its failure
    assert WEBGPU in OrtEnv.instance().providers
    with pytest.raises(ProviderUnavailableError, match=f"{WEBGPU} failed to load"):
        InferenceSession(MODEL, SessionOptions(providers="webgpu"))
    with InferenceSession(MODEL, SessionOptions(providers=["webgpu", "cpu"])) as session:
        assert session.providers == (CPU,)


@on_webgpu
def test_choosing_it_by_device_record_or_kind():
    import onnxruntime_ep_webgpu

    env = OrtEnv.instance()
    env.register_provider_library(onnxruntime_ep_webgpu.get_library_path())
    (device,) = [device for device in env.devices if device.provider == WEBGPU]
    choices = [{"device": device}, {"providers": WebGpuProvider(layout="nchw")}]
    choices.append({"providers": WebGpuProvider(options={"device_id": 0})})
    with pytest.raises(ProviderUnavailableError, match="no device has device_id 9"):
        InferenceSession(MODEL, SessionOptions(providers=("webgpu", {"device_id": 9})))
    if device.type is DeviceType.GPU:
        choices += [{"device": "gpu"}, {"device": "prefer_gpu"}]
    else:  # a software adapter
        with pytest.raises(ProviderUnavailableError, match="no device matches gpu"):
            InferenceSession(MODEL, SessionOptions(device="gpu"))
    for choice in choices:
        with InferenceSession(MODEL, SessionOptions(**choice)) as session:
            assert session.providers == (WEBGPU, CPU)
            close_to(session.run({"x": X}).take(0), X @ W)
    with InferenceSession(MODEL, SessionOptions(providers=["cpu", "webgpu"])) as session:
        assert session.providers == (CPU, WEBGPU)


@on_webgpu
def test_a_forked_child_is_told_to_spawn(tmp_path):
    from tests.execution.test_processes import in_fork

    def child():
        for attempt in lambda: x.to("cpu"), lambda: InferenceSession(MODEL, ONLY_WEBGPU):
            with pytest.raises((ForkError, ProviderUnavailableError), match="spawn"):
                attempt()
        close_to(either.run({"x": X}).take(0), X @ W)
        assert either.providers == (CPU,)

    path = tmp_path / "m.onnx"
    path.write_bytes(MODEL)
    either = InferenceSession(path, SessionOptions(providers=["webgpu", "cpu"]))
    with either, InferenceSession(MODEL, ONLY_WEBGPU) as session:
        x = OrtValue.from_numpy(X).to("webgpu")
        in_fork(child)
        close_to(session.run({"x": x}).take(0), X @ W)


@on_webgpu
def test_it_never_ignores_shared_values():
    never_ignores_shared_values("webgpu")


@on_webgpu
def test_a_model_in_the_ort_format_does_not_land_on_the_cpu(tmp_path):
    def saved(model):
        path = tmp_path / "m.ort"
        options = SessionOptions(optimized_model_path=path, graph_optimization="basic")
        InferenceSession(model, options).close()
        return path

    some = SessionOptions(providers="webgpu")
    with nothing_left(), InferenceSession(saved(MODEL), ONLY_WEBGPU) as session:
        close_to(session.run({"x": X}).take(0), X @ W)
    with pytest.raises(ProviderUnavailableError, match="none of this model's nodes"):
        InferenceSession(saved(models.classifier()), some)
    partly = saved(models.parse("(float[8, 8] x) => (float y) { n = Neg(x) y = Det(n) }"))
    with InferenceSession(partly, some) as session:
        assert session.providers == (WEBGPU, CPU)
    with pytest.raises(ProviderUnavailableError, match="cpu_fallback is off"):
        InferenceSession(partly, ONLY_WEBGPU)


@pytest.mark.older_webgpu
@on_webgpu
def test_placement_shows_what_was_left_to_the_cpu():
    model = models.parse("(float[2, 2] x) => (float[2, 2] y, float d) { y = Relu(x)  d = Det(y) }")
    with InferenceSession(model, SessionOptions(providers="webgpu")) as session:
        placement = session.placement
    taken = {node.operator: node.provider for node in placement.nodes}
    assert taken == ({"Det": CPU} if placement.partial else {"Relu": WEBGPU, "Det": CPU})
    assert (placement.inputs["x"], placement.outputs["d"]) == ("gpu:0", "cpu")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "m.onnx").write_bytes(model)
        logging.getLogger().addHandler(logging.NullHandler())  # or the plugin's warnings print
        with contextlib.redirect_stdout(io.StringIO()) as shown:
            main(["inspect", f"{folder}/m.onnx", "--provider", "webgpu"])
    assert f"{CPU}: 1 of {len(taken)} nodes (1 Det)" in shown.getvalue()
    assert ("may have left nodes out" in shown.getvalue()) == placement.partial


@on_webgpu
def test_an_adapter_with_an_output_left_on_the_device(tmp_path):
    file = models.save_adapter(tmp_path / "a.onnx_adapter", {"a0": X, "b0": W})
    with (
        InferenceSession(models.with_lora(W), SessionOptions(providers="webgpu")) as session,
        session.create_io_binding() as bound,
    ):
        bound.bind_input("x0", X)
        bound.bind_output("x1", device="webgpu")
        value = bound.run(options=RunOptions(adapters=LoraAdapter(file))).take(0)
    assert value.device.provider == WEBGPU
    close_to(value, X @ W + X @ X @ W)


@on_webgpu
def test_unregistering_waits_for_every_user_and_can_be_undone():
    import onnxruntime_ep_webgpu as plugin

    env, session = OrtEnv.instance(), InferenceSession(MODEL, ONLY_WEBGPU)
    value = OrtValue.from_numpy(X).to("webgpu")
    kept, device = session.run({"x": X})[0].numpy(), value.device
    for user in value, session:
        with pytest.raises(OnnxRuntimeError, match="cannot unregister"):
            env.unregister_provider_library("WebGPU")
        user.close()
    env.unregister_provider_library("WebGPU")
    assert WEBGPU not in env.providers
    np.testing.assert_allclose(kept, X @ W, atol=1e-4)
    del kept
    with pytest.raises(ProviderUnavailableError, match="it was unregistered"):
        InferenceSession(MODEL, ONLY_WEBGPU)
    with pytest.raises(ProviderUnavailableError):
        OrtValue.empty(1, np.float32, device)
    with pytest.raises(OnnxRuntimeError, match="no provider library 'webgpu' is registered"):
        env.unregister_provider_library("webgpu")
    env.register_provider_library(plugin.get_library_path())
    with InferenceSession(MODEL, ONLY_WEBGPU) as session:
        close_to(session.run({"x": X}).take(0), X @ W)
    env.unregister_provider_library(plugin.get_library_path())
