"""A classifier's sequence of maps, held as its keys and one array of scores."""

import numpy as np

from managed_ort._native.handles import Handle
from managed_ort._untyped import Array, UserData
from managed_ort.errors import InvalidArgumentError
from managed_ort.metadata.element_types import TensorElementType
from managed_ort.metadata.model import Labels
from managed_ort.values.kinds import tiny_models
from managed_ort.values.kinds.containers import MapValue, SequenceValue, rows_as_dicts
from managed_ort.values.kinds.strings import StringTensor


class ScoreTable(SequenceValue):
    """What a lifted ZipMap gives. No native sequence is made unless it is passed on as an input.

    `keys` are sorted and distinct, as a map's are. `scores` is float32, with a row for each map
    and a column for each key. `ScoreTable(table.keys, table.scores[a:b])` is some of the rows.
    """

    _tensor: Array | None = None

    def __init__(self, keys: Labels, scores: Array) -> None:
        self.keys, self.scores = keys, scores

    @property
    def handle(self) -> Handle:  # type: ignore[override]
        if not self.length():
            return tiny_models.no_maps(_key_type(self.keys))
        return SequenceValue.of([_Row(self.keys, row) for row in self.scores]).handle

    def tensor(self) -> Array:
        """What the engine wrote, which differs from `scores` if it is 1-D or in another order."""
        return self.scores if self._tensor is None else self._tensor

    def length(self) -> int:
        return len(self.scores)

    def element(self, index: int) -> "_Row":
        return _Row(self.keys, self.scores[index].copy())

    lent_element = element  # a row holds nothing native, so there is nothing to keep

    def to_python(self) -> list[UserData]:
        return rows_as_dicts(self.keys, self.scores)

    def to_table(self) -> tuple[Labels, Array]:
        return self.keys, self.scores.view()


class _Row(MapValue):
    def __init__(self, keys: Labels, scores: Array) -> None:
        self._keys, self._scores = keys, scores

    @property
    def handle(self) -> Handle:  # type: ignore[override]
        text = _key_type(self._keys) is TensorElementType.STRING
        keys = StringTensor.of(self._keys) if text else np.array(self._keys, np.int64)
        return MapValue.of(keys, self._scores).handle

    def to_python(self) -> dict[UserData, UserData]:
        return dict(zip(self._keys, self._scores.tolist(), strict=True))


class ZipMap:
    """Stands in for the operator, which sorts its labels and keeps the last of any two alike."""

    def __init__(self, output: str, labels: Labels) -> None:
        self._output, self._width = output, (len(labels),)
        self.columns = sorted({label: column for column, label in enumerate(labels)}.items())
        self.keys: Labels = tuple(key for key, _ in self.columns)
        self._order = None if self.keys == labels else [column for _, column in self.columns]

    def table_of(self, tensor: Array) -> ScoreTable:
        if tensor.shape[1:] != self._width or self._order:
            return self._rearranged(tensor)
        return ScoreTable(self.keys, tensor)

    def _rearranged(self, tensor: Array) -> ScoreTable:
        if tensor.ndim > 2 or tensor.shape[-1:] != self._width:
            raise InvalidArgumentError(
                f"output {self._output!r}: its ZipMap takes rows of {self._width[0]} scores, one "
                f"for each label, and got the shape {list(tensor.shape)}"
            )
        rows = np.atleast_2d(tensor)
        table = ScoreTable(self.keys, rows.take(self._order, 1) if self._order else rows)
        table._tensor = tensor
        return table


def _key_type(keys: Labels) -> TensorElementType:
    return TensorElementType.STRING if isinstance(keys[0], str) else TensorElementType.INT64
