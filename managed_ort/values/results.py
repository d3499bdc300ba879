"""RunResults: the outputs of one run."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Self, overload

from managed_ort._untyped import UserData
from managed_ort.errors import InvalidArgumentError, unknown_name
from managed_ort.values.kinds.payload import Payload
from managed_ort.values.named import DisposableNamedOnnxValue
from managed_ort.values.ort_value import OrtValue
from managed_ort.values.owner import CLOSED, Owner

_new = object.__new__


class RunResults(Owner[list[DisposableNamedOnnxValue]], Sequence[DisposableNamedOnnxValue]):
    """A run's outputs, by position or by name. Closing it closes them, last to first.

    Closing is optional: results that are forgotten are released with their last view.
    """

    __slots__ = ("_positions",)
    _positions: Mapping[UserData, int]  # by name, in order
    _COMES_FROM = "InferenceSession.run()"

    @property
    def names(self) -> tuple[str, ...]:
        """The outputs' names, in order."""
        return tuple(self._positions)

    def take(self, name: str | int) -> OrtValue:
        """Move one output out, as a value that you own and that outlives these results."""
        output = self[name]
        value = OrtValue._holding(output._offer())
        output._give_up()
        return value

    def to_dict(self) -> dict[str, UserData]:
        """Each output's `to_python()`, by name. The arrays stay valid after `close`."""
        return {output.name: output.to_python() for output in self if not output.closed}

    def index(self, value: object, start: int = 0, stop: int | None = None) -> int:
        """The position of an output, given as its name or as the output itself."""
        position = self._position_of(value)
        if position is None and isinstance(value, str):
            raise InvalidArgumentError(unknown_name("output", value, self._positions))
        if position is None or position not in range(len(self))[start:stop]:
            raise InvalidArgumentError(f"{value!r:.60} is not among these outputs")
        return position

    def count(self, value: object) -> int:
        """1 if `value` is one of the outputs or the name of one, and otherwise 0."""
        return int(value in self)

    def close(self) -> None:
        """Close every output that was not taken. Views of them stay valid."""
        self.__exit__(None, None, None)

    @overload
    def __getitem__(self, key: int | str) -> DisposableNamedOnnxValue: ...
    @overload
    def __getitem__(self, key: "slice[int | None]") -> list[DisposableNamedOnnxValue]: ...
    def __getitem__(self, key: "int | str | slice[int | None]") -> object:
        outputs = self._held or self._use()
        if not isinstance(key, str):
            return outputs[key]
        try:
            return outputs[self._positions[key]]
        except KeyError:
            raise KeyError(unknown_name("output", key, self._positions)) from None

    def __len__(self) -> int:
        return len(self._positions)

    def __iter__(self) -> Iterator[DisposableNamedOnnxValue]:
        return iter(self._held or self._use())

    def __contains__(self, item: object) -> bool:
        return self._position_of(item) is not None

    def _position_of(self, item: object) -> int | None:
        """Find a name, or an output by its identity, since `==` compares a tensor's elements."""
        if isinstance(item, str):
            return self._positions.get(item)
        return next((position for position, output in enumerate(self) if output is item), None)

    def __enter__(self) -> Self:
        if not self._held:
            self._use()
        return self

    def __exit__(self, _type: object, _error: object, _traceback: object) -> None:
        outputs = self._held
        if outputs:
            at = len(outputs)
            while at:  # a third of the cost of `reversed`
                at -= 1
                outputs[at]._held = CLOSED
        self._held = CLOSED

    def __repr__(self) -> str:
        if self.closed:
            return "<RunResults closed>"
        return f"<RunResults {', '.join(f'{out.name!r}: {out._summary()}' for out in self)}>"


def results_of(positions: Mapping[str, int], payloads: Sequence[Payload]) -> RunResults:
    """Every run ends here, so this fills fields in directly: `__init__` would double the cost."""
    results = _new(RunResults)
    results._positions = positions
    results._held = outputs = []
    for name, position in positions.items():
        output = _new(DisposableNamedOnnxValue)
        output._name = name
        output._held = payloads[position]
        outputs.append(output)
    return results


def payloads_of(results: RunResults) -> dict[str, Payload]:
    """By name, for results that no caller has had yet."""
    return {output._name: output._held for output in results._held}
