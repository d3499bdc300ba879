"""PreparedRun: one call, made again and again over fixed buffers."""

import itertools
import operator
from collections.abc import Iterator, Mapping

import numpy as np

from managed_ort._untyped import Array, UserData
from managed_ort.errors import (
    InvalidArgumentError,
    InvalidTypeError,
    OnnxRuntimeError,
    RunCancelledError,
    RunTimeoutError,
    let_go,
    unknown_name,
)
from managed_ort.execution import naming
from managed_ort.execution.dependents import SessionUser
from managed_ort.execution.engine import Engine, Job
from managed_ort.execution.fixed_call import FixedCall
from managed_ort.execution.limits import Limits
from managed_ort.metadata.node import NodeMetadata
from managed_ort.options.run import RunOptions
from managed_ort.values.payload import Payload, summary

_WHOLE = itertools.repeat(...)


class Buffers(Mapping[str, Array]):
    """Views of fixed buffers by name. Assigning to a name copies the data into its buffer."""

    def __init__(self, kind: str, nodes: list[NodeMetadata], arrays: list[Array]) -> None:
        self._kind = kind
        self._nodes = {node.name: node for node in nodes}
        self._arrays = dict(zip(self._nodes, arrays, strict=True))

    def __getitem__(self, name: str) -> Array:
        try:
            return self._arrays[name].view()
        except KeyError:
            raise KeyError(unknown_name(self._kind, name, self._arrays)) from None

    def __setitem__(self, name: str, data: UserData) -> None:
        buffer = self[name]
        if type(data) is not np.ndarray or data.dtype is not buffer.dtype:
            data = naming.convert_input(data, self._nodes[name])
        if type(data) is not np.ndarray or data.shape != buffer.shape:
            raise InvalidArgumentError(
                f"{self._kind} {name!r} was prepared as {summary(buffer)}, not {summary(data)}"
            )
        buffer[...] = data

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)


class _Step(FixedCall):
    def __init__(self, engine: Engine, job: Job, carry: Mapping[str, str]) -> None:
        (route, payloads, _), self.engine = job, engine
        self.initial = _copies("input", route.inputs, payloads)
        self.inputs = [array.copy() for array in self.initial]
        # A trial finds the outputs' shapes. It carries nothing over, so the state stays put.
        outputs = _copies("output", route.outputs, route.run(payloads, None)[0])
        self.input_buffers = Buffers("input", route.inputs, self.inputs)
        self.output_buffers = Buffers("output", route.outputs, outputs)
        if len(set(carry.values())) < len(carry):
            raise InvalidArgumentError("carry: two outputs are fed to the same input")
        pairs = [self._carried(output, name) for output, name in carry.items()]
        self.carry_to, self.carry_from = [to for to, _ in pairs], [source for _, source in pairs]
        super().__init__(route, self.inputs, outputs)
        self.targets = dict(enumerate(outputs))
        self.in_place = all(route.can_fill(*target) for target in self.targets.items())

    def _carried(self, output: str, name: str) -> tuple[Array, Array]:
        try:
            to, source = self.input_buffers[name], self.output_buffers[output]
        except KeyError as error:
            raise InvalidArgumentError(f"carry maps outputs to inputs: {error.args[0]}") from None
        if summary(to) != summary(source):
            raise InvalidArgumentError(
                f"carry: output {output!r} is {summary(source)}, "
                f"but input {name!r} is {summary(to)}"
            )
        return to, source

    def _check_shapes(self, limits: Limits | None) -> None:
        """After a failed run, say so if the cause was an output that changed its shape."""
        outputs, _ = self.route.run(list(self.inputs), limits)
        for (name, buffer), output in zip(self.output_buffers.items(), outputs, strict=True):
            if output is None or output.shape != buffer.shape:
                raise InvalidArgumentError(
                    f"output {name!r} was prepared as {summary(buffer)}, but these inputs make it "
                    f"{summary(output)}. Use session.run for an output whose shape changes."
                ) from None

    def run(self, limits: Limits | None) -> None:
        try:
            if self.in_place:
                self.fire(limits)
            else:
                self.route.run(list(self.inputs), limits, self.targets)
        except (RunCancelledError, RunTimeoutError):
            raise
        except OnnxRuntimeError:
            self._check_shapes(limits)
            raise
        if self.carry_to:
            # One C-level loop, so that Ctrl-C cannot leave the state half advanced.
            any(map(operator.setitem, self.carry_to, _WHOLE, self.carry_from))  # type: ignore[arg-type]


class PreparedRun(SessionUser[_Step]):
    """Fixed input and output buffers, and the cheapest way to run a model over them.

    It comes from `InferenceSession.prepare`, and keeps the native session alive until it is
    closed. Use it from one thread at a time.
    """

    @classmethod
    def _prepare(
        cls, engine: Engine, inputs: object, names: object, carry: object
    ) -> "PreparedRun":
        if not isinstance(carry, Mapping | None):
            raise InvalidTypeError(f"carry: expected a mapping of output to input, got {carry!r}")
        job = engine.accept(naming.feed_of(inputs), naming.names_of(names))
        return object.__new__(cls)._hold(_Step(engine, job, carry or {}))

    @property
    def inputs(self) -> Buffers:
        """The input buffers. Write into them, or assign with `inputs[name] = data`."""
        return self._use().input_buffers

    @property
    def outputs(self) -> Mapping[str, Array]:
        """The output buffers, which each run overwrites."""
        return self._use().output_buffers

    def run(self, *, options: RunOptions | None = None, timeout: float | None = None) -> None:
        """Run once, then feed each carried output to its input. A failed run carries nothing."""
        step = self._held or self._use()
        try:
            step.run(
                None
                if options is None and timeout is None
                else step.engine.limits(options, timeout)
            )
        except BaseException as error:
            del step
            let_go(error)
            raise

    def reset(self) -> None:
        """Put every input, carried state included, back to what `prepare` was given."""
        step = self._use()
        for buffer, initial in zip(step.inputs, step.initial, strict=True):
            buffer[...] = initial


def _copies(kind: str, nodes: list[NodeMetadata], payloads: list[Payload]) -> list[Array]:
    for node, payload in zip(nodes, payloads, strict=True):
        if not isinstance(payload, np.ndarray):
            raise InvalidTypeError(
                f"{kind} {node.name!r} is {summary(payload)}, which has no fixed numpy buffer. "
                "Use session.run or an IoBinding for it."
            )
    return [payload.copy() for payload in payloads if isinstance(payload, np.ndarray)]
