"""Stopping a load, by the same means as a run: a timeout, Ctrl-C, or a cancelled task."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeVar

from managed_ort._native import api
from managed_ort._native.handles import Handle
from managed_ort.errors import RunCancelledError, RunTimeoutError
from managed_ort.execution import interrupts
from managed_ort.execution.control import RunControl
from managed_ort.loading import opening

T = TypeVar("T")
# How `open_async` hands its control to the constructor, since a subclass's has no parameter for it.
offered: ContextVar["LoadControl | None"] = ContextVar("offered", default=None)


class _Stopped(BaseException):
    """No failure of the model's, a provider's or the cache's, so nothing on the way handles it."""


class LoadControl(RunControl):
    """The runtime looks at its flag between the stages of a load."""

    __slots__ = ("_loading",)

    def __init__(self, timeout: object) -> None:
        super().__init__(None, timeout)
        self._loading: Handle | None = None  # the OrtSessionOptions of the load in flight

    @classmethod
    def for_constructor(cls, timeout: object) -> "LoadControl":
        """That of `open_async`, unless this session has a timeout of its own."""
        return (offered.get() if timeout is None else None) or cls(timeout)

    def stop(self, reason: type[BaseException]) -> None:
        self.reason = self.reason or reason
        if options := self._loading:
            api.SessionOptionsSetLoadCancellationFlag(options, True)

    def guarded(self, load: Callable[[], T]) -> T:
        try:
            return interrupts.guard_long_work(LoadControl._supervise, load, self)
        except _Stopped:
            pass
        if self.reason is RunTimeoutError:
            raise RunTimeoutError("opening the model took longer than its timeout")
        raise (self.reason or RunCancelledError)()

    def _supervise(self, load: Callable[[], T]) -> T:
        try:
            self.watch(self)
        except (RunTimeoutError, RunCancelledError) as error:
            self.stop(type(error))
        token = opening.on_native_load.set(self._on_native_load)
        try:
            self._on_native_load(None)
            return load()
        finally:
            self._loading = None
            opening.on_native_load.reset(token)

    def _on_native_load(self, options: Handle | None) -> None:
        """Called with the options just before each native load, and with None after it."""
        self._loading = options  # first, so that a `stop` either finds them or is seen here
        if self.reason:
            raise _Stopped
