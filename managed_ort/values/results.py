"""RunResults: the outputs of one run."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Self, overload

from managed_ort._untyped import Slice, UserData
from managed_ort.errors import InvalidArgumentError, unknown_name
from managed_ort.values.base import summary_of
from managed_ort.values.kinds.payload import Payload
from managed_ort.values.named import DisposableNamedOnnxValue
from managed_ort.values.ort_value import OrtValue
from managed_ort.values.owner import CLOSED, Owner

_new = object.__new__


class RunResults(Owner[list[DisposableNamedOnnxValue]], Sequence[DisposableNamedOnnxValue]):
    """A run's outputs, which can be unpacked, or indexed by position or by name.

    It owns the outputs, and closing it closes them from last to first. Closing is optional: the
    memory of a result is also released when the result and its last view are dropped.

    Example:
        >>> with InferenceSession("model.onnx") as session:
        ...     with session.run({"x": [[1, 2, 3, 4]]}) as results:
        ...         y = results["y"].numpy()
        >>> y
        array([[2., 4., 6., 8.]], dtype=float32)
    """

    __slots__ = ("_positions",)
    _positions: Mapping[UserData, int]  # each output's position by its name, in order
    _COMES_FROM = "InferenceSession.run()"

    @property
    def names(self) -> tuple[str, ...]:
        """The outputs' names, in order."""
        return tuple(self._positions)

    def take(self, name: str | int) -> OrtValue:
        """Move one output out of these results.

        Args:
            name: The output's name or position.

        Returns:
            A value that you own, which stays open when these results are closed.

        Raises:
            KeyError: No output has that name.
            IndexError: No output has that position.
            ObjectDisposedError: The output was taken or closed already.

        Example:
            >>> with InferenceSession("model.onnx") as session:
            ...     with session.run({"x": [[1, 2, 3, 4]]}) as results:
            ...         y = results.take("y")
            >>> y.closed
            False
        """
        output = self[name]
        value = OrtValue._holding(output._offer())
        output._give_up()
        return value

    def to_dict(self) -> dict[str, UserData]:
        """Read every output that was not taken or closed.

        Returns:
            Each output's `to_python()`, by its name. The arrays stay valid after any `close`.

        Example:
            >>> with InferenceSession("model.onnx") as session:
            ...     session.run({"x": [[1, 2, 3, 4]]}).to_dict()
            {'y': array([[2., 4., 6., 8.]], dtype=float32)}
        """
        return {output.name: output.to_python() for output in self if not output.closed}

    def index(self, value: object, start: int = 0, stop: int | None = None) -> int:
        """Find an output's position.

        Args:
            value: The output's name, or the output itself.
            start: The first position to consider.
            stop: The position before which the search ends.

        Returns:
            The position.

        Raises:
            InvalidArgumentError: There is no such output. This error is a `ValueError`.

        Example:
            >>> with InferenceSession("model.onnx") as session:
            ...     session.run({"x": [[1, 2, 3, 4]]}).index("y")
            0
        """
        position = self._position_of(value)
        if position is None and isinstance(value, str):
            raise InvalidArgumentError(unknown_name("output", value, self._positions))
        if position is None or position not in range(len(self))[start:stop]:
            raise InvalidArgumentError(f"{value!r:.60} is not among these outputs")
        return position

    def count(self, value: object) -> int:
        """Return 1 if `value` is one of the outputs or the name of one, and otherwise 0."""
        return int(value in self)

    def close(self) -> None:
        """Close every output that was not taken. Views of them stay valid."""
        self.__exit__(None, None, None)

    @overload
    def __getitem__(self, key: int | str) -> DisposableNamedOnnxValue: ...
    @overload
    def __getitem__(self, key: Slice) -> list[DisposableNamedOnnxValue]: ...
    def __getitem__(self, key: int | str | Slice) -> object:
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

    def __enter__(self) -> Self:
        if not self._held:
            self._use()  # which raises, since these results are closed
        return self

    def __exit__(self, _type: object, _error: object, _traceback: object) -> None:
        # This follows nearly every run, so it closes the outputs without calling their `close`.
        outputs = self._held
        if outputs:
            position = len(outputs)
            while position:  # a loop over `reversed` would take three times as long
                position -= 1
                outputs[position]._held = CLOSED
        self._held = CLOSED

    def __repr__(self) -> str:
        if self.closed:
            return "<RunResults closed>"
        outputs = ", ".join(f"{output.name!r}: {summary_of(output)}" for output in self)
        return f"<RunResults {outputs}>"

    def _position_of(self, item: object) -> int | None:
        """Find a name, or an output by its identity, since `==` compares a tensor's elements."""
        if isinstance(item, str):
            return self._positions.get(item)
        return next((position for position, output in enumerate(self) if output is item), None)


def results_of(positions: Mapping[str, int], payloads: Sequence[Payload]) -> RunResults:
    """Make the results of a run. `positions` gives each output's place in `payloads`, in order.

    Every run ends here, so this sets the fields directly. Constructors would double its cost.
    """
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
    """Each output's payload, by name. The results must be new, with no output closed or taken."""
    return {output._name: output._held for output in results._held}
