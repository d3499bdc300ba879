"""Calling a function when an object's last reference goes, without losing a Ctrl-C."""

import _thread
import itertools
import os
import sys
from collections.abc import Callable, Iterator


def on_drop(action: Callable[[], None]) -> object:
    """Return an object that calls `action` when it is dropped.

    Put it in a handle's `keeps` to be told when that handle has been released. The action is
    skipped in a forked child, and while Python shuts down.

    The object is a paused generator, and not a class with `__del__`. Python handles a pending
    Ctrl-C before a function's first line, where `__del__` could not catch it, and would then
    discard it. A generator resumes inside its `try`, so it can catch the Ctrl-C and pass it on.
    """
    generator = _call_when_closed(action, os.getpid(), sys.is_finalizing)
    next(generator)
    return generator


def _call_when_closed(
    action: Callable[[], None], pid: int, is_finalizing: Callable[[], bool]
) -> Iterator[None]:
    try:
        try:
            yield
        except GeneratorExit:
            if not is_finalizing() and pid == os.getpid():
                action()
    except KeyboardInterrupt:
        # No exception can leave a finaliser, so we press Ctrl-C again for the code that runs next.
        # Python handles signals after a plain call, which would raise it in here once more. It
        # does not do so after unpacking an iterator.
        (_,) = itertools.starmap(_thread.interrupt_main, [()])
