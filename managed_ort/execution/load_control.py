"""LoadControl: cancelling a load by a timeout, by Ctrl-C, or with its asyncio task."""

import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeVar

from managed_ort._native import api
from managed_ort._native.handles import Handle
from managed_ort.errors import RunCancelledError, RunTimeoutError
from managed_ort.execution import interrupts
from managed_ort.execution.control import Reason, RunControl
from managed_ort.loading import creation

T = TypeVar("T")

# `open_async` calls the constructor of a session's class on a worker thread. A subclass's
# constructor has no parameter for the control, so the control travels in this variable.
control_of_open_async: ContextVar["LoadControl | None"] = ContextVar("control", default=None)


class _LoadCancelled(BaseException):
    """Raised inside a load that is cancelled.

    It derives from BaseException so that provider fallback and cache recovery do not catch it.
    """


class LoadControl(RunControl):
    """Sets the runtime's flag for cancelling a load, which it checks between loading steps."""

    __slots__ = ("_inner", "_session_options")

    def __init__(self, timeout: object) -> None:
        super().__init__(None, timeout)
        self._session_options: Handle | None = None  # those of the native load in flight
        self._inner: LoadControl | None = None  # see `for_constructor`

    @staticmethod
    def for_constructor(timeout: object) -> "LoadControl":
        """The control for a session's constructor. Cancelling `open_async` cancels it too."""
        control = LoadControl(timeout)
        if outer := control_of_open_async.get():
            control.deadline = min(control.deadline, outer.deadline)
            outer._inner = control  # first, so that a `cancel` either finds it or is seen below
            if outer.reason:
                control.cancel(outer.reason)
        return control

    def cancel(self, reason: Reason) -> None:
        self.reason = self.reason or reason
        if session_options := self._session_options:
            api.SessionOptionsSetLoadCancellationFlag(session_options, True)
        if inner := self._inner:
            inner.cancel(reason)

    def call(self, load: Callable[[], T]) -> T:
        """Call a function that loads a model, and raise if it is cancelled meanwhile."""
        try:
            return interrupts.call_interruptibly(self, functools.partial(self._supervise, load))
        except _LoadCancelled:
            pass  # raising outside this block drops the load's frames, and the memory they hold
        if self.reason is RunTimeoutError:
            raise RunTimeoutError("opening the model took longer than its timeout")
        raise (self.reason or RunCancelledError)()

    def _supervise(self, load: Callable[[], T]) -> T:
        try:
            self.register(self)
        except (RunTimeoutError, RunCancelledError) as error:
            self.cancel(type(error))
        token = creation.on_native_load.set(self._on_native_load)
        try:
            self._on_native_load(None)
            return load()
        finally:
            self._session_options = None
            creation.on_native_load.reset(token)

    def _on_native_load(self, session_options: Handle | None) -> None:
        """Loading calls this with its OrtSessionOptions before each native load, and None after."""
        # The order matters. A `cancel` from another thread either finds the options, or has set
        # `reason` in time for the check below.
        self._session_options = session_options
        if self.reason:
            raise _LoadCancelled
