"""The one entrance to the engine. `run`, `run_async`, bindings and prepared runs all end here.

The one exception is the replay, which makes its brief calls itself.
"""

import re

from managed_ort._native.functions import error_of
from managed_ort.errors import InvalidArgumentError, MemoryLimitError, OnnxRuntimeError
from managed_ort.execution import interrupts
from managed_ort.execution.control import RunControl
from managed_ort.execution.request import BRIEF_NANOSECONDS, Request
from managed_ort.execution.signature import fits
from managed_ort.values.kinds.payload import Payload, summary

_OVER_THE_LIMIT = r"Available memory of \d+ is smaller than requested bytes of (\d+)"


def execute(request: Request, control: RunControl | None) -> list[Payload]:
    """Run the model once. Each numeric output views the memory that the engine wrote.

    A run that keeps the GIL is over before a signal, a fork or the exit can happen, so it needs
    no guard against them.
    """
    try:
        if request.ready and control is None:  # a binding with nothing to load or to collect
            function, arguments = request.ready
            if status := function(*arguments):
                raise error_of(status)
            return request.targets.all_filled  # type: ignore[union-attr, return-value]
        if control and control.serials != request.signature.serials:
            request = request.adapted(control)
        call = request.load()
        if request.fastest < BRIEF_NANOSECONDS and (not control or control.allows_a_brief_run()):
            function, arguments = call.brief
            if status := function(*arguments):
                raise error_of(status)
        else:
            elapsed = interrupts.guard(call, control, request)
            if elapsed < request.fastest and request.fixed_cost:
                request.fastest = elapsed
    except OnnxRuntimeError as error:
        raise explain(error, request) from None
    targets = request.targets
    outputs = targets.deliver(call) if targets else request.signature.collect(call)
    request.unload(call)
    return outputs


def explain(error: OnnxRuntimeError, request: Request) -> OnnxRuntimeError:
    """Shapes are checked by the engine, so they cost nothing here until a run has failed."""
    model = request.signature.model
    if model.arena.limit and (found := re.search(_OVER_THE_LIMIT, str(error))):
        model.trim()  # or the regions that this run made the arena take would stand in the way
        return MemoryLimitError(
            f"the run needs {int(found[1]):,} more bytes in one piece, which would take the "
            f"shared arena past its arena_limit of {model.arena.limit:,}"
        )._in_place_of(error)
    better = request.targets and request.targets.explain(str(error))
    if isinstance(error, InvalidArgumentError):
        for node, given in zip(request.signature.inputs, request.inputs, strict=True):
            if not fits(given.shape, node):
                better = f"input {node.name!r}: expected {node.type_name}, got {summary(given)}"
                break
    return InvalidArgumentError(better)._in_place_of(error) if better else error
