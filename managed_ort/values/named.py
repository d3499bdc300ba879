"""Values with names: `NamedOnnxValue` for an input, and `DisposableNamedOnnxValue` for a result."""

import operator
from collections.abc import Sequence
from typing import overload

import attrs
import numpy as np

from managed_ort._untyped import Array, DType, Slice, UserData
from managed_ort.values.as_array import ActsAsArray
from managed_ort.values.base import summary_of
from managed_ort.values.collection import NativeOrtValueCollectionOwner
from managed_ort.values.kinds.containers import MapValue, SequenceValue
from managed_ort.values.kinds.payload import element_type_in, require, shape_of
from managed_ort.values.ort_value import OrtValue
from managed_ort.values.tensor import OrtValueTensor, Scalar, typed_array


@attrs.frozen(eq=False)
class NamedOnnxValue:
    """An input's name and data. It owns nothing, so it has nothing to close.

    Attributes:
        name: The name of the model's input.
        value: Anything that `run` accepts for that input.

    Example:
        >>> with InferenceSession("model.onnx") as session:
        ...     session.run([NamedOnnxValue("x", [[1, 2, 3, 4]])])
        <RunResults 'y': float32[1, 4]>
    """

    name: str
    value: UserData


class DisposableNamedOnnxValue(ActsAsArray):
    """One result of a run. It owns its value, and is closed with the `RunResults` that hold it.

    A dense tensor acts as its array in operators, comparisons, `bool`, `len`, indexing and
    iteration. None of those changes the result: `y += 1` makes a new array, and `y[0]` is a
    read-only view. For any other kind of value they raise `InvalidTypeError`. A result is hashed
    by its identity.

    Example:
        >>> with InferenceSession("model.onnx") as session:
        ...     (y,) = session.run({"x": [[1, 2, 3, 4]]})
        >>> y
        <DisposableNamedOnnxValue 'y': float32[1, 4]>
        >>> y[0] > 4
        array([False, False,  True,  True])
    """

    __slots__ = ("_name",)
    _name: str
    _COMES_FROM = "the results of a run; an input is a NamedOnnxValue"

    @property
    def name(self) -> str:
        """The name of the model's output."""
        return self._name

    @property
    def shape(self) -> tuple[int, ...] | None:
        """A tensor's shape; None for other kinds."""
        return shape_of(self._use())

    @property
    def dtype(self) -> DType | None:
        """The dtype of the array that `numpy()` gives for a tensor; None for other kinds."""
        element_type = element_type_in(self._use())
        return element_type.dtype if element_type else None

    @property
    def value(self) -> OrtValue:
        """The value, borrowed from this result."""
        return OrtValue._lent_by(self)

    def as_tensor(self, dtype: type[Scalar] | np.dtype[Scalar]) -> OrtValueTensor[Scalar]:
        """Borrow the value as a tensor whose element type is known to type checkers.

        Args:
            dtype: The tensor's element type, such as `np.float32`. Nothing is converted.

        Returns:
            A borrowed tensor, which ends when this result is closed.

        Raises:
            InvalidTypeError: The value is not a numeric host tensor of exactly that type.

        Example:
            >>> with InferenceSession("model.onnx") as session:
            ...     session.run({"x": [[1, 2, 3, 4]]})["y"].as_tensor(np.float32).size
            4
        """
        typed_array(self._use(), dtype)
        return OrtValueTensor._lent_by(self)

    def as_sequence(self) -> Sequence["DisposableNamedOnnxValue"]:
        """Borrow a sequence's elements. Each is read from the runtime when it is first used.

        Returns:
            Borrowed elements, which end when this result is closed.

        Raises:
            InvalidTypeError: The value is not a sequence.

        Example:
            >>> with InferenceSession("classifier.onnx") as session:
            ...     session.run({"x": [[0, 0]]})["probabilities"].as_sequence()[0]
            <DisposableNamedOnnxValue 'probabilities[0]': map>
        """
        require(self._use(), SequenceValue)
        elements = _Elements._lent_by(self)
        elements._name = self._name
        return elements

    def as_table(self) -> tuple[tuple[UserData, ...], Array]:
        """Read a sequence of maps with equal keys, such as a classifier's scores, as a matrix.

        A classifier's maps come from a final `ZipMap` node, which the session skips. The node must
        stay in a `.ort` file or a subgraph, where another node reads it, or with
        `optimized_model_path`, and the scores are then copied. Metadata and saved models always
        keep the maps.

        Returns:
            The sorted keys, and a float32 array with a row for each map and a column for each key.
            For a classifier, the array views the scores that the runtime wrote. It stays valid
            after any `close`.

        Raises:
            InvalidTypeError: The value is not a sequence of maps.
            InvalidArgumentError: The maps have different keys.

        Example:
            >>> with InferenceSession("classifier.onnx") as session:
            ...     session.run({"x": [[0, 0]]})["probabilities"].as_table()
            (('cat', 'dog'), array([[0.5, 0.5]], dtype=float32))
        """
        return require(self._use(), SequenceValue).to_table()

    def as_map(self) -> dict[UserData, UserData]:
        """Read a map.

        Returns:
            A copy, as a dict that is sorted by key.

        Raises:
            InvalidTypeError: The value is not a map.

        Example:
            >>> with InferenceSession("classifier.onnx") as session:
            ...     session.run({"x": [[0, 0]]})["probabilities"].as_sequence()[0].as_map()
            {'cat': 0.5, 'dog': 0.5}
        """
        return require(self._use(), MapValue).to_python()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._name!r}: {summary_of(self)}>"


class _Elements(NativeOrtValueCollectionOwner, Sequence[DisposableNamedOnnxValue]):
    """What `as_sequence` returns: a borrower of the sequence, which lends out its elements."""

    _name: str

    def __len__(self) -> int:
        return require(self._use(), SequenceValue).length()

    @overload
    def __getitem__(self, index: int) -> DisposableNamedOnnxValue: ...
    @overload
    def __getitem__(self, index: Slice) -> list[DisposableNamedOnnxValue]: ...
    def __getitem__(self, index: int | Slice) -> object:
        chosen = range(len(self))[index]  # which checks the index, and resolves a negative one
        if isinstance(chosen, range):
            return [self[position] for position in chosen]
        read_element = operator.methodcaller("lent_element", chosen)
        element = DisposableNamedOnnxValue._lent_by(self, read_element)
        element._name = f"{self._name}[{chosen}]"
        return element
