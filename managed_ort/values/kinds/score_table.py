"""A classifier's sequence of maps, held as its labels and one array of scores.

Loading takes a classifier's final ZipMap out of the graph, because reading native maps one at a
time is slow. The classes here give what that operator would have given.
"""

import numpy as np

from managed_ort._native.handles import Handle
from managed_ort._untyped import Array, UserData
from managed_ort.errors import InvalidArgumentError
from managed_ort.metadata.element_types import TensorElementType
from managed_ort.metadata.model import Labels
from managed_ort.values.kinds import tiny_models
from managed_ort.values.kinds.containers import MapValue, SequenceValue, rows_as_dicts
from managed_ort.values.kinds.strings import StringTensor


class ZipMap:
    """Stands in for the operator, which sorts its labels and keeps the last of two equal ones."""

    def __init__(self, output: str, labels: Labels) -> None:
        self._output = output
        self.width = len(labels)
        # Each key of a map, with the column of scores that it takes its value from.
        self.columns = sorted({label: column for column, label in enumerate(labels)}.items())
        self.keys: Labels = tuple(key for key, _ in self.columns)
        self._order = None if self.keys == labels else [column for _, column in self.columns]

    def table_of(self, tensor: Array) -> "ScoreTable":
        """The maps for a tensor of scores, which is a matrix or a single row."""
        if tensor.ndim > 2 or tensor.shape[-1:] != (self.width,):
            raise InvalidArgumentError(
                f"output {self._output!r}: its ZipMap takes rows of {self.width} scores, one "
                f"for each label, and got the shape {list(tensor.shape)}"
            )
        return ScoreTable(self, tensor)

    def in_key_order(self, scores: Array) -> Array:
        """Rows of scores with a column for each key. It copies only if the labels are unsorted."""
        return scores if self._order is None else scores.take(self._order, -1)


class ScoreTable(SequenceValue):
    """A sequence of maps over the tensor that the runtime wrote.

    No native sequence is made unless the table is passed on as an input.
    """

    def __init__(self, zip_map: ZipMap, tensor: Array) -> None:
        self.zip_map = zip_map
        self.tensor = tensor

    @property
    def rows(self) -> Array:
        """A view of the tensor with a row for each map, and its columns in the labels' order."""
        return self.tensor.reshape(-1, self.zip_map.width)

    @property
    def handle(self) -> Handle:  # type: ignore[override]
        if not self.length():
            return tiny_models.no_maps(_key_type(self.zip_map.keys))
        return SequenceValue.of([self.element(index) for index in range(self.length())]).handle

    def length(self) -> int:
        return self.tensor.size // self.zip_map.width

    def element(self, index: int) -> "_Row":
        return _Row(self.zip_map.keys, self.zip_map.in_key_order(self.rows[index]).copy())

    lent_element = element  # a row holds nothing native, so the table need not keep it

    def to_python(self) -> list[UserData]:
        if self.tensor.size != self.zip_map.width:
            return rows_as_dicts(*self.to_table())
        # A service scores one row at a time, and for one row a plain loop is the quickest way.
        scores = self.tensor.item
        row = {}
        for key, column in self.zip_map.columns:
            row[key] = scores(column)
        return [row]

    def to_table(self) -> tuple[Labels, Array]:
        return self.zip_map.keys, self.zip_map.in_key_order(self.rows)


class _Row(MapValue):
    def __init__(self, keys: Labels, scores: Array) -> None:
        self._keys = keys
        self._scores = scores

    @property
    def handle(self) -> Handle:  # type: ignore[override]
        if _key_type(self._keys) is TensorElementType.STRING:
            return MapValue.of(StringTensor.of(self._keys), self._scores).handle
        return MapValue.of(np.array(self._keys, np.int64), self._scores).handle

    def to_python(self) -> dict[UserData, UserData]:
        return dict(zip(self._keys, self._scores.tolist(), strict=True))


def _key_type(keys: Labels) -> TensorElementType:
    return TensorElementType.STRING if isinstance(keys[0], str) else TensorElementType.INT64
