"""Tensors that a replay keeps, and lends to one result at a time.

Every view refers to the object that it was made from, and nothing else of ours does. So that
object's reference count tells when the last view of a result has gone.

The count is also the lock. A thread reads it through a variable of its own, which raises it for
any other thread that looks, and it keeps that variable or a result until its run has ended.
"""

import sys
from sys import getrefcount
from typing import cast

import numpy as np
from numpy import ndarray

from managed_ort._native import api, handles, memory, strings, tensors
from managed_ort._untyped import Array, CData, DType, UserData
from managed_ort.execution.binding import Binding
from managed_ort.execution.request import Request
from managed_ort.execution.targets import Targets
from managed_ort.metadata.element_types import TensorElementType
from managed_ort.values.kinds import device_memory
from managed_ort.values.kinds.payload import Present, Tensor
from managed_ort.values.kinds.score_table import ScoreTable, ZipMap
from managed_ort.values.kinds.strings import StringTensor

MOST_LENT = 3  # of one size, so that a loop may hold on to its last two results
_TINY_BYTES = 512  # up to here, two plain copies take less time than numpy takes to set up one
_MOST_TEXT_BYTES = 4096
# What `getrefcount` says of a loop's variable, when only the loop's collection has the object.
# From Python 3.14 on, passing a variable does not count.
FREE = 2 if sys.version_info >= (3, 14) else 3


class Blocks:
    """Native memory for one output, in any shape that fits."""

    def __init__(self, size: int) -> None:
        self._size = size
        self.all: tuple[memory.Block, ...] = ()  # replaced and never changed, for other threads
        handles.reserves.add(self)

    def add(self) -> None:
        """If there are enough, the oldest is left to the result that has it."""
        if not self.free_count():
            tensor = tensors.allocate((self._size,), TensorElementType.UINT8)
            self.all = (*self.all[1 - MOST_LENT :], memory.block(tensors.read(tensor)[2], tensor))

    def free_count(self) -> int:
        return [getrefcount(block) for block in self.all].count(FREE)


class Frame(Binding):
    """A binding with tensors of its own, for one set of input shapes."""

    __slots__ = ("__weakref__", "arrays", "input_count", "outputs", "positions", "texts")

    def __init__(self, request: Request, outputs: dict[int, Tensor]) -> None:
        """Make tensors like those of a run that has just ended. The engine makes other outputs."""
        signature = request.signature
        # Each array input's name, dtype and shape, and then its characters if it is tiny, the
        # tensor itself, and the bytes that it must have if it steers.
        self.arrays: list[tuple[str, DType, tuple[int, ...], CData, Array, bytes | None]] = []
        self.texts: list[tuple[str, StringTensor]] = []
        inputs = [self._add_input(request, *each) for each in signature.slots.items()]
        written: dict[int, Tensor] = {
            position: device_memory.copy_to(like, None)
            if isinstance(like, ndarray)
            else StringTensor.empty(like.shape)
            for position, like in outputs.items()
        }
        super().__init__(signature, inputs, Targets(signature, written))
        self.fixed_cost, self.steering = True, []  # its steering is fixed, and its strings short
        self.input_count, self.positions = len(inputs), list(written)
        self.outputs = [
            (signature.outputs[at].name, _twin(each, signature.lifted.get(at)))
            for at, each in written.items()
        ]
        handles.reserves.add(self)

    def _add_input(self, request: Request, name: str, slot: int) -> Present:
        given = request.inputs[slot]
        if not isinstance(given, ndarray):
            self.texts.append((name, text := StringTensor.empty(given.shape or (), api.PLAN_VALUE)))
            return text
        array = cast("Array", device_memory.copy_to(given, None, api.PLAN_VALUE))
        steers = slot in request.signature.steering
        tiny = memory.characters(array) if array.nbytes <= _TINY_BYTES and not steers else None
        self.arrays.append(
            (name, array.dtype, array.shape, tiny, array, array.tobytes() if steers else None)
        )
        return array

    def fill_texts(self, feed: dict[str, UserData]) -> bool:
        """False if the strings are of another shape, are long, or need more care than this."""
        for name, tensor in self.texts:
            given = feed.get(name)
            try:
                array = np.array(given, object) if type(given) is list else given
                if type(array) is not ndarray or array.shape != tensor.shape or not array.size:
                    return False
                if not strings.fill_short(tensor.handle, array.ravel().tolist(), _MOST_TEXT_BYTES):
                    return False
            except (TypeError, ValueError):
                return False
        return True

    def is_expected_short(self) -> bool:
        return True

    def free_count(self) -> int:
        return [getrefcount(tensor) for _, tensor in self.outputs].count(FREE)


def _twin(tensor: Tensor, zip_map: ZipMap | None) -> Present:
    """Another object for the same native tensor, which only results will refer to."""
    if not isinstance(tensor, ndarray):
        return StringTensor(tensor.handle, tensor.element_type, tensor.shape)
    return _LentTable(zip_map, tensor) if zip_map else _view(tensor, keeps=tensor)


def _view(array: Array, keeps: object) -> Array:
    return memory.view(memory.address_of(array), array.shape, array.dtype, keeps)


class _LentTable(ScoreTable):
    """A table over a frame's scores. Each view of them refers to it, and so prolongs the loan."""

    def __init__(self, zip_map: ZipMap, tensor: Array) -> None:
        self.keys, self._zip_map, self._tensor = zip_map.keys, zip_map, tensor
        self._row = tensor.reshape(-1).data if tensor.shape[:-1] in ((), (1,)) else None
        self._columns, self._template = zip_map.columns, dict.fromkeys(self.keys)

    @property
    def scores(self) -> Array:  # type: ignore[override]
        return self._zip_map.table_of(_view(self.tensor(), keeps=self)).scores

    def to_python(self) -> list[UserData]:
        if (scores := self._row) is None:
            return self._zip_map.table_of(self.tensor()).to_python()
        row: UserData = self._template.copy()  # in half the time of `dict(zip(...))`
        for key, column in self._columns:
            row[key] = scores[column]
        return [row]
