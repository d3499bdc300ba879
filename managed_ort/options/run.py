"""Options for one run."""

from collections.abc import Mapping, Sequence
from typing import NoReturn

import attrs

from managed_ort._cached import cached_property
from managed_ort._untyped import Reflected
from managed_ort._weak import WeakBag
from managed_ort.environment import fields
from managed_ort.environment.fields import NO_ENTRIES, Options, option
from managed_ort.environment.logs import LogLevel
from managed_ort.environment.process import Cancellable
from managed_ort.errors import InvalidTypeError, RunCancelledError
from managed_ort.values.adapter import LoraAdapter


class CancellationToken:
    """Cancels runs from any thread. Give it to them in `RunOptions(cancellation=token)`.

    One token can serve many runs. It cannot be reset, so make a new one after `cancel`.

    Example:
        >>> token = CancellationToken()
        >>> token.cancel()
        >>> with InferenceSession("model.onnx") as session:
        ...     try:
        ...         session.run({"x": [[1, 2, 3, 4]]}, options=RunOptions(cancellation=token))
        ...     except RunCancelledError:
        ...         print("cancelled")
        cancelled
    """

    def __init__(self) -> None:
        self._cancelled = False
        self._runs: WeakBag[Cancellable] = WeakBag()

    @property
    def cancelled(self) -> bool:
        """Whether `cancel` was called."""
        return self._cancelled

    def cancel(self) -> None:
        """Make the current and all later runs that have this token raise `RunCancelledError`.

        It returns at once. A run that is under way stops when its current operator has finished.
        """
        # A run that starts at this moment adds itself to `_runs` and then reads the flag. We do
        # the two in the opposite order, so at least one side sees the other.
        self._cancelled = True
        for run in self._runs.members():
            run.cancel(RunCancelledError)

    def _add_run(self, run: Cancellable) -> None:
        """Have `cancel` reach this run, for as long as the object is alive."""
        self._runs.add(run)

    def __reduce__(self) -> NoReturn:
        raise InvalidTypeError("a CancellationToken works within one process, and cannot be copied")


def _token(value: object) -> CancellationToken:
    if not isinstance(value, CancellationToken):
        raise TypeError(f"expected a CancellationToken, got {value!r}")
    return value


def _adapter(value: object) -> LoraAdapter:
    if not isinstance(value, LoraAdapter):
        raise TypeError(f"expected a LoraAdapter, got {value!r:.60}")
    return value


@attrs.frozen(kw_only=True, eq=False, repr=False, slots=False)
class RunOptions(Options):
    """Settings for a run. All are keywords, and all are optional.

    The object is frozen, and can serve many runs on any thread. There is nothing to close.

    Attributes:
        tag: A label for this run's log records.
        log_level: The least severity to log. The default is the session's.
        log_verbosity: How much detail the verbose level has, in debug builds of the runtime.
        shrink_arena: Whether to give the CPU arena's unused memory back when the run ends. Use it
            for an unusually large request.
        adapters: The LoRA adapters to run with. You still own them. No two may have the same
            parameter.
        profile_prefix: Records a trace of this run, in a file whose path starts with this. It needs
            runtime 1.25.
        config: Raw entries for the runtime's run configuration.
        cancellation: A token that can cancel the run. It is left out when the options are pickled.

    Raises:
        InvalidArgumentError: A keyword is unknown, or its value has the wrong type or range.

    Example:
        >>> options = RunOptions(tag="request 17", shrink_arena=True)
        >>> with InferenceSession("model.onnx") as session:
        ...     session.run({"x": [[1, 2, 3, 4]]}, options=options)["y"].numpy()
        array([[2., 4., 6., 8.]], dtype=float32)
    """

    tag: str | None = option(fields.text)
    log_level: LogLevel | str | None = option(LogLevel)
    log_verbosity: int | None = option(fields.integer())
    shrink_arena: bool = option(fields.flag, False)
    adapters: Sequence[LoraAdapter] = option(fields.tuple_of(_adapter), ())
    profile_prefix: fields.StrPath | None = option(fields.path)
    config: Mapping[str, object] = option(fields.mapping_of(fields.setting), NO_ENTRIES)
    cancellation: CancellationToken | None = option(_token)

    @cached_property
    def _has_native_settings(self) -> bool:
        """Whether any field must be passed to the runtime, apart from the LoRA adapters.

        Such a run needs an OrtRunOptions of its own, and is never merged with another.
        """
        optional = self.tag, self.log_level, self.log_verbosity, self.profile_prefix
        return any(each is not None for each in optional) or self.shrink_arena or bool(self.config)

    def __copy__(self) -> "RunOptions":
        # The default would copy through `__reduce__`, which drops the token.
        return self

    def __deepcopy__(self, _: object) -> "RunOptions":
        return self

    def __reduce__(self) -> tuple[Reflected, ...]:
        return _restore, (attrs.asdict(self, recurse=False) | {"cancellation": None},)


def _restore(state: dict[str, Reflected]) -> RunOptions:
    return RunOptions(**state)
