"""CUDA memory that another library owns or reads, on the stand-in."""

import ml_dtypes
import numpy as np
import pytest

from managed_ort import (
    InferenceSession,
    InvalidArgumentError,
    InvalidTypeError,
    OrtValue,
    SessionOptions,
    compat,
)
from tests.devices.other_library import CUDA, CudaArray, queue_copy, tensor_in
from tests.devices.stand_in import cuda_calls, new_stream, on_stand_in
from tests.devices.support import CHAIN, V, W, X, close_to

ON_CUDA = SessionOptions(providers="cuda")
ZEROS = np.zeros_like(X)


@on_stand_in
def test_a_cuda_tensor_is_an_input_or_a_buffer_without_a_copy():
    stream = new_stream()
    for options in ON_CUDA, SessionOptions(providers="cuda", graph_capture=True):
        with InferenceSession(CHAIN, options) as session:
            for step in range(6):
                x = CudaArray(X * step, stream, versioned=step % 2)
                y = CudaArray(ZEROS, stream, versioned=step % 2)
                with cuda_calls() as calls:
                    results = session.run({"x": x}, out={"y": y})
                close_to(y.get(), X * step @ W @ V)
                assert not calls["upload"] + calls["download"] or options.graph_capture
                assert not calls["copy"] or options.graph_capture
            assert not calls["upload"] + calls["download"]

    address = y.address
    with cuda_calls() as calls:
        del x, y
        close_to(results[0], X * step @ W @ V)  # which keeps the buffer alive
    assert address not in [call["address"] for call in calls["free"]]
    with cuda_calls() as calls:
        results.close()
    assert address in [call["address"] for call in calls["free"]]


@on_stand_in
def test_a_cuda_tensor_as_users_really_have_it():
    stream = new_stream()
    views = [np.transpose, lambda x: x[::-2], lambda x: x.reshape(-1)[1:57].reshape(7, 8)]
    with InferenceSession(CHAIN, ON_CUDA) as session, InferenceSession(CHAIN) as cpu:
        for view in views:
            for each in session, cpu:
                close_to(each.run({"x": CudaArray(X, stream, view)})[0], view(X) @ W @ V)
            close_to(OrtValue.from_dlpack(CudaArray(X, stream, view), copy=True), view(X))

        # A kernel must not be given an address that is not aligned.
        misaligned = CudaArray(ZEROS, stream, views[-1])
        with cuda_calls() as calls:
            session.run({"x": X[:7]}, out={"y": misaligned})
        assert misaligned.address not in [call["target"] for call in calls["kernel"]]
        close_to(misaligned.get(), X[:7] @ W @ V)

        both = CudaArray(X, stream)
        with cuda_calls() as calls:
            session.run({"x": both}, out={"y": both})
        assert len(calls["copy"]) == 1  # of the input, which the run could overwrite too early
        close_to(both.get(), X @ W @ V)

        for buffer, problem in [
            (CudaArray(X, stream, np.transpose), "not C-contiguous"),
            (CudaArray(X, stream, writable=False), "read-only"),
        ]:
            with pytest.raises(InvalidArgumentError, match=f"output 'y'.*{problem}"):
                session.run({"x": X}, out={"y": buffer})
        with pytest.raises(
            InvalidTypeError, match=r"expected float32.*got float16\[8, 8\] on CUDA"
        ):
            session.run({"x": CudaArray(X.astype(np.float16), stream)})


@on_stand_in
def test_an_exported_result_outlasts_the_consumers_kernels():
    stream = new_stream()
    seen = CudaArray(ZEROS, stream)
    with InferenceSession(CHAIN, ON_CUDA) as session, session.create_io_binding() as binding:
        binding.bind_input("x", X)
        binding.bind_output("y", device="cuda")
        with binding.run().take("y") as y, cuda_calls() as calls:
            assert y.__dlpack_device__() == (CUDA, 0)
            capsule = y.__dlpack__(stream=stream, max_version=(1, 0))
            tensor = tensor_in(capsule)
            assert (tensor.data, tensor.device_type) == (y.cuda_address, CUDA)
        assert not calls["copy"] + calls["download"]

        queue_copy(seen.address, tensor.data, X.nbytes, stream)
        del capsule  # after which the arena gives that memory to the next run
        binding.bind_input("x", ZEROS)
        binding.run()
    close_to(seen.get(), X @ W @ V)

    with OrtValue.from_numpy(X).to("cuda:1") as value:
        close_to(np.from_dlpack(value, device="cpu"), X)
        with pytest.raises((BufferError, RuntimeError), match="device"):
            np.from_dlpack(value)
        copy = value.__dlpack__(copy=True)
        assert tensor_in(copy).device_id == 1
        assert tensor_in(copy).data != value.cuda_address
    with (
        OrtValue.empty(3, ml_dtypes.bfloat16, "cuda") as value,
        OrtValue.from_dlpack(value) as again,
    ):
        assert (again.element_type, again.cuda_address) == (value.element_type, value.cuda_address)


@on_stand_in
def test_compat_binds_cuda_addresses_and_takes_the_official_capture_option():
    x, y = CudaArray(X, stream=0), CudaArray(ZEROS, stream=0)
    session = compat.InferenceSession(CHAIN, providers=["CUDAExecutionProvider"])
    binding = session.io_binding()
    binding.bind_input("x", "cuda", 0, np.float32, X.shape, x.address)
    binding.bind_output("y", "cuda", 0, np.float32, X.shape, y.address)
    with cuda_calls() as calls:
        session.run_with_iobinding(binding)
    assert not calls["upload"] + calls["download"] + calls["copy"]
    close_to(y.get(), X @ W @ V)
    assert binding.get_outputs()[0].data_ptr() == y.address

    session = compat.InferenceSession(
        CHAIN, providers=[("CUDAExecutionProvider", {"enable_cuda_graph": "1"})]
    )
    options = compat.RunOptions()
    options.add_run_config_entry("gpu_graph_id", "1")
    x, y = (compat.OrtValue.ortvalue_from_numpy(ZEROS, "cuda", 0) for _ in "xy")
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", x)
    binding.bind_ortvalue_output("y", y)
    for step in range(6):
        x.update_inplace(X * step)
        with cuda_calls() as calls:
            session.run_with_iobinding(binding, options)
        close_to(y.numpy(), X * step @ W @ V)
    assert (len(calls["launch_graph"]), calls["kernel"]) == (1, [])


def test_copy_from_checks_its_source():
    with OrtValue.empty((8, 8), np.float32) as value:
        value.copy_from(X.T)
        close_to(value, X.T)
        with pytest.raises(InvalidArgumentError, match=r"float32\[8\] into float32\[8, 8\]"):
            value.copy_from(X[0])
        with pytest.raises(InvalidTypeError, match="float64"):
            value.copy_from(X.astype(np.float64))
