"""Execution providers: their names, and a typed record of options for each common one.

In a field's declaration, `key` is the runtime's name for that setting. `enables` names a switch of
the runtime that is turned on whenever the field is set. `bit` is one of NNAPI's flags.
"""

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
from managed_ort.options.raw_settings import check_provider_settings, with_user_stream_enabled

# These providers want "true" and "false". All others accept "1" and "0", and some accept only that.
_SPELL_BOOLEANS_OUT = ("openvino", "dml")


def _raw_value(value: object) -> bool | str:
    """A boolean stays one until `settings_of`, since its spelling depends on the provider."""
    return value if isinstance(value, bool) else fields.setting(value)


@attrs.frozen(kw_only=True, eq=False, repr=False, slots=False)
class Provider(Options):
    """The base class of the provider records, which go into `SessionOptions(providers=...)`.

    A record is frozen, and is checked when it is made. Whether its provider is installed shows only
    when a session opens.

    Attributes:
        name: The provider's full name.
        options: Raw settings, under the runtime's own keys. They win over the other fields.

    Example:
        >>> isinstance(CudaProvider(), Provider)
        True
    """

    name: ClassVar[str]

    options: Mapping[str, object] = option(fields.mapping_of(_raw_value), NO_ENTRIES)

    def __attrs_post_init__(self) -> None:
        super().__attrs_post_init__()
        if type(self) is not Provider:  # which has no name, and is refused where it is used
            check_provider_settings(self.name, self.options)


@attrs.frozen(kw_only=True, eq=False, repr=False, slots=False)
class CpuProvider(Provider):
    """The default provider, `"cpu"`. Its threads and memory are set in `SessionOptions`.

    Attributes:
        options: Must be empty, because the runtime would ignore them.

    Raises:
        InvalidArgumentError: A keyword is unknown, or its value has the wrong type or range.

    Example:
        >>> with InferenceSession("model.onnx", SessionOptions(providers=[CpuProvider()])) as s:
        ...     s.providers
        ('CPUExecutionProvider',)
    """

    name = CPU_PROVIDER


@attrs.frozen(kw_only=True, eq=False, repr=False, slots=False)
class CudaProvider(Provider):
    """NVIDIA CUDA, `"cuda"`.

    To run on a CUDA stream of your own, give `options={"user_compute_stream": pointer}`. The stream
    must outlive the session.

    Attributes:
        device_id: The number of the GPU, from 0.
        memory_limit: The most bytes that the GPU arena may take.
        conv_search: How cuDNN picks its convolution algorithms: `"HEURISTIC"`, `"EXHAUSTIVE"` or
            `"DEFAULT"`. An exhaustive search stalls on every new shape.
        tf32: Whether float32 maths may use TensorFloat-32.
        options: Raw settings, under the runtime's own keys. They win over the other fields.

    Raises:
        InvalidArgumentError: A keyword is unknown, or its value has the wrong type or range.

    Example:
        >>> provider = CudaProvider(device_id=1, memory_limit=4 << 30)
        >>> options = SessionOptions(providers=[provider, "cpu"])
    """

    name = "CUDAExecutionProvider"
    device_id: int = option(integer(), 0, key="device_id")
    memory_limit: int | None = option(integer(1, 2**63 - 1), key="gpu_mem_limit")
    conv_search: str = option(
        one_of("HEURISTIC", "EXHAUSTIVE", "DEFAULT"), "HEURISTIC", key="cudnn_conv_algo_search"
    )
    tf32: bool | None = option(flag, key="use_tf32")


@attrs.frozen(kw_only=True, eq=False, repr=False, slots=False)
class TensorRTProvider(Provider):
    """NVIDIA TensorRT, `"trt"` or `"tensorrt"`.

    Attributes:
        device_id: The number of the GPU, from 0.
        workspace_size: The most bytes of scratch memory for an engine.
        partition_iterations: The most attempts to split the graph.
        min_subgraph_size: The fewest nodes that TensorRT builds an engine for.
        fp16: Whether to compute in half precision.
        engine_cache_dir: Where to keep built engines. Without it none are kept.
        timing_cache_dir: Where to keep layer timings. Without it none are kept.
        build_log: Whether to log each step of building an engine.
        dump_subgraphs: Whether to write each subgraph to the working directory.
        options: Raw settings, under the runtime's own keys. They win over the other fields.

    Raises:
        InvalidArgumentError: A keyword is unknown, or its value has the wrong type or range.

    Example:
        >>> provider = TensorRTProvider(fp16=True, engine_cache_dir="engines")
        >>> options = SessionOptions(providers=[provider, "cuda"])
    """

    name = "TensorrtExecutionProvider"
    device_id: int = option(integer(), 0, key="device_id")
    workspace_size: int | None = option(integer(1, 2**63 - 1), key="trt_max_workspace_size")
    partition_iterations: int | None = option(integer(1), key="trt_max_partition_iterations")
    min_subgraph_size: int | None = option(integer(1), key="trt_min_subgraph_size")
    fp16: bool = option(flag, False, key="trt_fp16_enable")
    engine_cache_dir: StrPath | None = option(
        fields.path, key="trt_engine_cache_path", enables="trt_engine_cache_enable"
    )
    timing_cache_dir: StrPath | None = option(
        fields.path, key="trt_timing_cache_path", enables="trt_timing_cache_enable"
    )
    build_log: bool = option(flag, False, key="trt_detailed_build_log")
    dump_subgraphs: bool = option(flag, False, key="trt_dump_subgraphs")


@attrs.frozen(kw_only=True, eq=False, repr=False, slots=False)
class XnnpackProvider(Provider):
    """XNNPACK, `"xnnpack"`.

    Attributes:
        threads: The size of its own thread pool.
        options: Raw settings, under the runtime's own keys. They win over the other fields.

    Raises:
        InvalidArgumentError: A keyword is unknown, or its value has the wrong type or range.

    Example:
        >>> provider = XnnpackProvider(threads=4)
        >>> options = SessionOptions(providers=[provider, "cpu"])
    """

    name = "XnnpackExecutionProvider"
    threads: int | None = option(integer(1), key="intra_op_num_threads")


@attrs.frozen(kw_only=True, eq=False, repr=False, slots=False)
class CoreMLProvider(Provider):
    """Apple Core ML, `"coreml"`.

    Attributes:
        compute_units: The hardware that Core ML may use: `"ALL"`, `"CPUOnly"`, `"CPUAndGPU"` or
            `"CPUAndNeuralEngine"`.
        model_format: The format to convert the model to: `"MLProgram"` or `"NeuralNetwork"`.
        static_shapes_only: Whether to leave nodes with free dimensions to other providers.
        cache_dir: Where to keep converted models.
        options: Raw settings, under the runtime's own keys. They win over the other fields.

    Raises:
        InvalidArgumentError: A keyword is unknown, or its value has the wrong type or range.

    Example:
        >>> provider = CoreMLProvider(compute_units="CPUAndNeuralEngine")
        >>> options = SessionOptions(providers=[provider, "cpu"])
    """

    name = "CoreMLExecutionProvider"
    compute_units: str | None = option(
        one_of("ALL", "CPUOnly", "CPUAndGPU", "CPUAndNeuralEngine"), key="MLComputeUnits"
    )
    model_format: str | None = option(one_of("MLProgram", "NeuralNetwork"), key="ModelFormat")
    static_shapes_only: bool | None = option(flag, key="RequireStaticInputShapes")
    cache_dir: StrPath | None = option(fields.path, key="ModelCacheDirectory")


@attrs.frozen(kw_only=True, eq=False, repr=False, slots=False)
class DirectMLProvider(Provider):
    """Microsoft DirectML, `"dml"` or `"directml"`.

    A session that uses it runs sequentially and without `memory_pattern`, as DirectML requires.

    Attributes:
        device_id: The number of the graphics card, from 0.
        options: Raw settings, under the runtime's own keys. They win over the other fields.

    Raises:
        InvalidArgumentError: A keyword is unknown, or its value has the wrong type or range.

    Example:
        >>> provider = DirectMLProvider(device_id=0)
        >>> options = SessionOptions(providers=[provider, "cpu"])
    """

    name = "DmlExecutionProvider"
    device_id: int | None = option(integer(), key="device_id")


@attrs.frozen(kw_only=True, eq=False, repr=False, slots=False)
class NnapiProvider(Provider):
    """Android NNAPI, `"nnapi"`.

    Attributes:
        fp16: Whether to compute in half precision.
        nchw: Whether to use the NCHW layout.
        cpu_disabled: Whether to keep NNAPI off its own CPU implementation.
        cpu_only: Whether NNAPI uses only its own CPU implementation.
        options: Must stay empty, since NNAPI has no settings but those above.

    Raises:
        InvalidArgumentError: A keyword is unknown, or its value has the wrong type or range.

    Example:
        >>> provider = NnapiProvider(fp16=True)
        >>> options = SessionOptions(providers=[provider, "cpu"])
    """

    name = "NnapiExecutionProvider"
    fp16: bool = option(flag, False, bit=1)
    nchw: bool = option(flag, False, bit=2)
    cpu_disabled: bool = option(flag, False, bit=4)
    cpu_only: bool = option(flag, False, bit=8)

    def __attrs_post_init__(self) -> None:
        super().__attrs_post_init__()
        if self.options:
            raise InvalidArgumentError("options: NNAPI takes only NnapiProvider's typed fields")


@attrs.frozen(kw_only=True, eq=False, repr=False, slots=False)
class OpenVINOProvider(Provider):
    """Intel OpenVINO, `"openvino"`.

    Attributes:
        device_type: `CPU`, `GPU`, `NPU`, or one of OpenVINO's compound names.
        precision: The precision to compute in: `"FP32"`, `"FP16"` or `"ACCURACY"`.
        threads: The size of its own thread pool.
        cache_dir: Where to keep compiled models.
        options: Raw settings, under the runtime's own keys. They win over the other fields.

    Raises:
        InvalidArgumentError: A keyword is unknown, or its value has the wrong type or range.

    Example:
        >>> provider = OpenVINOProvider(device_type="GPU", precision="FP16")
        >>> options = SessionOptions(providers=[provider, "cpu"])
    """

    name = "OpenVINOExecutionProvider"
    device_type: str | None = option(lambda value: fields.text(value).upper(), key="device_type")
    precision: str | None = option(one_of("FP32", "FP16", "ACCURACY"), key="precision")
    threads: int | None = option(integer(1), key="num_of_threads")
    cache_dir: StrPath | None = option(fields.path, key="cache_dir")


@attrs.frozen(kw_only=True, eq=False, repr=False, slots=False)
class WebGpuProvider(Provider):
    """WebGPU, `"webgpu"`. The `onnxruntime-ep-webgpu` plugin is found when it is installed.

    Attributes:
        layout: `"NCHW"` or `"NHWC"`: the memory layout that image operators prefer.
        power_preference: `"high-performance"` or `"low-power"`, to choose between two GPUs.
        options: Raw settings, under the runtime's own keys. They win over the other fields.

    Raises:
        InvalidArgumentError: A keyword is unknown, or its value has the wrong type or range.

    Example:
        >>> provider = WebGpuProvider(power_preference="high-performance")
        >>> options = SessionOptions(providers=[provider, "cpu"])
    """

    name = "WebGpuExecutionProvider"
    layout: str | None = option(one_of("NCHW", "NHWC"), key="preferredLayout")
    power_preference: str | None = option(
        one_of("high-performance", "low-power"), key="powerPreference"
    )


@attrs.frozen(eq=False, repr=False, slots=False)
class NamedProvider(Provider):
    """Any other provider, by its name, with raw options.

    Attributes:
        name: The provider's name. Letter case and the `ExecutionProvider` ending do not matter.
        options: Its settings, under the runtime's own keys.

    Raises:
        InvalidArgumentError: A keyword is unknown, or its value has the wrong type or range.

    Example:
        >>> provider = NamedProvider("QNN", options={"backend_type": "htp"})
        >>> options = SessionOptions(providers=[provider, "cpu"])
    """

    name: str = option(fields.text, attrs.NOTHING)  # type: ignore[misc]


_RECORDS: tuple[type[Provider], ...] = (
    CpuProvider,
    CudaProvider,
    TensorRTProvider,
    XnnpackProvider,
    CoreMLProvider,
    DirectMLProvider,
    NnapiProvider,
    OpenVINOProvider,
    WebGpuProvider,
)
_RECORD_BY_NAME = {short_name(record.name): record for record in _RECORDS}
_RECORD_BY_NAME |= {"trt": TensorRTProvider, "directml": DirectMLProvider}


def settings_of(provider: Provider) -> dict[str, str]:
    """A record's settings, with the keys and the spelling that the runtime wants."""
    if isinstance(provider, NnapiProvider):
        return {"flags": str(_nnapi_flags(provider))}
    settings: dict[str, object] = {}
    for name, field in attrs.fields_dict(type(provider)).items():
        value = getattr(provider, name)
        if value is not None and "key" in field.metadata:
            settings[field.metadata["key"]] = value
            if "enables" in field.metadata:
                settings[field.metadata["enables"]] = True
    settings.update(provider.options)
    as_text = {key: _as_text(value, provider) for key, value in settings.items()}
    return with_user_stream_enabled(as_text)


def default_settings(name: str) -> dict[str, str]:
    """The settings for a provider that was chosen through a device, and not by a record."""
    record = _RECORD_BY_NAME.get(short_name(name))
    settings = settings_of(record()) if record else {}
    settings.pop("device_id", None)  # the device decides that
    return settings


def to_providers(value: UserData) -> tuple[Provider, ...]:
    """The check for `SessionOptions.providers`, which takes one provider or a list of them."""
    providers = fields.tuple_of(_to_provider)([value] if _is_name_and_options(value) else value)
    names = [short_name(provider.name) for provider in providers]
    if not names or len(set(names)) < len(names):
        raise ValueError(f"name at least one provider, and each once; got {names}")
    return providers


def _to_provider(value: UserData) -> Provider:
    """A record from a record, a name, or the official binding's `(name, options)` pair."""
    if isinstance(value, Provider) and type(value) is not Provider:
        return value
    name, options = value if _is_name_and_options(value) else (value, NO_ENTRIES)
    if record := _RECORD_BY_NAME.get(short_name(fields.text(name))):
        return record(options=options)
    if name.lower().endswith(PROVIDER_SUFFIX.lower()):
        return NamedProvider(name, options=options)
    # An unknown short name is probably a typo. If we took it for a provider that is not installed,
    # `["cdua", "cpu"]` would quietly run on the CPU.
    raise ValueError(
        f"{unknown_name('provider', name, _RECORD_BY_NAME)}, "
        f"or any full name that ends in {PROVIDER_SUFFIX!r}"
    )


def _is_name_and_options(value: object) -> bool:
    return isinstance(value, tuple) and len(value) == 2 and isinstance(value[1], Mapping)


def _nnapi_flags(provider: NnapiProvider) -> int:
    all_fields = attrs.fields_dict(NnapiProvider)
    return sum(each.metadata["bit"] for name, each in all_fields.items() if getattr(provider, name))


def _as_text(value: object, provider: Provider) -> str:
    if not isinstance(value, bool):
        return str(value)
    if short_name(provider.name) in _SPELL_BOOLEANS_OUT:
        return "true" if value else "false"
    return "1" if value else "0"
