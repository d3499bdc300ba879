"""Comparing the first padded batches with single runs, to catch a wrong pad value or side."""

import collections
from collections.abc import Iterable, Sequence

import numpy as np

from managed_ort._untyped import Array
from managed_ort.batching.arrays import array_of
from managed_ort.values.results import RunResults, payloads_of

_CHECKED_BATCHES = 3
# The errors that rounding may cause, as a share of an output's largest value. A float64 output may
# have been computed in float32, and a device may pick kernels of half precision for a batch.
_ROUNDING = {"float64": 1e-4, "float32": 1e-4, "float16": 1e-2}
_COARSE_ROUNDING = 3e-2
_DEVICE_ROUNDING = 1e-2
# Without a proof, merging may itself move an answer, as it does with dynamic quantisation. The
# check can then only catch a gross error, as a share of the output's norm.
_GROSS_ERROR = 0.4
_MASK = -5e3  # values below this are masks, such as -1e4, beside which any error would look small


class PaddingCheck:
    """One for each batcher. Workers share it, and a race can only cause a check too many."""

    def __init__(self, *, is_on_device: bool) -> None:
        self.failure: str | None = None  # why the batcher has stopped padding
        self._least_rounding = _DEVICE_ROUNDING if is_on_device else 0
        self._passed = collections.Counter[str]()  # the number of batches, by output

    def is_due(self, outputs: Iterable[str]) -> bool:
        return any(self._passed[name] < _CHECKED_BATCHES for name in outputs)

    def compare(
        self, padded: Sequence[RunResults], singles: Sequence[RunResults], *, is_proved: bool
    ) -> None:
        """Compare some requests' results from one padded batch with those of their own runs."""
        for name in singles[0].names:
            got = _elements(padded, name)
            wanted = _elements(singles, name)
            if got.shape != wanted.shape or not self._agree(got, wanted, is_proved):
                self.failure = (
                    f"padding changed output {name!r}, so only equal lengths merge from now on. "
                    "Either a pad value is wrong, or `pad_side` is, or the model reads its padding"
                )
                return
        self._passed.update(singles[0].names)

    def _agree(self, got: Array, wanted: Array, is_proved: bool) -> bool:
        if "float" not in wanted.dtype.name:
            return bool(np.mean(got != wanted) <= (0 if is_proved else _GROSS_ERROR))
        rounding = max(_ROUNDING.get(wanted.dtype.name, _COARSE_ROUNDING), self._least_rounding)
        got = got.astype(float)
        wanted = wanted.astype(float)
        ordinary = np.isfinite(wanted) & (wanted > _MASK)
        if not is_proved:
            error = np.linalg.norm(got[ordinary] - wanted[ordinary])
            return bool(error <= _GROSS_ERROR * np.linalg.norm(wanted[ordinary]))
        largest = np.abs(wanted).max(initial=0, where=ordinary)
        return np.allclose(got, wanted, rtol=rounding, atol=rounding * largest, equal_nan=True)


def _elements(results: Sequence[RunResults], name: str) -> Array:
    """One output of all these results, as one flat array that is never empty."""
    arrays = [array_of(payloads_of(each)[name]).ravel() for each in results]
    return np.concatenate([*arrays, np.zeros(1, arrays[0].dtype)])
