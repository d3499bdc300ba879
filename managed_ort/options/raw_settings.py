"""Raw provider settings that the runtime accepts, but would drop or get wrong results from."""

from collections.abc import Mapping

from managed_ort.environment.devices import short_name
from managed_ort.errors import InvalidArgumentError, listing

# With one of these on, the runtime repeats its first run. It ignores the inputs and outputs of each
# later run, and writes to the first run's buffers even if they have been freed.
_CAPTURE_SWITCHES = (
    "enable_cuda_graph",
    "enablegraphcapture",
    "enable_graph_capture",
    "trt_cuda_graph_enable",
)
# The C API parses these settings of CUDA, and then leaves each at the default that is given here.
_DROPPED_BY_CUDA = {
    "enable_cudnn": True,
    "gpu_external_alloc": False,
    "gpu_external_empty_cache": False,
    "gpu_external_free": False,
    "tunable_op_enable": False,
    "tunable_op_max_tuning_duration_ms": False,
    "tunable_op_tuning_enable": False,
}
_LEGACY_DEFAULT_STREAM = "1"  # cudaStreamLegacy


def check_provider_settings(provider: str, settings: Mapping[str, object]) -> None:
    """Raise for a raw setting that would not do what it says."""
    if settings and short_name(provider) == "cpu":
        raise InvalidArgumentError(
            f"the CPU provider has no options, so it would ignore {listing(settings)}. "
            "Its threads and memory are set in SessionOptions"
        )
    refuse_raw_capture(settings)
    if short_name(provider) == "cuda":
        for key, default in _DROPPED_BY_CUDA.items():
            if key in settings and _is_on(settings[key]) is not default:
                raise InvalidArgumentError(
                    f"the runtime's C API would ignore the CUDA option {key!r}, so leave it out"
                )


def refuse_raw_capture(settings: Mapping[str, object]) -> None:
    """Raise if settings turn capture on. In a session's `config`, a key has a provider's prefix."""
    for key, value in settings.items():
        if key.rpartition(".")[2].lower() in _CAPTURE_SWITCHES and _is_on(value):
            raise InvalidArgumentError(
                f"with {key!r} the runtime would ignore the inputs and outputs of every run after "
                "the first. For CUDA and WebGPU, use SessionOptions(graph_capture=True) instead"
            )


def with_user_stream_enabled(settings: dict[str, str]) -> dict[str, str]:
    """Add the switch without which the C API ignores `user_compute_stream`."""
    stream = settings.get("user_compute_stream")
    if stream is None or not _is_on(settings.get("has_user_compute_stream", "1")):
        return settings
    # The runtime takes 0 for no stream, but PyTorch and CuPy give it for the default stream.
    if stream == "0":
        stream = _LEGACY_DEFAULT_STREAM
    return settings | {"user_compute_stream": stream, "has_user_compute_stream": "1"}


def _is_on(value: object) -> bool:
    return str(value).lower() not in ("0", "false")
