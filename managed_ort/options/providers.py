"""Execution providers: their names, and a typed record of options for each common one."""

from collections.abc import Mapping
from typing import ClassVar

import attrs

from managed_ort._untyped import UserData
from managed_ort.environment import fields
from managed_ort.environment.devices import CPU_PROVIDER, PROVIDER_SUFFIX, short_name
from managed_ort.environment.fields import (
    NO_ENTRIES,
    Options,
    StrPath,
    flag,
    integer,
    one_of,
    option,
)
from managed_ort.errors import InvalidArgumentError, unknown_name

# These refuse "1" and "0". The others take them, and QNN and WebGPU take nothing else.
_SPELL_BOOLEANS_OUT = ("openvino", "dml")


def _raw_value(value: object) -> bool | str:
    return value if isinstance(value, bool) else fields.setting(value)


@attrs.frozen(kw_only=True, repr=False, slots=False)
class Provider(Options):
    """The base of the provider records.

    A field's `key` is the runtime's name for it, and `enables` a switch that setting it turns on.
    """

    name: ClassVar[str]
    """The provider's full name."""

    options: Mapping[str, object] = option(fields.mapping_of(_raw_value), NO_ENTRIES)
    """Raw provider options, under the runtime's own keys. They win over typed fields."""

    def _native_options(self) -> dict[str, str]:
        native: dict[str, object] = {}
        for name, field in attrs.fields_dict(type(self)).items():
            value = getattr(self, name)
            if value is not None and "key" in field.metadata:
                native[field.metadata["key"]] = value
                if "enables" in field.metadata:
                    native[field.metadata["enables"]] = True
        spelled = ("false", "true") if short_name(self.name) in _SPELL_BOOLEANS_OUT else ("0", "1")
        return {
            key: spelled[value] if isinstance(value, bool) else str(value)
            for key, value in {**native, **self.options}.items()
        }


@attrs.frozen(kw_only=True, repr=False, slots=False)
class CpuProvider(Provider):
    """The default provider, `"cpu"`. Its settings are those of the session."""

    name = CPU_PROVIDER


@attrs.frozen(kw_only=True, repr=False, slots=False)
class CudaProvider(Provider):
    """NVIDIA CUDA, `"cuda"`."""

    name = "CUDAExecutionProvider"
    device_id: int = option(integer(), 0, key="device_id")
    """Which GPU."""
    memory_limit: int | None = option(integer(1, 2**63 - 1), key="gpu_mem_limit")
    """The most bytes that the GPU arena may take."""
    conv_search: str = option(
        one_of("HEURISTIC", "EXHAUSTIVE", "DEFAULT"), "HEURISTIC", key="cudnn_conv_algo_search"
    )
    """How cuDNN picks convolution algorithms. An exhaustive search stalls on every new shape."""
    tf32: bool | None = option(flag, key="use_tf32")
    """Whether float32 maths may use TensorFloat-32."""


@attrs.frozen(kw_only=True, repr=False, slots=False)
class TensorRTProvider(Provider):
    """NVIDIA TensorRT, `"trt"` or `"tensorrt"`."""

    name = "TensorrtExecutionProvider"
    device_id: int = option(integer(), 0, key="device_id")
    """Which GPU."""
    workspace_size: int | None = option(integer(1, 2**63 - 1), key="trt_max_workspace_size")
    """The most bytes of scratch memory for an engine."""
    partition_iterations: int | None = option(integer(1), key="trt_max_partition_iterations")
    """The most attempts to split the graph."""
    min_subgraph_size: int | None = option(integer(1), key="trt_min_subgraph_size")
    """The fewest nodes worth an engine."""
    fp16: bool = option(flag, False, key="trt_fp16_enable")
    """Whether to compute in half precision."""
    engine_cache_dir: StrPath | None = option(
        fields.path, key="trt_engine_cache_path", enables="trt_engine_cache_enable"
    )
    """Where to keep built engines. Without it none are kept."""
    timing_cache_dir: StrPath | None = option(
        fields.path, key="trt_timing_cache_path", enables="trt_timing_cache_enable"
    )
    """Where to keep layer timings. Without it none are kept."""
    build_log: bool = option(flag, False, key="trt_detailed_build_log")
    """Whether to log each step of building an engine."""
    dump_subgraphs: bool = option(flag, False, key="trt_dump_subgraphs")
    """Whether to write each subgraph to the working directory."""


@attrs.frozen(kw_only=True, repr=False, slots=False)
class XnnpackProvider(Provider):
    """XNNPACK, `"xnnpack"`."""

    name = "XnnpackExecutionProvider"
    threads: int | None = option(integer(1), key="intra_op_num_threads")
    """The size of its own thread pool."""


@attrs.frozen(kw_only=True, repr=False, slots=False)
class CoreMLProvider(Provider):
    """Apple Core ML, `"coreml"`."""

    name = "CoreMLExecutionProvider"
    compute_units: str | None = option(
        one_of("ALL", "CPUOnly", "CPUAndGPU", "CPUAndNeuralEngine"), key="MLComputeUnits"
    )
    """Which hardware Core ML may use."""
    model_format: str | None = option(one_of("MLProgram", "NeuralNetwork"), key="ModelFormat")
    """The Core ML format to convert to."""
    static_shapes_only: bool | None = option(flag, key="RequireStaticInputShapes")
    """Whether to leave nodes with free dimensions to other providers."""
    cache_dir: StrPath | None = option(fields.path, key="ModelCacheDirectory")
    """Where to keep converted models."""


@attrs.frozen(kw_only=True, repr=False, slots=False)
class DirectMLProvider(Provider):
    """Microsoft DirectML, `"dml"` or `"directml"`. It runs sequentially, with no memory pattern."""

    name = "DmlExecutionProvider"
    device_id: int | None = option(integer(), key="device_id")
    """Which adapter."""


@attrs.frozen(kw_only=True, repr=False, slots=False)
class NnapiProvider(Provider):
    """Android NNAPI, `"nnapi"`. It takes flags, and no raw options."""

    name = "NnapiExecutionProvider"
    fp16: bool = option(flag, False, bit=1)
    """Whether to compute in half precision."""
    nchw: bool = option(flag, False, bit=2)
    """Whether to use the NCHW layout."""
    cpu_disabled: bool = option(flag, False, bit=4)
    """Whether to keep NNAPI off its own CPU implementation."""
    cpu_only: bool = option(flag, False, bit=8)
    """Whether to use only that implementation."""

    def __attrs_post_init__(self) -> None:
        if self.options:
            raise InvalidArgumentError("options: NNAPI takes only NnapiProvider's typed fields")

    def _native_options(self) -> dict[str, str]:
        chosen = [
            field for name, field in attrs.fields_dict(type(self)).items() if getattr(self, name)
        ]
        return {"flags": str(sum(field.metadata["bit"] for field in chosen))}


@attrs.frozen(kw_only=True, repr=False, slots=False)
class OpenVINOProvider(Provider):
    """Intel OpenVINO, `"openvino"`."""

    name = "OpenVINOExecutionProvider"
    device_type: str | None = option(lambda value: fields.text(value).upper(), key="device_type")
    """`CPU`, `GPU`, `NPU`, or one of OpenVINO's compound names."""
    precision: str | None = option(one_of("FP32", "FP16", "ACCURACY"), key="precision")
    """The precision to compute in."""
    threads: int | None = option(integer(1), key="num_of_threads")
    """The size of its own thread pool."""
    cache_dir: StrPath | None = option(fields.path, key="cache_dir")
    """Where to keep compiled models."""


@attrs.frozen(kw_only=True, repr=False, slots=False)
class WebGpuProvider(Provider):
    """WebGPU, `"webgpu"`. The `onnxruntime-ep-webgpu` plugin is found when it is installed."""

    name = "WebGpuExecutionProvider"
    layout: str | None = option(one_of("NCHW", "NHWC"), key="preferredLayout")
    """The layout that image operators prefer."""
    power_preference: str | None = option(
        one_of("high-performance", "low-power"), key="powerPreference"
    )
    """Which adapter to prefer."""


@attrs.frozen(repr=False, slots=False)
class NamedProvider(Provider):
    """Any other provider, by its name, with raw options."""

    name: str = option(fields.text, attrs.NOTHING)  # type: ignore[misc]
    """The provider's name. Letter case and the `ExecutionProvider` ending do not matter."""


_RECORDS: dict[str, type[Provider]] = {
    short_name(record.name): record
    for record in (
        *(CpuProvider, CudaProvider, TensorRTProvider, XnnpackProvider, CoreMLProvider),
        *(DirectMLProvider, NnapiProvider, OpenVINOProvider, WebGpuProvider),
    )
} | {"trt": TensorRTProvider, "directml": DirectMLProvider}


def settings_of(provider: Provider) -> dict[str, str]:
    return provider._native_options()


def default_settings(name: str) -> dict[str, str]:
    """The options of a provider that was chosen through a device, which brings its own id."""
    record = _RECORDS.get(short_name(name))
    options = record()._native_options() if record else {}
    return {key: value for key, value in options.items() if key != "device_id"}


def to_provider(value: UserData) -> Provider:
    """A record from a record, a name, or the official binding's `(name, options)` pair."""
    if isinstance(value, Provider) and type(value) is not Provider:
        return value
    name, options = value if _is_pair(value) else (value, NO_ENTRIES)
    if record := _RECORDS.get(short_name(fields.text(name))):
        return record(options=options)
    if name.lower().endswith(PROVIDER_SUFFIX.lower()):
        return NamedProvider(name, options=options)
    # A bare unknown word is more likely a typo, which must not degrade to the CPU unnoticed.
    raise ValueError(
        f"{unknown_name('provider', name, _RECORDS)}, "
        f"or any full name that ends in {PROVIDER_SUFFIX!r}"
    )


def to_providers(value: UserData) -> tuple[Provider, ...]:
    providers = fields.tuple_of(to_provider)([value] if _is_pair(value) else value)
    names = [short_name(provider.name) for provider in providers]
    if not names or len(set(names)) < len(names):
        raise ValueError(f"name at least one provider, and each once; got {names}")
    return providers


def _is_pair(value: object) -> bool:
    return isinstance(value, tuple) and len(value) == 2 and isinstance(value[1], Mapping)
