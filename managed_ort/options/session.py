"""Options for opening a session."""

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
from managed_ort.options.raw_settings import refuse_raw_capture
from managed_ort.options.selection import DeviceRequest, to_request
from managed_ort.values.conversion.arrays import as_array
from managed_ort.values.conversion.user_data import to_tensor


class GraphOptimization(Choice):
    """How far the runtime optimises the graph while loading."""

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
    """How long an idle worker thread spins. True stands for `ALWAYS`, and False for `NEVER`."""

    NEVER = 0
    ALWAYS = 1
    BRIEF = 2


def _optimization(value: object) -> GraphOptimization:
    # True equals 1, so the enum would take it for BASIC. As text it is refused.
    return GraphOptimization(str(value) if isinstance(value, bool) else value)


def _shared_array(value: object) -> Array:
    array = as_array(value)
    if array is None:
        raise TypeError(f"expected an array, got a {type(value).__name__}")
    tensor = to_tensor(array, element_type_named(array.dtype))
    if not isinstance(tensor, np.ndarray):
        raise TypeError(f"{array.dtype.name} arrays cannot be shared")
    return tensor


def _optimizer(value: object) -> str:
    name = fields.text(value)
    if not name.replace(":", "_").isidentifier():
        raise ValueError(f"{name!r} is no optimiser's name. Give several as a list")
    return name


def _file_contents(value: UserData) -> Array:
    try:
        buffer = memoryview(value)
    except (TypeError, ValueError):
        raise TypeError(f"expected bytes or a buffer, got a {type(value).__name__}") from None
    return np.frombuffer(buffer if buffer.c_contiguous else buffer.tobytes(), np.uint8)


def _identities(arrays: Mapping[str, object]) -> frozenset[tuple[str, int]]:
    """Options are equal only if they hold the very same arrays, which are too large to compare."""
    return frozenset((name, id(array)) for name, array in arrays.items())


def _fixed_value(value: UserData) -> UserData:
    """A copy. Python's numbers stay as they are, until the input's type is known."""
    is_plain = isinstance(value, int | float | list | tuple)
    array = np.array(value) if is_plain else as_array(value)
    if array is None or array.dtype.kind not in "biuf":
        raise TypeError(f"expected numbers, got {value!r:.60}")
    return array.tolist() if is_plain else array.copy()


def _contents(values: Mapping[str, UserData]) -> frozenset[object]:
    arrays = {name: np.asarray(value) for name, value in values.items()}
    return frozenset((name, a.dtype, a.shape, a.tobytes()) for name, a in arrays.items())


def _shape(value: object) -> tuple[int | None, ...]:
    if not isinstance(value, list | tuple) or not value:
        raise TypeError(f"expected a tuple with a size or None for each axis, got {value!r:.60}")
    return tuple(None if size is None else _size(size) for size in value)


_size = fields.integer(0, 2**63 - 1)
_sizes = fields.mapping_of(_size)


@attrs.frozen(kw_only=True, eq=False, repr=False, slots=False)
class SessionOptions(Options):
    """Settings for opening a session. All are keywords, and all are optional.

    The object is frozen, is checked when it is made, and can serve any number of sessions. It holds
    nothing native, so there is nothing to close. `attrs.evolve` makes a changed copy. A field of an
    enum type also takes a member's name, in any letter case.

    Attributes:
        providers: The providers to try, in priority order. Each is a name such as `"cuda"`, a
            record such as `CudaProvider(device_id=1)`, or a `(name, options)` pair. The default is
            the CPU.
        device: Chooses providers by their hardware, in place of `providers`. It is a kind such as
            `"gpu"`, a `Device`, a list of those, a `DevicePolicy`, or a function that picks from
            the available devices.
        cpu_fallback: Whether the CPU may run the nodes that the chosen provider cannot.
        graph_capture: Whether CUDA or WebGPU records the kernels of a run whose shapes recur, and
            then launches them all at once. What cannot be captured runs in the ordinary way.
        intra_op_threads: The number of threads that share one operator's work. The default is the
            number of cores that the process may use.
        inter_op_threads: The number of threads that run operators side by side, in the parallel
            execution mode.
        spinning: How long an idle worker thread spins before it sleeps: `"brief"` (200
            microseconds), `"always"` or `"never"`.
        execution_mode: `"sequential"`, or `"parallel"` to run independent operators side by side.
        graph_optimization: How far the runtime optimises the graph: `"disabled"`, `"basic"`,
            `"extended"`, `"layout"` or `"all"`.
        rewrite: Whether to rewrite the patterns that the CPU provider runs slowly. The last bits
            of a result may then differ. See `InferenceSession.rewrites`.
        disabled_optimizers: The names of the runtime's optimisers to leave out, such as
            `"ConstantFolding"`. A name that is not exactly the runtime's is ignored.
        free_dimensions: Fixed sizes for named dimensions, such as `{"batch": 1}`. A name that the
            model lacks is ignored, so one object can serve many models.
        free_dimensions_by_denotation: Fixed sizes for dimensions with a denotation, such as
            `DATA_BATCH`.
        fixed_inputs: Values that inputs will have in every run, such as `{"sr": 16000}`. They
            become constants of the model. A run may leave such an input out, and another value is
            refused.
        input_shapes: Shapes that inputs will have in every run, such as `{"input": (None, 576)}`,
            where None leaves a size as it is. Another shape is refused. Both promises let more
            rewrites apply.
        strict_shape_inference: Whether to refuse a model whose declared shapes contradict the
            inferred ones.
        cast_chain_elimination: Whether to merge chains of casts, which can change rounding.
        deterministic_compute: Whether to prefer kernels that give the same bits on every run.
        extra_outputs: The names of tensors in the main graph that become outputs, after the model's
            own, also in a model that is saved or compiled. The model's file is never changed: the
            session holds a changed copy, without the external data, while it opens. A `.ort` file
            cannot have extra outputs.
        optimized_model_path: Where to save the optimised graph.
        cache_dir: A folder that keeps optimised models for the CPU. Later starts are then faster,
            and processes share the memory of the weights.
        cpu_arena: Whether to keep freed CPU memory for the next run.
        memory_pattern: Whether the runtime plans one allocation for all of a run's intermediate
            tensors, for each set of input shapes.
        shared_initializers: Arrays that are used, without a copy, as the initializers of those
            names. Do not change them afterwards. Sessions that are given the same arrays also share
            their pre-packed forms. Only the CPU provider can use other values than the model's own.
        external_data_dir: The folder of the model's external data. By default that is the model's
            own folder, and a model given as bytes may read no files.
        external_data: The contents of each external file that the model names, in place of files on
            disk. The session does not keep these buffers.
        allow_external_data: Whether the model may refer to other files at all.
        allow_ort_format: Whether to accept the runtime's own `.ort` format as well as ONNX.
        allow_compilation: Whether a provider may compile the model while loading.
        custom_op_libraries: Shared libraries of custom operators.
        log_id: A label for this session's log records.
        log_level: The least severity to log. The default is the environment's.
        log_verbosity: How much detail the verbose level has, in debug builds of the runtime.
        profile_prefix: Records a trace, in a file whose path starts with this. See
            `InferenceSession.end_profiling`.
        config: Raw entries for the runtime's session configuration. They win over the entries that
            other fields imply.

    Raises:
        InvalidArgumentError: A keyword is unknown, its value has the wrong type or range, or two
            fields contradict each other.

    Example:
        >>> options = SessionOptions(intra_op_threads=1, free_dimensions={"batch": 2})
        >>> with InferenceSession("model.onnx", options) as session:
        ...     session.input_metadata["x"].shape
        (2, 4)
    """

    providers: Sequence[str | Provider | tuple[str, Mapping[str, object]]] | None = option(
        to_providers
    )
    device: DeviceRequest | None = option(to_request)
    cpu_fallback: bool = option(flag, True)
    graph_capture: bool = option(flag, False)

    intra_op_threads: int | None = option(thread_count)
    inter_op_threads: int | None = option(thread_count)
    spinning: Spinning | str | bool = option(Spinning, Spinning.BRIEF)
    execution_mode: ExecutionMode | str = option(ExecutionMode, ExecutionMode.SEQUENTIAL)

    graph_optimization: GraphOptimization | str = option(_optimization, GraphOptimization.ALL)
    rewrite: bool = option(flag, True)
    disabled_optimizers: Sequence[str] = option(fields.tuple_of(_optimizer), ())
    free_dimensions: Mapping[str, int] = option(_sizes, NO_ENTRIES)
    free_dimensions_by_denotation: Mapping[str, int] = option(_sizes, NO_ENTRIES)
    fixed_inputs: Mapping[str, ArrayLike] = option(
        fields.mapping_of(_fixed_value), NO_ENTRIES, compare_by=_contents
    )
    input_shapes: Mapping[str, Sequence[int | None]] = option(fields.mapping_of(_shape), NO_ENTRIES)
    strict_shape_inference: bool = option(flag, False)
    cast_chain_elimination: bool = option(flag, False)
    deterministic_compute: bool = option(flag, False)
    extra_outputs: Sequence[str] = option(fields.tuple_of(fields.text), ())
    optimized_model_path: StrPath | None = option(fields.path)
    cache_dir: StrPath | None = option(fields.path)

    cpu_arena: bool = option(flag, True)
    memory_pattern: bool = option(flag, True)
    shared_initializers: Mapping[str, ArrayLike] = option(
        fields.mapping_of(_shared_array), NO_ENTRIES, compare_by=_identities
    )

    external_data_dir: StrPath | None = option(fields.path)
    external_data: Mapping[str, UserData] = option(
        fields.mapping_of(_file_contents), NO_ENTRIES, compare_by=_identities
    )
    allow_external_data: bool = option(flag, True)
    allow_ort_format: bool = option(flag, True)
    allow_compilation: bool = option(flag, True)
    custom_op_libraries: Sequence[StrPath] = option(fields.tuple_of(fields.path), ())

    log_id: str | None = option(fields.text)
    log_level: LogLevel | str | None = option(LogLevel)
    log_verbosity: int | None = option(fields.integer())
    profile_prefix: StrPath | None = option(fields.path)
    config: Mapping[str, object] = option(fields.mapping_of(fields.setting), NO_ENTRIES)

    def __attrs_post_init__(self) -> None:
        super().__attrs_post_init__()
        if self.providers and self.device:
            raise InvalidArgumentError("give providers or device, not both")
        if self.external_data and self.external_data_dir:
            raise InvalidArgumentError("give external_data or external_data_dir, not both")
        if self.external_data_dir and not self.allow_external_data:
            raise InvalidArgumentError("external_data_dir needs allow_external_data=True")
        refuse_raw_capture(self.config)

    def _without_buffers(self) -> Self:
        """These options without `external_data`, so that a session does not keep that alive."""
        return attrs.evolve(self, external_data={}) if self.external_data else self

    @classmethod
    def hardened(cls, **changes: UserData) -> Self:
        """Make options for a model from a less trusted source.

        They allow only the ONNX format, and no graph optimisation, rewrites, compilation or
        external files. They use one thread, and turn `cpu_fallback` off if a device or provider is
        named. This narrows what a hostile model can reach, but it is no sandbox.

        Args:
            **changes: Any fields of `SessionOptions`. They win over the settings above.

        Returns:
            New options.

        Raises:
            InvalidArgumentError: As for the constructor.

        Example:
            >>> options = SessionOptions.hardened(intra_op_threads=2)
            >>> options.allow_external_data, options.intra_op_threads
            (False, 2)
        """
        names_a_provider = bool(changes.get("device") or changes.get("providers"))
        restrictions: dict[str, UserData] = {
            "allow_ort_format": False,
            "graph_optimization": GraphOptimization.DISABLED,
            "rewrite": False,
            "allow_compilation": False,
            "allow_external_data": False,
            "intra_op_threads": 1,
            "inter_op_threads": 1,
            "cpu_fallback": not names_a_provider,
        }
        return cls(**restrictions | changes)


_DEFAULTS = SessionOptions()


def session_options(given: object) -> SessionOptions:
    """Check the `options` argument of a public function. None gives the defaults."""
    if not isinstance(given, SessionOptions | None):
        kind = f"{type(given).__module__}.{type(given).__name__}"
        raise InvalidTypeError(f"options: expected managed_ort.SessionOptions, got {kind}")
    return given or _DEFAULTS
