"""Mutable options, which remember what the program has set and make frozen ones of it."""

from __future__ import annotations

import enum
import operator
import os
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, ClassVar, Generic, TypeVar

import managed_ort
from managed_ort import CancellationToken, LogLevel
from managed_ort._untyped import Reflected, UserData
from managed_ort.compat import failures, lacking

if TYPE_CHECKING:
    from managed_ort.compat.values import OrtValue

T = TypeVar("T")
_DATA_FOLDER = "session.model_external_initializers_file_folder_path"


class Defaults:
    """What lies beneath a program's own options."""

    options: ClassVar = managed_ort.SessionOptions()  # from `install`
    log_level: ClassVar[LogLevel | None] = None  # from `set_default_logger_severity`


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


class _Setting(Generic[T]):
    """An attribute of the official options, and the managed `field` that it sets, if any.

    `convert` gives the field's value, or None for "as the default has it", such as 0 threads.
    """

    def __init__(
        self,
        default: T,
        check: Callable[[UserData], T],
        field: str | None = None,
        convert: Callable[[T], object] = lambda value: value,
    ) -> None:
        self.default, self.check, self.field, self.convert = default, check, field, convert

    def __set_name__(self, _owner: type, name: str) -> None:
        self.name = name

    def __get__(self, options: _Options | None, _owner: object = None) -> T:
        value: T = options._given.get(self.name, self.default) if options else self.default
        return value

    def __set__(self, options: _Options, value: T) -> None:
        try:
            options._given = options._given | {self.name: self.check(value)}
        except (TypeError, ValueError) as error:
            raise TypeError(f"{self.name}: {error}") from None


def _flag(value: object) -> bool:
    if not hasattr(value, "__bool__"):  # such as the text "False"
        raise TypeError(f"expected True or False, got {value!r}")
    return bool(value)


def _text(value: object) -> str:
    if not isinstance(value, str | bytes | os.PathLike):
        raise TypeError(f"expected a str, got {value!r}")
    return os.fsdecode(value)


class _Switch(_Setting[bool]):
    """A session's flag. Programs act on what they read, so it reads as `install` has it."""

    def __init__(self, field: str) -> None:
        self.check, self.field, self.convert = _flag, field, bool

    @property
    def default(self) -> bool:  # type: ignore[override]
        return bool(getattr(Defaults.options, self.field or ""))


def _count(field: str) -> _Setting[int]:
    return _Setting(0, operator.index, field, lambda count: count if count > 0 else None)


def _name(field: str) -> _Setting[str]:
    return _Setting("", _text, field, lambda text: text or None)


class _Options:
    """What both kinds share. A change replaces a dict, so a shallow copy is independent."""

    __slots__ = ("__weakref__", "_config", "_given")

    log_severity_level = _Setting(-1, operator.index, "log_level", lambda n: None if n == -1 else n)
    log_verbosity_level = _count("log_verbosity")

    def __init__(self) -> None:
        self._given: dict[str, Reflected] = {}
        self._config: dict[str, str] = {}

    def _add_entry(self, key: str, value: str) -> None:
        self._config = self._config | {_text(key): _text(value)}

    def _entry(self, key: str) -> str:
        if key not in self._config:
            raise RuntimeError(f"{type(self).__name__} does not have configuration with key: {key}")
        return self._config[key]

    def _fields(self) -> dict[str, Reflected]:
        """The managed fields that the program has set."""
        fields = {}
        for owner in type(self).__mro__:
            for name, setting in vars(owner).items():
                if isinstance(setting, _Setting) and setting.field and name in self._given:
                    fields[setting.field] = setting.convert(self._given[name])
        return {field: value for field, value in fields.items() if value is not None}


class SessionOptions(_Options):
    """Settings for a session, which it reads when it opens."""

    __slots__ = ("_libraries", "_mappings")

    intra_op_num_threads = _count("intra_op_threads")
    inter_op_num_threads = _count("inter_op_threads")
    execution_mode = _Setting(ExecutionMode.ORT_SEQUENTIAL, ExecutionMode, "execution_mode", int)
    graph_optimization_level = _Setting(
        GraphOptimizationLevel.ORT_ENABLE_ALL, GraphOptimizationLevel, "graph_optimization", int
    )
    optimized_model_filepath = _name("optimized_model_path")
    use_deterministic_compute = _Switch("deterministic_compute")
    enable_cpu_mem_arena = _Switch("cpu_arena")
    enable_mem_pattern = _Switch("memory_pattern")
    logid = _name("log_id")
    enable_profiling = _Setting(False, _flag)
    profile_file_prefix = _Setting("onnxruntime_profile_", _text)

    # These change no result, and have no effect here.
    enable_mem_reuse = _Setting(True, _flag)
    execution_order = _Setting(ExecutionOrder.DEFAULT, ExecutionOrder)
    use_per_session_threads = _Setting(True, _flag)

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
        self._libraries += (_text(path),)

    def _add(self, field: str, name: str, value: object) -> None:
        entries = self._mappings.get(field, {}) | {_text(name): value}
        self._mappings = self._mappings | {field: entries}

    def _frozen(self, *, from_bytes: bool) -> dict[str, Reflected]:
        """Every field of the managed options: the program's choices over the defaults."""
        # `attrs.asdict` would cost every start the import of attrs.
        fields = {**vars(Defaults.options)}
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


class LoraAdapter:
    """LoRA weights, for `RunOptions.add_active_adapter`."""

    managed: managed_ort.LoraAdapter | None = None

    def Load(self, path: str, /) -> None:
        """Read a `.onnx_adapter` file."""
        with failures.as_runtime_error:
            self.managed = managed_ort.LoraAdapter(path)


class RunOptions(_Options):
    """Settings for runs. Any thread may set `terminate` to stop those that were given this."""

    __slots__ = ("_made", "_token")

    logid = _name("tag")
    only_execute_path_to_fetches = _Setting(False, _flag)  # it has no effect here

    def __init__(self) -> None:
        super().__init__()
        self._token = CancellationToken()
        self._made: tuple[object, object, managed_ort.RunOptions] | None = None

    @property
    def terminate(self) -> bool:
        """While this is true, runs in flight and later ones raise `Fail`."""
        return self._token.cancelled

    @terminate.setter
    def terminate(self, value: bool) -> None:
        if _flag(value):
            self._token.cancel()
        elif self._token.cancelled:
            self._token = CancellationToken()

    def add_active_adapter(self, adapter: LoraAdapter, /) -> None:
        """Run with a LoRA adapter, beside any that were added before."""
        if not isinstance(adapter, LoraAdapter) or adapter.managed is None:
            raise TypeError(f"expected a LoraAdapter that has loaded a file, got {adapter!r:.60}")
        self._given = self._given | {
            "adapters": [*self._given.get("adapters", ()), adapter.managed]
        }

    def add_run_config_entry(self, key: str, value: str, /) -> None:
        """Set a raw configuration entry."""
        self._add_entry(key, value)

    def get_run_config_entry(self, key: str, /) -> str:
        """An entry that was added. Any other is a `RuntimeError`."""
        return self._entry(key)


def frozen_for_run(options: RunOptions | None) -> managed_ort.RunOptions | None:
    """The managed form, which is made again only after a change."""
    if options is None:
        return None
    if not isinstance(options, RunOptions):
        raise TypeError(f"run_options: expected RunOptions, got {options!r:.60}")
    given, config, token, made = options._given, options._config, options._token, options._made
    if made and made[0] is given and made[1] is config and made[2].cancellation is token:
        return made[2]
    with failures.as_runtime_error:
        frozen = managed_ort.RunOptions(
            **options._fields(),
            adapters=given.get("adapters", ()),
            config=config,
            cancellation=token,
        )
    options._made = given, config, frozen
    return frozen
