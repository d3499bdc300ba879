"""PreparedRun: one call, made again and again over fixed buffers."""

import itertools
import operator
from collections.abc import Mapping, Sequence
from typing import cast

import numpy as np

from managed_ort._native import api
from managed_ort._untyped import Array
from managed_ort.errors import InvalidArgumentError, InvalidTypeError, clear_our_frames
from managed_ort.execution import naming
from managed_ort.execution.binding import Binding
from managed_ort.execution.buffers import Buffers
from managed_ort.execution.control import RunControl
from managed_ort.execution.exclusive_use import ExclusiveUse
from managed_ort.execution.execute import execute
from managed_ort.execution.request import Request
from managed_ort.execution.runner import Runner
from managed_ort.execution.session_user import SessionUser
from managed_ort.execution.targets import Targets
from managed_ort.metadata.node import NodeMetadata
from managed_ort.options.run import RunOptions
from managed_ort.values.kinds import device_memory
from managed_ort.values.kinds.payload import Payload, summary

_WHOLE_ARRAY = itertools.repeat(...)


class _FixedOutputs(Targets):
    WRONG_SHAPE = (
        "output {name} was prepared as {given}, but these inputs make it {made}. "
        "Use session.run for an output whose shape changes."
    )


class _FixedBuffers:
    """What a `PreparedRun` holds: its buffers, and the `Binding` that runs over them."""

    def __init__(self, trial: Request, carry: Mapping[str, str]) -> None:
        signature = trial.signature
        self.session = signature.session
        self.guard = ExclusiveUse(
            "another thread is using this PreparedRun; prepare one for each thread"
        )
        given = _require_arrays("input", signature.inputs, trial.inputs)
        self.initial = {name: array.copy() for name, array in given.items()}
        inputs = {name: _native_copy(array) for name, array in given.items()}

        # The trial run finds the outputs' shapes. It carries nothing, so the state stays as given.
        made = _require_arrays("output", signature.outputs, _run_trial(trial))
        _check_carry(carry, inputs, made)
        outputs = {}
        self.carried_outputs: list[Array] = []  # each is copied to its partner after a run
        self.carried_inputs: list[Array] = []
        for name, array in made.items():
            if name in carry and self._updates_in_place(carry[name], name):
                outputs[name] = inputs[carry[name]]
                continue
            outputs[name] = _native_copy(array)
            if name in carry:
                self.carried_outputs.append(outputs[name])
                self.carried_inputs.append(inputs[carry[name]])

        self.inputs = Buffers("input", signature.inputs, inputs)
        self.outputs = Buffers("output", signature.outputs, outputs)
        targets = _FixedOutputs(signature, dict(enumerate(outputs.values())))
        self.binding = Binding(signature, list(inputs.values()), targets)

    def _updates_in_place(self, past: str, present: str) -> bool:
        """Whether the graph's operator can write the output `present` over the input `past`."""
        return self.session.facts.in_place.get(past, {}).get(past) == present

    def carry(self) -> None:
        # This is one loop in C, so that Ctrl-C cannot leave the state half advanced.
        any(map(operator.setitem, self.carried_inputs, _WHOLE_ARRAY, self.carried_outputs))  # type: ignore[arg-type]


class PreparedRun(SessionUser[_FixedBuffers]):
    """Fixed input and output buffers, and the cheapest way to run a model over them.

    It comes from `InferenceSession.prepare`, and keeps the native session alive until it is
    closed. It refuses a second thread while one is running it.
    """

    _COMES_FROM = "InferenceSession.prepare()"

    @property
    def inputs(self) -> Buffers:
        """The input buffers. Write into them, or assign with `inputs[name] = data`."""
        return self._use().inputs

    @property
    def outputs(self) -> Mapping[str, Array]:
        """The output buffers, which each run overwrites."""
        return self._use().outputs

    def run(self, *, options: RunOptions | None = None, timeout: float | None = None) -> None:
        """Run once, and then copy each carried output to its input.

        A run that fails carries nothing. A decoder's cache is updated in place, though, so the
        failed run may have written its own entries there.

        Args:
            options: A tag, a log level, LoRA adapters or a cancellation token for this run.
            timeout: The time limit, in seconds.

        Raises:
            InvalidArgumentError: The inputs' values give an output another shape than before.
            RunTimeoutError: The run took longer than `timeout`.
            RunCancelledError: The token in `options` was cancelled.
            OnnxRuntimeError: An operator failed, or another thread is using this object.
        """
        buffers: _FixedBuffers = self._held or self._use()
        try:
            with buffers.guard.claim():
                if options is None and timeout is None:
                    buffers.binding.run(None)
                else:
                    buffers.binding.run(RunControl.of(buffers.session, options, timeout))
                if buffers.carried_inputs:
                    buffers.carry()
        except BaseException as error:  # `clears_frames`, written out to save a call
            del buffers
            clear_our_frames(error)
            raise

    def reset(self) -> None:
        """Put every input, carried state included, back to what `prepare` was given."""
        with self._use().guard.claim():
            for name, initial in self._use().initial.items():
                self.inputs[name] = initial


def prepare_run(runner: Runner, inputs: object, names: object, carry: object) -> PreparedRun:
    trial = runner.check(inputs, naming.names_of(names))
    signature = trial.signature
    pairs = naming.carried({} if carry is None else carry, signature.positions, signature.slots)
    return PreparedRun._create(_FixedBuffers(trial, pairs))


def _run_trial(trial: Request) -> list[Payload]:
    if capture := trial.signature.capture:
        return capture.execute(trial, None, capture_now=True)
    return execute(trial, None)


def _require_arrays(
    kind: str, nodes: list[NodeMetadata], payloads: Sequence[Payload]
) -> dict[str, Array]:
    arrays = {}
    for node, payload in zip(nodes, payloads, strict=True):
        if not isinstance(payload, np.ndarray):
            raise InvalidTypeError(
                f"{kind} {node.name!r} is {summary(payload)}, which has no fixed numpy buffer. "
                "Use session.run or an IoBinding for it."
            )
        arrays[node.name] = payload
    return arrays


def _native_copy(array: Array) -> Array:
    return cast("Array", device_memory.copy_to(array, None, api.PLAN_VALUE))


def _check_carry(
    carry: Mapping[str, str], inputs: dict[str, Array], outputs: dict[str, Array]
) -> None:
    for output, name in carry.items():
        made = summary(outputs[output])
        taken = summary(inputs[name])
        if made != taken:
            raise InvalidArgumentError(
                f"carry: output {output!r} is {made}, but input {name!r} is {taken}"
            )
