"""`SessionOptions` and its enums. It makes frozen options of what the program has set."""

from __future__ import annotations

import enum
import operator
from collections.abc import Mapping
from typing import TYPE_CHECKING

import attrs

from managed_ort._untyped import Reflected
from managed_ort.compat import lacking
from managed_ort.compat.settings import (
    Defaults,
    Options,
    Setting,
    Switch,
    as_flag,
    as_text,
    count_for,
    name_for,
)

if TYPE_CHECKING:
    from managed_ort.compat.values import OrtValue

_DATA_FOLDER = "session.model_external_initializers_file_folder_path"


class _Enum(enum.IntEnum):
    """The official ones print their names, and are true even when they are 0."""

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

    intra_op_num_threads = count_for("intra_op_threads")
    inter_op_num_threads = count_for("inter_op_threads")
    execution_mode = Setting(ExecutionMode.ORT_SEQUENTIAL, ExecutionMode, "execution_mode", int)
    graph_optimization_level = Setting(
        GraphOptimizationLevel.ORT_ENABLE_ALL, GraphOptimizationLevel, "graph_optimization", int
    )
    optimized_model_filepath = name_for("optimized_model_path")
    use_deterministic_compute = Switch("deterministic_compute")
    enable_cpu_mem_arena = Switch("cpu_arena")
    enable_mem_pattern = Switch("memory_pattern")
    logid = name_for("log_id")
    enable_profiling = Setting(False, as_flag)
    profile_file_prefix = Setting("onnxruntime_profile_", as_text)

    # These change no result, and have no effect here.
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
        self._mappings: dict[str, dict[str, object]] = {}  # by managed field
        self._libraries: tuple[str, ...] = ()

    def add_session_config_entry(self, key: str, value: str, /) -> None:
        """Set a raw configuration entry."""
        self._add_entry(key, value)

    def get_session_config_entry(self, key: str, /) -> str:
        """An entry that was added. Any other is a `RuntimeError`."""
        return self._entry(key)

    def add_free_dimension_override_by_name(self, name: str, size: int, /) -> None:
        """Fix the size of a named dimension."""
        self._add("free_dimensions", name, operator.index(size))

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int, /) -> None:
        """Fix the size of the dimensions with a denotation, such as `DATA_BATCH`."""
        self._add("free_dimensions_by_denotation", denotation, operator.index(size))

    def add_initializer(self, name: str, value: OrtValue, /) -> None:
        """Use a value, uncopied, for one of the model's initializers."""
        self._add("shared_initializers", name, value.numpy())

    def register_custom_ops_library(self, path: str, /) -> None:
        """Add a library of custom operators, which is loaded when a session opens."""
        self._libraries += (as_text(path),)

    def _add(self, field: str, name: str, value: object) -> None:
        entries = self._mappings.get(field, {}) | {as_text(name): value}
        self._mappings = self._mappings | {field: entries}

    def _frozen(self, *, from_bytes: bool) -> dict[str, Reflected]:
        """Every field of the managed options: the program's choices over the defaults."""
        fields = attrs.asdict(Defaults.options, recurse=False)
        fields["log_level"] = Defaults.log_level or fields["log_level"]
        fields |= self._fields()
        added: Mapping[str, Mapping[str, object]] = {**self._mappings, "config": self._config}
        for field, entries in added.items():
            fields[field] = {**fields[field], **entries}
        fields["custom_op_libraries"] = [*fields["custom_op_libraries"], *self._libraries]
        if "enable_profiling" in self._given:
            fields["profile_prefix"] = self.profile_file_prefix if self.enable_profiling else None
        folder = fields["config"].pop(_DATA_FOLDER, fields["external_data_dir"])
        fields["external_data_dir"] = folder if from_bytes else None
        return fields
