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
    """Stops the runs that were given it, from any thread. Once cancelled, it stays so."""

    def __init__(self) -> None:
        self._cancelled = False
        self._runs: WeakBag[Cancellable] = WeakBag()

    @property
    def cancelled(self) -> bool:
        """Whether `cancel` was called."""
        return self._cancelled

    def cancel(self) -> None:
        """Make current and later runs raise `RunCancelledError` when their operator ends."""
        # A run joins `_runs` before it reads the flag, so neither order can miss it.
        self._cancelled = True
        for run in self._runs.members():
            run.cancel(RunCancelledError)

    def _stops(self, run: Cancellable) -> None:
        self._runs.add(run)

    def __reduce__(self) -> NoReturn:
        raise InvalidTypeError("a CancellationToken works within one process, and cannot be copied")


def _token(value: object) -> CancellationToken:
    if not isinstance(value, CancellationToken):
        raise TypeError(f"expected a CancellationToken, got {value!r}")
    return value


def _adapter(value: object) -> "LoraAdapter":
    if not isinstance(value, LoraAdapter):
        raise TypeError(f"expected a LoraAdapter, got {value!r:.60}")
    return value


@attrs.frozen(kw_only=True, repr=False, slots=False)
class RunOptions(Options):
    """Settings for a run. One object can serve many runs, on any thread."""

    tag: str | None = option(fields.text)
    """A label for this run's log records."""
    log_level: LogLevel | str | None = option(LogLevel)
    """The least severity to log; the default is the session's."""
    log_verbosity: int | None = option(fields.integer())
    """Detail at the verbose level, in debug builds of the runtime."""
    shrink_arena: bool = option(fields.flag, False)
    """Give the CPU arena's unused memory back when the run ends, as after a peak."""
    adapters: "Sequence[LoraAdapter]" = option(fields.tuple_of(_adapter), ())
    """LoRA adapters to run with. They are borrowed, and no two may have the same parameter."""
    profile_prefix: fields.StrPath | None = option(fields.path)
    """Write a trace of this run, to a file whose path starts with this. It needs runtime 1.25."""
    config: Mapping[str, object] = option(fields.mapping_of(fields.setting), NO_ENTRIES)
    """Raw run configuration entries."""
    cancellation: CancellationToken | None = option(_token)
    """A token that stops the run. It is left out when the options are pickled."""

    @cached_property
    def _is_for_one_run(self) -> bool:
        """Whether it has settings that neither a merged nor a brief run can honour."""
        settings = self.tag, self.log_level, self.log_verbosity, self.profile_prefix
        return settings != (None,) * 4 or self.shrink_arena or len(self.config) > 0

    def __copy__(self) -> "RunOptions":
        return self  # frozen; and a copy made through `__reduce__` would lose the token

    def __deepcopy__(self, _: object) -> "RunOptions":
        return self

    def __reduce__(self) -> tuple[Reflected, ...]:
        return _restore, (attrs.asdict(self, recurse=False) | {"cancellation": None},)


def _restore(state: dict[str, Reflected]) -> RunOptions:
    return RunOptions(**state)
