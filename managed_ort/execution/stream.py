"""Stream: one caller's state, passed from each run to the next."""

from collections.abc import Mapping

from numpy import ndarray

from managed_ort._untyped import UserData
from managed_ort.errors import (
    InvalidArgumentError,
    InvalidTypeError,
    OnnxRuntimeError,
    clear_our_frames,
    listing,
)
from managed_ort.execution import naming
from managed_ort.execution.naming import Inputs, Names, OutputNames
from managed_ort.execution.runnable import Runnable
from managed_ort.execution.session_user import SessionUser
from managed_ort.metadata.frozen_map import FrozenMap
from managed_ort.metadata.model import Description
from managed_ort.options.run import RunOptions
from managed_ort.values.kinds.payload import Payload, device_of, to_python
from managed_ort.values.ort_value import OrtValue
from managed_ort.values.results import RunResults, payloads_of, results_of


class _State:
    def __init__(self, model: Runnable, initial: Inputs, carry: object) -> None:
        self.model, description = model, model._use().model.description
        self.initial: dict[str, Payload] = {}
        for name, data in naming.feed_of(initial).items():
            value = naming.convert_input(data, naming.input_node(description, name))
            self.initial[name] = value.copy() if type(value) is ndarray else value
        self._carry = _checked(carry, description, self.initial)
        self._rest = {n: node for n, node in description.inputs.items() if n not in self.initial}
        self.current = self.initial  # replaced whole, so no failure can leave it half advanced
        # A lock that Ctrl-C cannot leak: a run takes it by deleting the key, which is no call.
        self.idle = {True: True}

    def feed(self, inputs: Inputs) -> dict[str, UserData]:
        given = inputs if type(inputs) is dict else naming.feed_of(inputs, self._rest)
        feed = given | self.current
        if len(feed) < len(given) + len(self.current):
            twice = listing(name for name in given if name in self.current)
            raise InvalidArgumentError(f"input {twice} is the stream's own, from `initial`")
        return feed

    def with_carried(self, names: tuple[str, ...]) -> tuple[str, ...]:
        return (*names, *[name for name in self._carry if name not in names])

    def advance(self, results: RunResults, names: Names) -> RunResults:
        """Take the state from a run's results, and return those that the caller named."""
        payloads, state = payloads_of(results), self.current.copy()
        for output, name in self._carry.items():
            state[name] = payloads[output]
        if names is not None and len(names) < len(payloads):
            asked = {name: position for position, name in enumerate(names)}
            results = results_of(asked, list(payloads.values()))
        self.current = state
        return results


class Stream(SessionUser[_State]):
    """Feeds each carried output to the next run. A run that fails leaves the state as it was.

    It comes from `InferenceSession.stream`, and then keeps the native session alive until it is
    closed, or from `Batcher.stream`. It refuses a second run while one is in flight.
    """

    _COMES_FROM = "InferenceSession.stream() or Batcher.stream()"

    @classmethod
    def _create(cls, model: Runnable, initial: Inputs, carry: object) -> "Stream":
        return object.__new__(cls)._hold(_State(model, initial, carry))

    @property
    def state(self) -> Mapping[str, UserData]:
        """What the next run starts from, by input name: what `initial` would be to resume here.

        Arrays are read-only views. Later runs do not change them.
        """
        return FrozenMap({name: _shown(value) for name, value in self._use().current.items()})

    def run(
        self,
        inputs: Inputs = FrozenMap(),  # noqa: B008 (it is immutable)
        output_names: OutputNames = None,
        *,
        options: RunOptions | None = None,
        timeout: float | None = None,
    ) -> RunResults:
        """As `InferenceSession.run`, with the inputs that `initial` did not have."""
        state: _State = self._held or self._use()
        idle = state.idle
        try:
            del idle[True]
        except KeyError:
            del state
            raise _in_use() from None
        try:
            names = None if output_names is None else naming.names_of(output_names)
            asked = None if names is None else state.with_carried(names)
            results = state.model.run(state.feed(inputs), asked, options=options, timeout=timeout)
            return state.advance(results, names)
        except BaseException as error:
            del state
            clear_our_frames(error)
            raise
        finally:
            idle[True] = True

    async def run_async(
        self,
        inputs: Inputs = FrozenMap(),  # noqa: B008
        output_names: OutputNames = None,
        *,
        options: RunOptions | None = None,
        timeout: float | None = None,
    ) -> RunResults:
        """`run`, without blocking the event loop."""
        state: _State = self._held or self._use()
        idle = state.idle
        try:
            del idle[True]
        except KeyError:
            del state
            raise _in_use() from None
        try:
            names = None if output_names is None else naming.names_of(output_names)
            asked = None if names is None else state.with_carried(names)
            results = await state.model.run_async(
                state.feed(inputs), asked, options=options, timeout=timeout
            )
            return state.advance(results, names)
        except BaseException as error:
            del state
            clear_our_frames(error)
            raise
        finally:
            idle[True] = True

    def reset(self) -> None:
        """Put the state back to `initial`."""
        if not self._use().idle:
            raise _in_use()
        self._use().current = self._use().initial


def _in_use() -> OnnxRuntimeError:
    return OnnxRuntimeError("this Stream has a run in flight; make one stream for each caller")


def _shown(value: Payload) -> UserData:
    if device_of(value):
        return OrtValue._holding(value)
    shown = to_python(value)
    if type(shown) is ndarray:
        shown.flags.writeable = False
    return shown


def _checked(carry: object, model: Description, initial: Mapping[str, object]) -> dict[str, str]:
    pairs = naming.carried(carry, model.outputs, {**model.inputs, **model.initializers})
    for output, name in pairs.items():
        made, taken = model.outputs[output], naming.input_node(model, name)
        if name not in initial:
            raise InvalidArgumentError(f"carry: `initial` has no starting value for {name!r}")
        if made.element_type and taken.element_type not in (None, made.element_type):
            raise InvalidTypeError(f"carry: output {made} cannot become input {taken}")
    return pairs
