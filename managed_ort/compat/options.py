"""The official module's `SessionOptions` and its enums."""

from __future__ import annotations

import enum
import operator
from collections.abc import Sequence

import attrs

import managed_ort
from managed_ort.compat import failures, lacking
from managed_ort.compat.settings import (
    Defaults,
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


class _Enum(enum.IntEnum):
    """Like the official enums, a member prints as its name, and is true even if its value is 0."""

    __str__ = enum.Enum.__str__

    def __bool__(self) -> bool:
        return True


class GraphOptimizationLevel(_Enum):
    """How far the runtime rewrites the graph while loading."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(_Enum):
    """Whether independent operators run side by side."""

    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(_Enum):
    """The order of independent operators. The C API cannot set it, so it has no effect."""

    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


class SessionOptions(Options):
    """Settings for a session, which it reads when it opens."""

    __slots__ = ("_libraries", "_mappings")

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

    add_external_initializers = lacking.Member()
    add_external_initializers_from_files_in_memory = lacking.Member()
    add_provider = lacking.Member()
    add_provider_for_devices = lacking.Member()
    clear_ep_context_data_read_func = lacking.Member()
    has_providers = lacking.Member()
    set_ep_context_data_read_func = lacking.Member()
    set_load_cancellation_flag = lacking.Member()
    set_provider_selection_policy = lacking.Member()
    set_provider_selection_policy_delegate = lacking.Member()

    def __init__(self) -> None:
        super().__init__()
        # The entries to add to each field of the managed options that is a mapping.
        self._mappings: dict[str, dict[str, object]] = {}
        self._libraries: tuple[str, ...] = ()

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
    fields["external_data_dir"] = data_folder if from_bytes else None
    with failures.as_runtime_error:
        return managed_ort.SessionOptions(**fields)
