"""The official module's `SessionOptions` and its enums."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence

import attrs
import numpy as np

import managed_ort
from managed_ort._untyped import UserData
from managed_ort.compat import failures, lacking
from managed_ort.compat.devices import OrtEpDevice, options_that_select
from managed_ort.compat.providers import ProviderChoice, parse_providers
from managed_ort.compat.settings import (
    Defaults,
    OfficialEnum,
    Options,
    SessionFlag,
    Setting,
    as_flag,
    as_text,
    count_setting,
    text_setting,
)
from managed_ort.compat.values import OrtValue

_DATA_FOLDER_ENTRY = "session.model_external_initializers_file_folder_path"


class GraphOptimizationLevel(OfficialEnum):
    """How far the runtime rewrites the graph while loading."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(OfficialEnum):
    """Whether independent operators run side by side."""

    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(OfficialEnum):
    """The order of independent operators. The C API cannot set it, so it has no effect."""

    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


@attrs.frozen
class _AddedProvider:
    name: str
    options: Mapping[str, str]
    devices: Sequence[managed_ort.Device] = ()


class SessionOptions(Options):
    """Settings for a session, which it reads when it opens."""

    __slots__ = ("_external_initializers", "_libraries", "_mappings", "_providers")

    intra_op_num_threads = count_setting("intra_op_threads")
    inter_op_num_threads = count_setting("inter_op_threads")
    execution_mode = Setting(ExecutionMode.ORT_SEQUENTIAL, ExecutionMode, "execution_mode", int)
    graph_optimization_level = Setting(
        GraphOptimizationLevel.ORT_ENABLE_ALL, GraphOptimizationLevel, "graph_optimization", int
    )
    optimized_model_filepath = text_setting("optimized_model_path")
    use_deterministic_compute = SessionFlag("deterministic_compute")
    enable_cpu_mem_arena = SessionFlag("cpu_arena")
    enable_mem_pattern = SessionFlag("memory_pattern")
    logid = text_setting("log_id")
    enable_profiling = Setting(False, as_flag)
    profile_file_prefix = Setting("onnxruntime_profile_", as_text)

    # The C API cannot set these, so they have no effect. None of them changes a result.
    enable_mem_reuse = Setting(True, as_flag)
    execution_order = Setting(ExecutionOrder.DEFAULT, ExecutionOrder)
    use_per_session_threads = Setting(True, as_flag)

    clear_ep_context_data_read_func = lacking.Member()
    set_ep_context_data_read_func = lacking.Member()
    set_load_cancellation_flag = lacking.Member()
    set_provider_selection_policy = lacking.Member()
    set_provider_selection_policy_delegate = lacking.Member()

    def __init__(self) -> None:
        super().__init__()
        # The entries to add to each field of the managed options that is a mapping.
        self._mappings: dict[str, dict[str, object]] = {}
        self._libraries: tuple[str, ...] = ()
        self._providers: tuple[_AddedProvider, ...] = ()
        self._external_initializers: dict[str, OrtValue] = {}

    def add_session_config_entry(self, key: str, value: str, /) -> None:
        """Set a raw configuration entry."""
        self._add_entry(key, value)

    def get_session_config_entry(self, key: str, /) -> str:
        """The value of an entry that was added. Any other key raises `RuntimeError`."""
        return self._entry(key)

    def add_free_dimension_override_by_name(self, name: str, size: int, /) -> None:
        """Fix the size of a named dimension."""
        self._add_to_mapping("free_dimensions", name, operator.index(size))

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int, /) -> None:
        """Fix the size of the dimensions with a denotation, such as `DATA_BATCH`."""
        self._add_to_mapping("free_dimensions_by_denotation", denotation, operator.index(size))

    def add_initializer(self, name: str, value: OrtValue, /) -> None:
        """Use a value in place of one of the model's initializers, without copying it."""
        self._add_to_mapping("shared_initializers", name, value.numpy())

    def add_external_initializers(
        self, names: Sequence[str], values: Sequence[OrtValue], /
    ) -> None:
        """Give the values of the initializers whose data is external. This needs `onnx`."""
        if len(names) != len(values):
            raise RuntimeError("names and values must have the same length")
        added = dict(zip(map(as_text, names), values, strict=True))
        self._external_initializers = self._external_initializers | added

    def add_external_initializers_from_files_in_memory(
        self, names: Sequence[str], buffers: Sequence[UserData], lengths: Sequence[int], /
    ) -> None:
        """Give the contents of the files that the model names as its external data."""
        if not len(names) == len(buffers) == len(lengths):
            raise RuntimeError("names, buffers and lengths must have the same length")
        for name, buffer, length in zip(names, buffers, lengths, strict=True):
            self._add_to_mapping("external_data", name, np.frombuffer(buffer, np.uint8)[:length])

    def add_provider(self, name: str, provider_options: Mapping[str, str], /) -> None:
        """Add a provider by its name. Those that were added earlier come first."""
        self._providers += (_AddedProvider(as_text(name), dict(provider_options)),)

    def add_provider_for_devices(
        self, ep_devices: Sequence[OrtEpDevice], provider_options: Mapping[str, str], /
    ) -> None:
        """Add the one provider that offers these devices, which come from `get_ep_devices`."""
        if not all(isinstance(device, OrtEpDevice) for device in ep_devices):
            raise TypeError(f"expected a list of OrtEpDevice, got {ep_devices!r:.60}")
        names = {device.ep_name for device in ep_devices}
        if len(names) != 1:
            problem = f"give one or more devices of a single provider, not of {sorted(names)}"
            raise failures.official_error(managed_ort.InvalidArgumentError(problem))
        devices = [device.managed for device in ep_devices]
        self._providers += (_AddedProvider(names.pop(), dict(provider_options), devices),)

    def has_providers(self) -> bool:
        """Whether a provider has been added."""
        return bool(self._providers)

    def register_custom_ops_library(self, path: str, /) -> None:
        """Add a library of custom operators, which is loaded when a session opens."""
        self._libraries += (as_text(path),)

    def _add_to_mapping(self, field: str, name: str, value: object) -> None:
        entries = self._mappings.get(field, {}) | {as_text(name): value}
        self._mappings = self._mappings | {field: entries}


def managed_session_options(
    options: SessionOptions, *, from_bytes: bool, disabled_optimizers: Sequence[str]
) -> managed_ort.SessionOptions:
    """Start from the defaults given to `install`, and apply what the program has set."""
    fields = attrs.asdict(Defaults.options, recurse=False)
    if Defaults.log_level is not None:
        fields["log_level"] = Defaults.log_level
    fields |= options._managed_fields()
    for field, entries in options._mappings.items():
        fields[field] = {**fields[field], **entries}
    fields["config"] = {**fields["config"], **options._config}
    fields["custom_op_libraries"] = [*fields["custom_op_libraries"], *options._libraries]
    fields["disabled_optimizers"] = [*fields["disabled_optimizers"], *disabled_optimizers]
    if "enable_profiling" in options._assigned:
        fields["profile_prefix"] = options.profile_file_prefix if options.enable_profiling else None
    # A model that is given as a path finds its external data beside that path.
    data_folder = fields["config"].pop(_DATA_FOLDER_ENTRY, fields["external_data_dir"])
    reads_folder = from_bytes and not fields["external_data"]
    fields["external_data_dir"] = data_folder if reads_folder else None
    if _adds_only_devices(options):
        devices = [device for provider in options._providers for device in provider.devices]
        fields["device"] = [*devices, "cpu"]
        fields["providers"] = None
    with failures.as_runtime_error:
        return managed_ort.SessionOptions(**fields)


def providers_to_name(options: SessionOptions) -> ProviderChoice:
    """The added providers that `managed_session_options` could not select through their devices."""
    if _adds_only_devices(options):
        return {}
    pairs = []
    for provider in options._providers:
        selection = options_that_select(provider.devices) if provider.devices else {}
        pairs.append((provider.name, {**selection, **provider.options}))
    return parse_providers(pairs, None)


def _adds_only_devices(options: SessionOptions) -> bool:
    """Managed options take either exact devices, or providers by name with their options."""
    added = options._providers
    return bool(added) and all(provider.devices and not provider.options for provider in added)


def with_external_initializers(
    options: SessionOptions, model: str | bytes, managed: managed_ort.SessionOptions
) -> tuple[str | bytes, managed_ort.SessionOptions]:
    """The model and the managed options, changed to use any added external initializers."""
    if not options._external_initializers:
        return model, managed
    # This module imports `onnx`, which is slow to import and is not one of our dependencies.
    from managed_ort.compat.external_initializers import as_external_data

    edited_model, files = as_external_data(model, options._external_initializers)
    external_data = {**managed.external_data, **files}
    return edited_model, attrs.evolve(managed, external_data=external_data, external_data_dir=None)
