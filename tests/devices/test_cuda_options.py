"""A provider's option is honoured or refused, and never dropped."""

import pytest

from managed_ort import CudaProvider, InferenceSession, InvalidArgumentError, SessionOptions
from tests.devices.stand_in import cuda_calls, new_stream, on_stand_in
from tests.devices.support import CHAIN, V, W, X, close_to


@pytest.mark.parametrize(
    "options",
    [
        {"providers": ("cuda", {"enable_cuda_graph": 1})},
        {"providers": ("cuda", {"enable_cuda_graph": True})},
        {"providers": ("trt", {"trt_cuda_graph_enable": "True"})},
        {"providers": ("webgpu", {"enableGraphCapture": "1"})},
        {"providers": ("NvTensorRTRTXExecutionProvider", {"enable_cuda_graph": "1"})},
        {"config": {"ep.webgpuexecutionprovider.enableGraphCapture": "1"}},
        {"config": {"ep.dml.enable_graph_capture": "1"}},
    ],
)
def test_a_raw_capture_option_is_refused(options):
    with pytest.raises(InvalidArgumentError, match="graph_capture=True"):
        SessionOptions(**options)


@pytest.mark.parametrize(
    ("provider", "key", "value"),
    [
        ("cuda", "gpu_external_alloc", 4096),
        ("cuda", "gpu_external_free", 4096),
        ("cuda", "tunable_op_enable", True),
        ("cuda", "enable_cudnn", False),
        ("cpu", "arena_extend_strategy", "kSameAsRequested"),
    ],
)
def test_an_option_that_the_runtime_would_drop_is_refused(provider, key, value):
    with pytest.raises(InvalidArgumentError, match=f"would ignore.*{key}"):
        SessionOptions(providers=(provider, {key: value}))


def test_such_options_may_be_given_at_their_defaults():
    defaults = {"enable_cuda_graph": "0", "gpu_external_alloc": "0", "enable_cudnn": "1"}
    assert CudaProvider(options=defaults).options == defaults


@on_stand_in
def test_the_users_stream_is_used():
    def streams_used_with(stream):
        options = SessionOptions(providers=("cuda", {"user_compute_stream": str(stream)}))
        with InferenceSession(CHAIN, options) as session, cuda_calls() as calls:
            close_to(session.run({"x": X})[0], X @ W @ V)
        return {call["stream"] for call in calls["kernel"]}

    stream = new_stream()
    assert streams_used_with(stream) == {stream}
    assert streams_used_with(0) == {1}  # both name the default stream
