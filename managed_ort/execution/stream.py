"""Stream: one caller's state, passed from each run to the next."""

from collections.abc import Mapping
from typing import Protocol

from numpy import ndarray

from managed_ort._untyped import UserData
from managed_ort.errors import (
    InvalidArgumentError,
    InvalidTypeError,
    clears_frames,
    listing,
    unknown_name,
)
from managed_ort.execution import naming
from managed_ort.execution.exclusive_use import ExclusiveUse
from managed_ort.execution.naming import Inputs, Names, OutputNames
from managed_ort.execution.session_user import SessionUser
from managed_ort.metadata.frozen_map import FrozenMap
from managed_ort.metadata.model import Description
from managed_ort.options.run import RunOptions
from managed_ort.values.kinds import device_memory
from managed_ort.values.kinds.payload import Payload, device_of, to_python
from managed_ort.values.ort_value import OrtValue
from managed_ort.values.results import RunResults, payloads_of, results_of

_NO_INPUTS: Inputs = FrozenMap()


class CanRun(Protocol):
    """What a stream runs on: a session's `Runner`, or a `Batcher`."""

    def run(
        self,
        inputs: Inputs,
        output_names: OutputNames,
        *,
        options: RunOptions | None,
        timeout: float | None,
    ) -> RunResults: ...

    async def run_async(
        self,
        inputs: Inputs,
        output_names: OutputNames,
        *,
        options: RunOptions | None,
        timeout: float | None,
    ) -> RunResults: ...


class _State:
    """What a `Stream` holds."""

    def __init__(
        self, runs_on: CanRun, description: Description, initial: Inputs, carry: object
    ) -> None:
        self.runs_on = runs_on
        self.guard = ExclusiveUse(
            "this Stream has a run in flight; make one stream for each caller"
        )
        self._description = description
        self.initial = _copy_of(initial, description)
        self.current = self.initial  # always replaced whole, so no failure leaves it half advanced
        self._carry = _checked_carry(carry, description, self.initial)
        self._callers_inputs = {
            name: node for name, node in description.inputs.items() if name not in self.initial
        }

    def feed(self, inputs: Inputs) -> dict[str, UserData]:
        """The caller's inputs together with the state."""
        given = inputs if type(inputs) is dict else naming.feed_of(inputs, self._callers_inputs)
        feed = given | self.current
        if len(feed) < len(given) + len(self.current):
            twice = listing(name for name in given if name in self.current)
            raise InvalidArgumentError(f"input {twice} is the stream's own, from `initial`")
        return feed

    def reset(self, state: Inputs) -> None:
        given = naming.feed_of(state)
        for name in given:
            if name not in self.initial:
                raise InvalidArgumentError(unknown_name("state", name, self.initial))
        self.current = self.initial | _copy_of(given, self._description)

    def with_carried(self, names: Names) -> Names:
        """The outputs that the caller named, followed by the other ones that the state needs."""
        if names is None:
            return None
        return (*names, *[name for name in self._carry if name not in names])

    def advance(self, results: RunResults, names: Names) -> RunResults:
        """Take the next state from a run's results, and return those that the caller named."""
        payloads = payloads_of(results)
        state = self.current.copy()
        for output, name in self._carry.items():
            state[name] = _apart_from_batch(payloads[output])
        if names is not None and len(names) < len(payloads):
            positions = {name: position for position, name in enumerate(names)}
            results = results_of(positions, list(payloads.values()))
        self.current = state
        return results


class Stream(SessionUser[_State]):
    """Feeds each carried output to the next run. A run that fails leaves the state as it was.

    It comes from `InferenceSession.stream` or `Batcher.stream`. A session's stream keeps the native
    session alive until the stream is closed. A stream refuses a second run while one is in flight.
    """

    _COMES_FROM = "InferenceSession.stream() or Batcher.stream()"

    @property
    def state(self) -> Mapping[str, UserData]:
        """What the next run starts from, by input name. It can be another stream's `initial`.

        Arrays are read-only views. Later runs do not change them.
        """
        return FrozenMap({name: _shown(value) for name, value in self._use().current.items()})

    @clears_frames
    def run(
        self,
        inputs: Inputs = _NO_INPUTS,
        output_names: OutputNames = None,
        *,
        options: RunOptions | None = None,
        timeout: float | None = None,
    ) -> RunResults:
        """Run the model on the state and these inputs, and advance the state.

        Args:
            inputs: The inputs that `initial` did not have.
            output_names: The outputs to return, in this order. The default is all of them.
            options: A tag, a log level, LoRA adapters or a cancellation token for this run.
            timeout: The time limit, in seconds.

        Returns:
            Results that you own. A carried output may be the state's own memory, so do not write
            to it.

        Raises:
            OnnxRuntimeError: The stream has a run in flight, or `InferenceSession.run` would raise.
        """
        state = self._use()
        with state.guard.claim():
            names = naming.names_of(output_names)
            results = state.runs_on.run(
                state.feed(inputs), state.with_carried(names), options=options, timeout=timeout
            )
            return state.advance(results, names)

    @clears_frames
    async def run_async(
        self,
        inputs: Inputs = _NO_INPUTS,
        output_names: OutputNames = None,
        *,
        options: RunOptions | None = None,
        timeout: float | None = None,
    ) -> RunResults:
        """The same as `run`, without blocking the event loop."""
        state = self._use()
        with state.guard.claim():
            names = naming.names_of(output_names)
            results = await state.runs_on.run_async(
                state.feed(inputs), state.with_carried(names), options=options, timeout=timeout
            )
            return state.advance(results, names)

    @clears_frames
    def reset(self, state: Mapping[str, UserData] | None = None) -> None:
        """Start again from `initial`, or from an earlier state, as rollback and beam search do.

        Args:
            state: Values by input name, such as an earlier `state` of this stream or of another.
                They are copied. An input that is left out gets its value from `initial`.

        Raises:
            InvalidArgumentError: A name is not in `initial`, or a value does not fit the model.
                The state is then as it was.
            OnnxRuntimeError: The stream has a run in flight.

        Example:
            >>> initial = {"state_in": np.zeros(4, np.float32)}
            >>> with InferenceSession("recurrent.onnx") as session:
            ...     with session.stream(initial, carry={"state_out": "state_in"}) as stream:
            ...         stream.run({"x": [1, 1, 1, 1]}).close()
            ...         saved = stream.state
            ...         stream.run({"x": [5, 5, 5, 5]}).close()
            ...         stream.reset(saved)
            ...         print(stream.state["state_in"])
            [1. 1. 1. 1.]
        """
        held = self._use()
        with held.guard.claim():
            held.reset(_NO_INPUTS if state is None else state)


def new_stream(runs_on: CanRun, description: Description, initial: Inputs, carry: object) -> Stream:
    return Stream._create(_State(runs_on, description, initial, carry))


def _copy_of(state: Inputs, description: Description) -> dict[str, Payload]:
    """The caller's values, converted for the model and safe from the caller's later writes."""
    copies = {}
    for name, data in naming.feed_of(state).items():
        value = naming.convert_input(data, naming.input_node(description, name))
        if device := device_of(value):
            value = device_memory.copy_to(value, device)
        copies[name] = value.copy() if type(value) is ndarray else value
    return copies


def _apart_from_batch(value: Payload) -> Payload:
    """Copy a view of a batch's output, or an idle stream would keep the whole batch alive."""
    if type(value) is ndarray and type(value.base) is ndarray and value.base.size > value.size:
        return value.copy()
    return value


def _shown(value: Payload) -> UserData:
    if device_of(value):
        return OrtValue._holding(value)
    shown = to_python(value)
    if type(shown) is ndarray:
        shown.flags.writeable = False
    return shown


def _checked_carry(
    carry: object, description: Description, initial: Mapping[str, object]
) -> dict[str, str]:
    input_names = [*description.inputs, *description.initializers]
    pairs = naming.carried(carry, description.outputs, input_names)
    for output, name in pairs.items():
        made = description.outputs[output]
        taken = naming.input_node(description, name)
        if name not in initial:
            raise InvalidArgumentError(f"carry: `initial` has no starting value for {name!r}")
        if made.element_type and taken.element_type not in (None, made.element_type):
            raise InvalidTypeError(f"carry: output {made} cannot become input {taken}")
    return pairs
