"""Options for opening a session."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Self

import attrs
import numpy as np
from numpy.typing import ArrayLike

from managed_ort._untyped import Array, UserData
from managed_ort.environment import fields
from managed_ort.environment.fields import NO_ENTRIES, Choice, Options, StrPath, flag, option
from managed_ort.environment.logs import LogLevel
from managed_ort.environment.threads import thread_count
from managed_ort.errors import InvalidArgumentError, InvalidTypeError
from managed_ort.metadata.element_types import element_type_named
from managed_ort.options.providers import Provider, to_providers
from managed_ort.options.selection import DeviceRequest, to_request
from managed_ort.values.conversion.arrays import as_array
from managed_ort.values.conversion.user_data import to_tensor


class GraphOptimization(Choice):
    """How far the runtime rewrites the graph while loading."""

    DISABLED = 0
    BASIC = 1
    EXTENDED = 2
    LAYOUT = 3
    ALL = 99


class ExecutionMode(Choice):
    """Whether independent operators run side by side."""

    SEQUENTIAL = 0
    PARALLEL = 1


class Spinning(Choice):
    """What a worker thread does when it runs out of work. True and False are `always`, `never`."""

    NEVER = 0
    ALWAYS = 1
    BRIEF = 2


def _optimization(value: object) -> GraphOptimization:
    return GraphOptimization(str(value) if isinstance(value, bool) else value)  # True is not 1


def _shared_array(value: object) -> Array:
    array = as_array(value)
    if array is None:
        raise TypeError(f"expected an array, got a {type(value).__name__}")
    tensor = to_tensor(array, element_type_named(array.dtype))
    if not isinstance(tensor, np.ndarray):
        raise TypeError(f"{array.dtype.name} arrays cannot be shared")
    return tensor


def _optimizer(value: object) -> str:
    if not (name := fields.text(value)).replace(":", "_").isidentifier():
        raise ValueError(f"{name!r} is no optimiser's name. Give several as a list")
    return name


def _file_contents(value: UserData) -> Array:
    try:
        buffer = memoryview(value)
    except (TypeError, ValueError):
        raise TypeError(f"expected bytes or a buffer, got a {type(value).__name__}") from None
    return np.frombuffer(buffer if buffer.c_contiguous else buffer.tobytes(), np.uint8)


def _identities(arrays: Mapping[str, object]) -> frozenset[tuple[str, int]]:
    return frozenset((name, id(array)) for name, array in arrays.items())


_sizes = fields.mapping_of(fields.integer(0, 2**63 - 1))


@attrs.frozen(kw_only=True, repr=False, slots=False)
class SessionOptions(Options):
    """Settings for a session, checked when they are made. `attrs.evolve` makes a changed copy."""

    providers: Sequence[str | Provider | tuple[str, Mapping[str, object]]] | None = option(
        to_providers
    )
    """Providers in priority order. The default is the CPU."""
    device: DeviceRequest | None = option(to_request)
    """Instead of `providers`: a kind, a `Device`, a list of them, a policy or a function."""
    cpu_fallback: bool = option(flag, True)
    """Whether single nodes may run on the CPU when another provider is in use."""

    intra_op_threads: int | None = option(thread_count)
    """Threads that share one operator's work. The default is the cores the process may use."""
    inter_op_threads: int | None = option(thread_count)
    """Threads that run operators side by side, in the parallel execution mode."""
    spinning: Spinning | str | bool = option(Spinning, Spinning.BRIEF)
    """Whether idle workers spin for 200 microseconds, always or never."""
    execution_mode: ExecutionMode | str = option(ExecutionMode, ExecutionMode.SEQUENTIAL)
    """Sequential or parallel."""

    graph_optimization: GraphOptimization | str = option(_optimization, GraphOptimization.ALL)
    """How far to optimise the graph."""
    disabled_optimizers: Sequence[str] = option(fields.tuple_of(_optimizer), ())
    """Optimisers and rewrite rules to leave out, by the runtime's names, as `"ConstantFolding"`."""
    free_dimensions: Mapping[str, int] = option(_sizes, NO_ENTRIES)
    """Fixed sizes for named dimensions."""
    free_dimensions_by_denotation: Mapping[str, int] = option(_sizes, NO_ENTRIES)
    """Fixed sizes for dimensions with a denotation, such as `DATA_BATCH`."""
    strict_shape_inference: bool = option(flag, False)
    """Whether to refuse a model whose declared shapes contradict the inferred ones."""
    cast_chain_elimination: bool = option(flag, False)
    """Whether to merge chains of casts, which can change rounding."""
    deterministic_compute: bool = option(flag, False)
    """Whether to prefer kernels that give the same bits on every run."""
    extra_outputs: Sequence[str] = option(fields.tuple_of(fields.text), ())
    """Tensors of the main graph to give as outputs too, after the model's own."""
    optimized_model_path: StrPath | None = option(fields.path)
    """Where to save the optimised graph."""
    cache_dir: StrPath | None = option(fields.path)
    """A folder that keeps optimised models, for fast starts and shared weights on the CPU."""

    cpu_arena: bool = option(flag, True)
    """Whether to keep freed CPU memory for the next run."""
    memory_pattern: bool = option(flag, True)
    """Whether to plan one allocation for each set of input shapes."""
    shared_initializers: Mapping[str, ArrayLike] = option(
        fields.mapping_of(_shared_array), NO_ENTRIES, compare=_identities
    )
    """Arrays to use, uncopied, for the model's initializers. Do not change them afterwards.

    Sessions that are given the same arrays also share their pre-packed forms. Only the CPU
    provider can use values other than the model's own.
    """

    external_data_dir: StrPath | None = option(fields.path)
    """Where the model's external data is. The default is beside a path, and nowhere for bytes."""
    external_data: Mapping[str, UserData] = option(
        fields.mapping_of(_file_contents), NO_ENTRIES, compare=_identities
    )
    """Instead of files: the bytes of each location that the model names. A session keeps none."""
    allow_external_data: bool = option(flag, True)
    """Whether the model may refer to other files at all."""
    allow_ort_format: bool = option(flag, True)
    """Whether to accept the runtime's own `.ort` format as well as ONNX."""
    allow_compilation: bool = option(flag, True)
    """Whether a provider may compile the model while loading."""
    custom_op_libraries: Sequence[StrPath] = option(fields.tuple_of(fields.path), ())
    """Shared libraries of custom operators."""

    log_id: str | None = option(fields.text)
    """A label for this session's log records."""
    log_level: LogLevel | str | None = option(LogLevel)
    """The least severity to log; the default is the environment's."""
    log_verbosity: int | None = option(fields.integer())
    """Detail at the verbose level, in debug builds of the runtime."""
    profile_prefix: StrPath | None = option(fields.path)
    """Record a trace in a file whose path starts with this; see `end_profiling`."""
    config: Mapping[str, object] = option(fields.mapping_of(fields.setting), NO_ENTRIES)
    """Raw session configuration entries. They win over those that other fields imply."""

    def __attrs_post_init__(self) -> None:
        if self.providers and self.device:
            raise InvalidArgumentError("give providers or device, not both")
        if self.external_data and self.external_data_dir:
            raise InvalidArgumentError("give external_data or external_data_dir, not both")
        if self.external_data_dir and not self.allow_external_data:
            raise InvalidArgumentError("external_data_dir needs allow_external_data=True")

    def _without_buffers(self) -> Self:
        """For a session to keep."""
        return attrs.evolve(self, external_data={}) if self.external_data else self

    @classmethod
    def hardened(cls, **changes: UserData) -> Self:
        """Options for a model from a less trusted source. They narrow exposure, and are no sandbox.

        ONNX format only, no graph optimisation, no compilation, no external files, one thread,
        and no CPU fallback when a device or provider is named. Keywords set or override fields.
        """
        named = bool(changes.get("device") or changes.get("providers"))
        narrow: dict[str, UserData] = {
            "allow_ort_format": False,
            "graph_optimization": GraphOptimization.DISABLED,
            "allow_compilation": False,
            "allow_external_data": False,
            "intra_op_threads": 1,
            "inter_op_threads": 1,
            "cpu_fallback": not named,
        }
        return cls(**narrow | changes)


_DEFAULTS = SessionOptions()


def session_options(given: object) -> SessionOptions:
    if not isinstance(given, SessionOptions | None):
        kind = f"{type(given).__module__}.{type(given).__name__}"
        raise InvalidTypeError(f"options: expected managed_ort.SessionOptions, got {kind}")
    return given or _DEFAULTS
