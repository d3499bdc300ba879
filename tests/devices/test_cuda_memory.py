"""Values and adapters in CUDA memory. The runtime discovers no card on the stand-in."""

import asyncio

import numpy as np
import pytest

from managed_ort import (
    CudaProvider,
    InferenceSession,
    InvalidArgumentError,
    LoraAdapter,
    OnnxRuntimeError,
    OrtValue,
    ProviderUnavailableError,
    RunOptions,
    SessionOptions,
)
from tests import models
from tests.devices.stand_in import cuda_calls, on_stand_in
from tests.devices.support import CHAIN, RECURRENT, V, W, X, close_to

CUDA = SessionOptions(providers="cuda")


@on_stand_in
def test_values_go_to_a_card_that_the_runtime_has_not_discovered():
    with cuda_calls() as calls, OrtValue.from_numpy(X).to("cuda:1") as value:
        assert (value.device.provider, value.device.index) == (CudaProvider.name, 1)
        close_to(value.to("gpu"), X)
    assert [call["device"] for call in calls["allocate"]] == [1, 0]
    assert len(calls["free"]) == 2

    close_to(OrtValue.from_numpy(X[:0]).to("cuda"), X[:0])
    with pytest.raises(ProviderUnavailableError, match="no memory on device cuda:2"):
        OrtValue.empty(1, np.float32, "cuda:2")
    with pytest.raises(OnnxRuntimeError, match="cudaMalloc failed"):
        OrtValue.empty(2**40, np.float32, "cuda")

    with InferenceSession(CHAIN, CUDA) as session, session.create_io_binding() as binding:
        binding.bind_input("x", OrtValue.from_numpy(X).to("cuda"))
        binding.bind_output("y", device="cuda")
        with cuda_calls() as calls:
            y = binding.run().take("y")
    assert not calls["upload"] + calls["download"] + calls["copy"]
    close_to(y, X @ W @ V)


@pytest.mark.other_build
def test_an_adapter_is_uploaded_once(tmp_path):
    # The official binding writes the file, and CUDA cannot be used in a process that has loaded it.
    run_with_an_adapter(file=models.save_adapter(tmp_path / "a.onnx_adapter", {"w": V}))


@on_stand_in
def run_with_an_adapter(file):
    model = models.linear(W)
    model.graph.input.append(models.tensor("w", shape=W.shape))
    with InferenceSession(model, CUDA) as session, LoraAdapter(file) as adapter:
        with cuda_calls() as calls:
            for _ in range(3):
                close_to(
                    session.run({"x": X[:1]}, options=RunOptions(adapters=adapter))[0], X[:1] @ V
                )
        close_to(session.run({"x": X})[0], X @ W)
    assert [call["size"] for call in calls["upload"]].count(V.nbytes) == 1


@on_stand_in
def test_a_streams_state_stays_on_the_device():
    carry = {"state_out": "state_in"}
    for options in CUDA, SessionOptions(providers="cuda", graph_capture=True):
        with (
            InferenceSession(RECURRENT, options) as session,
            session.stream({"state_in": V}, carry=carry, state_on="cuda") as stream,
        ):
            state = V
            earlier = []
            for _ in range(8):
                with cuda_calls() as calls:
                    y = stream.run({"x": X[:1]}, "y")[0]
                state = state @ W
                close_to(y, X[:1] @ state)
                earlier.append((stream.state["state_in"], state))
            assert [call["size"] for call in calls["upload"] + calls["download"]] == [32, 32]

            with pytest.raises(InvalidArgumentError):
                stream.run({"x": X[:, :3]})
            results = asyncio.run(stream.run_async({"x": X}))
            assert results["state_out"].value.device.provider == CudaProvider.name
            close_to(results["state_out"], state @ W)
            stream.reset()
            close_to(stream.run({"x": X})["y"], X @ V @ W)
        for value, wanted in earlier:
            close_to(value, wanted)

    with InferenceSession(RECURRENT) as cpu, pytest.raises(InvalidArgumentError, match="state_on"):
        cpu.stream({"state_in": V}, carry=carry, state_on="cuda")


@on_stand_in
def test_trim_gives_back_what_no_result_uses():
    x = np.ones((1 << 16, 8), np.float32)
    options = SessionOptions(providers=CudaProvider(device_id=1))
    with InferenceSession(CHAIN, options) as session, OrtValue.from_numpy(x).to("cuda:1") as there:
        with cuda_calls() as peak:
            kept = session.run({"x": there}, out={"y": there.device})
        with cuda_calls() as calls:
            session.trim()
        close_to(kept[0], x @ W @ V)
        kept.close()
        with cuda_calls() as later_calls:
            session.trim()
        close_to(session.run({"x": X})[0], X @ W @ V)
    freed = [sum(call["size"] for call in each["free"]) for each in (calls, later_calls)]
    assert min(freed) >= x.nbytes
    assert sum(freed) >= sum(call["size"] for call in peak["allocate"])
    assert not calls["kernel"]
