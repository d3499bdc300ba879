"""Turning a failed run into an error that names its cause."""

import re

from managed_ort._native.functions import error_of
from managed_ort.environment import logs
from managed_ort.errors import InvalidArgumentError, MemoryLimitError, OnnxRuntimeError, in_place_of
from managed_ort.execution.request import Request
from managed_ort.execution.signature import fits
from managed_ort.values.kinds.payload import summary

_OVER_THE_LIMIT = r"Available memory of \d+ is smaller than requested bytes of (\d+)"


def run_error(status: int, request: Request) -> OnnxRuntimeError:
    """The exception for the OrtStatus of a failed run. Every way to run a model ends here."""
    error = error_of(status)
    logs.flush(error)
    clearer = _memory_limit_error(error, request) or _shape_error(error, request)
    return in_place_of(error, clearer) if clearer else error


def _memory_limit_error(error: OnnxRuntimeError, request: Request) -> OnnxRuntimeError | None:
    session = request.signature.session
    found = re.search(_OVER_THE_LIMIT, str(error))
    if not (session.arena.limit and found):
        return None
    # The failed run has made the arena grow. Those regions would count against the next run.
    session.trim()
    return MemoryLimitError(
        f"the run needs {int(found[1]):,} more bytes in one piece, which would take the "
        f"shared arena past its arena_limit of {session.arena.limit:,}"
    )


def _shape_error(error: OnnxRuntimeError, request: Request) -> OnnxRuntimeError | None:
    """The runtime checks every shape, so we look for the wrong one only after a failure."""
    if isinstance(error, InvalidArgumentError):
        for node, given in zip(request.signature.inputs, request.inputs, strict=True):
            if not fits(given.shape, node):
                return InvalidArgumentError(
                    f"input {node.name!r}: expected {node.type_name}, got {summary(given)}"
                )
    wrong_buffer = request.targets and request.targets.explain(str(error))
    return InvalidArgumentError(wrong_buffer) if wrong_buffer else None
