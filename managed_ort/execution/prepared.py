"""PreparedRun: one call, made again and again over fixed buffers."""

import itertools
import operator
from collections.abc import Mapping, Sequence
from typing import cast

import numpy as np

from managed_ort._native import api
from managed_ort._untyped import Array
from managed_ort.errors import (
    InvalidArgumentError,
    InvalidTypeError,
    OnnxRuntimeError,
    clear_our_frames,
)
from managed_ort.execution import naming
from managed_ort.execution.binding import Binding
from managed_ort.execution.buffers import Buffers
from managed_ort.execution.dispatcher import Dispatcher
from managed_ort.execution.request import Request
from managed_ort.execution.runner import execute
from managed_ort.execution.session_user import SessionUser
from managed_ort.execution.targets import Targets
from managed_ort.metadata.node import NodeMetadata
from managed_ort.options.run import RunOptions
from managed_ort.values.kinds import device_memory
from managed_ort.values.kinds.payload import Payload, summary

_WHOLE = itertools.repeat(...)


class _FixedOutputs(Targets):
    MISFIT = (
        "output {name} was prepared as {given}, but these inputs make it {made}. "
        "Use session.run for an output whose shape changes."
    )


class _Step:
    def __init__(self, dispatcher: Dispatcher, trial: Request, carry: Mapping[str, str]) -> None:
        self.dispatcher, signature = dispatcher, trial.signature
        # A thread takes this by deleting its key, which a dict does under its own lock. Unlike
        # a call to `acquire`, that leaves Ctrl-C no moment to strike before the `try`.
        self.idle = {True: True}
        self.initial = [array.copy() for array in _arrays("input", signature.inputs, trial.inputs)]
        inputs = dict(zip(signature.slots, map(_buffer_like, self.initial), strict=True))
        # A trial finds the outputs' shapes. It carries nothing over, so the state stays put.
        made = _arrays("output", signature.outputs, execute(trial, None))
        outputs = dict(zip(signature.positions, made, strict=True))
        _check_carry(carry, inputs, outputs)
        for name, array in outputs.items():
            caches = signature.model.facts.in_place.get(carry.get(name, ""), {})
            in_place = name in carry and caches.get(carry[name]) == name
            outputs[name] = inputs[carry[name]] if in_place else _buffer_like(array)
        copied = [name for name, to in carry.items() if outputs[name] is not inputs[to]]
        self.carry_from = [outputs[name] for name in copied]
        self.carry_to = [inputs[carry[name]] for name in copied]
        self.inputs = Buffers("input", signature.inputs, inputs)
        self.outputs = Buffers("output", signature.outputs, outputs)
        targets = _FixedOutputs(signature, dict(enumerate(outputs.values())))
        self.binding = Binding(signature, list(inputs.values()), targets)


class PreparedRun(SessionUser[_Step]):
    """Fixed input and output buffers, and the cheapest way to run a model over them.

    It comes from `InferenceSession.prepare`, and keeps the native session alive until it is
    closed. It refuses a second thread while one is running it.
    """

    _COMES_FROM = "InferenceSession.prepare()"

    @classmethod
    def _prepare(
        cls, dispatcher: Dispatcher, inputs: object, names: object, carry: object
    ) -> "PreparedRun":
        trial = dispatcher.accept(inputs, naming.names_of(names))
        signature = trial.signature
        pairs = naming.carried({} if carry is None else carry, signature.positions, signature.slots)
        return object.__new__(cls)._hold(_Step(dispatcher, trial, pairs))

    @property
    def inputs(self) -> Buffers:
        """The input buffers. Write into them, or assign with `inputs[name] = data`."""
        return self._use().inputs

    @property
    def outputs(self) -> Mapping[str, Array]:
        """The output buffers, which each run overwrites."""
        return self._use().outputs

    def run(self, *, options: RunOptions | None = None, timeout: float | None = None) -> None:
        """Run once, then feed each carried output to its input. A failed run carries nothing.

        A decoder's cache is updated in place, so a run that fails may have written its own entries.
        """
        step: _Step = self._held or self._use()
        idle = step.idle
        try:
            del idle[True]
        except KeyError:
            del step
            raise _in_use() from None
        try:
            if options is None and timeout is None:
                execute(step.binding, None)
            else:
                execute(step.binding, step.dispatcher.control(options, timeout))
            if step.carry_to:
                # One C-level loop, so that Ctrl-C cannot leave the state half advanced.
                any(map(operator.setitem, step.carry_to, _WHOLE, step.carry_from))  # type: ignore[arg-type]
        except BaseException as error:
            del step
            clear_our_frames(error)
            raise
        finally:
            idle[True] = True

    def reset(self) -> None:
        """Put every input, carried state included, back to what `prepare` was given."""
        if not self._use().idle:
            raise _in_use()
        for buffer, initial in zip(self.inputs.values(), self._use().initial, strict=True):
            buffer[...] = initial


def _in_use() -> OnnxRuntimeError:
    return OnnxRuntimeError("another thread is using this PreparedRun; prepare one for each thread")


def _arrays(kind: str, nodes: list[NodeMetadata], payloads: Sequence[Payload]) -> list[Array]:
    for node, payload in zip(nodes, payloads, strict=True):
        if not isinstance(payload, np.ndarray):
            raise InvalidTypeError(
                f"{kind} {node.name!r} is {summary(payload)}, which has no fixed numpy buffer. "
                "Use session.run or an IoBinding for it."
            )
    return cast("list[Array]", payloads)


def _buffer_like(array: Array) -> Array:
    return cast("Array", device_memory.copy_to(array, None, api.PLAN_VALUE))


def _check_carry(
    carry: Mapping[str, str], inputs: dict[str, Array], outputs: dict[str, Array]
) -> None:
    for output, name in carry.items():
        if (made := summary(outputs[output])) != (taken := summary(inputs[name])):
            raise InvalidArgumentError(
                f"carry: output {output!r} is {made}, but input {name!r} is {taken}"
            )
