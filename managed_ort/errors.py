"""The library's errors, and the helpers for their messages and tracebacks."""

import contextlib
import difflib
import functools
import inspect
from collections.abc import Awaitable, Callable, Iterable
from typing import ParamSpec, TypeVar, cast

P = ParamSpec("P")
T = TypeVar("T")
E = TypeVar("E", bound="OnnxRuntimeError")


class OnnxRuntimeError(Exception):
    """The base of every error that this library raises.

    Attributes:
        code: The runtime's own `OrtErrorCode`, or None if the error did not come from the runtime.
        runtime_message: The runtime's full text, with the place in its source code, or None.
        subject: What the error concerns, such as `input 'x'`, if its message starts with that.

    Example:
        >>> with InferenceSession("model.onnx") as session:
        ...     try:
        ...         session.run({"x": np.ones((1, 4), np.int8)})
        ...     except OnnxRuntimeError as error:
        ...         print(error.subject)
        input 'x'
    """

    code: int | None = None
    runtime_message: str | None = None
    subject: str | None = None


class InvalidArgumentError(OnnxRuntimeError, ValueError):
    """An input, output name or option cannot be used as given."""


class InvalidTypeError(InvalidArgumentError, TypeError):
    """An argument has the wrong Python type or element type."""


class ObjectDisposedError(OnnxRuntimeError, ValueError):
    """The object was closed, or its contents were moved to another owner."""


class ModelNotFoundError(OnnxRuntimeError, FileNotFoundError):
    """There is no model file at the path."""


class InvalidModelError(OnnxRuntimeError):
    """The model is damaged, or uses something that this runtime cannot load."""


class LibraryError(OnnxRuntimeError):
    """The ONNX Runtime library is missing, unloadable or too old."""


class ProviderUnavailableError(OnnxRuntimeError):
    """No provider or device that was asked for can run the model.

    Attributes:
        reasons: Why each provider was skipped, if a session found none that it could use.
    """

    reasons: tuple[str, ...] = ()


class RunCancelledError(OnnxRuntimeError):
    """A `CancellationToken` stopped the run."""


class RunTimeoutError(OnnxRuntimeError, TimeoutError):
    """The run took longer than its `timeout`."""


# MemoryError comes first, or `tblib`, which Dask uses to pickle errors, could not rebuild this one.
class MemoryLimitError(MemoryError, OnnxRuntimeError):
    """A run or a model needs more than the `arena_limit` of `OrtEnv.configure` has left."""


class QueueFullError(OnnxRuntimeError):
    """A `Batcher` has as many requests waiting as its `max_waiting` allows."""


class ForkError(OnnxRuntimeError):
    """Something made before a `fork` cannot be used in the child."""


def about(subject: str, error: E) -> E:
    """Start an error's message with the input, option or file that it concerns, and return it."""
    error.args = (f"{subject}: {error}",)
    error.subject = subject
    return error


def in_place_of(original: OnnxRuntimeError, clearer: E) -> E:
    """Copy the runtime's code and message to an error that explains them, and return that one."""
    clearer.code = original.code
    clearer.runtime_message = original.runtime_message
    return clearer


def clears_frames(function: Callable[P, T]) -> Callable[P, T]:
    """Decorate a public function, so that a stored exception from it holds no native memory.

    A traceback keeps the local variables of every frame that it passed through. A program that
    logs or keeps the exception would thus keep a closed session alive.
    """

    @functools.wraps(function)
    def wrapper(*arguments: P.args, **keywords: P.kwargs) -> T:
        try:
            return function(*arguments, **keywords)
        except BaseException as error:
            del arguments, keywords
            clear_our_frames(error)
            raise

    @functools.wraps(function)
    async def async_wrapper(*arguments: P.args, **keywords: P.kwargs) -> object:
        try:
            return await cast("Awaitable[object]", function(*arguments, **keywords))
        except BaseException as error:
            del arguments, keywords
            clear_our_frames(error)
            raise

    is_async = inspect.iscoroutinefunction(function)
    return cast("Callable[P, T]", async_wrapper if is_async else wrapper)


def clear_our_frames(error: BaseException) -> None:
    """Clear the library's own variables from a traceback, where they would hold native memory."""
    link: BaseException | None = error
    while link:
        entry = link.__traceback__
        while entry:
            if entry.tb_frame.f_globals.get("__name__", "").startswith("managed_ort."):
                with contextlib.suppress(RuntimeError):  # it is still running
                    entry.tb_frame.clear()
            entry = entry.tb_next
        link = link.__context__


def printable(text: str) -> str:
    """Escape the characters that a terminal would act on instead of showing."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def listing(names: Iterable[object], most: int = 30) -> str:
    """Quote names for a message, without letting a large model flood it."""
    quoted = [repr(name) for name in names]
    more = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + more


def closest(name: object, valid: Iterable[str]) -> str | None:
    """The valid name that a mistaken one most resembles, in any letter case."""
    by_lower_case = {candidate.lower(): candidate for candidate in valid}
    found = difflib.get_close_matches(str(name).lower(), by_lower_case, n=1)
    return by_lower_case[found[0]] if found else None


def unknown_name(kind: str, name: object, valid: Iterable[str]) -> str:
    """The message for an unknown name. It suggests the closest valid name, and lists them all."""
    valid = list(valid)
    near = closest(name, valid)
    hint = "." if near is None else f"; did you mean {near!r}?"
    return f"unknown {kind} {name!r}{hint} Valid: {listing(valid) or 'none'}"
