"""The fast path: small graphs run on native tensors that are made once and reused.

For a run of a few microseconds, making and releasing its tensors takes longer than the model does.
If the graph proves that the input shapes decide the output shapes, one run shows what later runs
with those shapes will need. They then copy their inputs into kept tensors, and the runtime writes
into output tensors that earlier results have let go of.

Such a run ends in the C function `RunWithBinding`, through `Binding.run` and a `BoundCall`. It
keeps the GIL only if it is also brief (see `durations.py`).

`Runner.run` calls `try_run` before a run and `observe` after it. Without this package and those
two calls, every run takes the general path and gives the same results.
"""

import collections
import itertools
from collections.abc import Iterator

from numpy import ndarray

from managed_ort._untyped import UserData
from managed_ort.environment.os_threads import HAS_GIL
from managed_ort.execution.control import RunControl
from managed_ort.execution.durations import MOST_STEERING_ELEMENTS
from managed_ort.execution.fast_path.reused_tensors import (
    UNUSED_REFCOUNT,
    ReusedTensors,
    getrefcount,
)
from managed_ort.execution.naming import Names
from managed_ort.execution.request import Request
from managed_ort.options.run import RunOptions
from managed_ort.values.kinds.payload import Payload
from managed_ort.values.results import RunResults, results_of

_MOST_KEYS = 64  # that have tensors
_MOST_SETS = 3  # of tensors for one key, so that a loop may hold on to its last two results
_MOST_COUNTED = 4096
_LONGEST_BACK_OFF = 1024  # in runs on the general path
_NO_MATCH = object()  # a key that no tensors have


class FastPath:
    """The reused tensors of one session. Threads share it, and a race only loses some tensors."""

    def __init__(self) -> None:
        self._tensors: dict[object, collections.deque[ReusedTensors]] = {}  # by `_key_of`
        # A counter of the runs on the general path, for each signature and cost key.
        self._general_runs = collections.defaultdict[object, Iterator[int]](itertools.count)
        self._steering_inputs: frozenset[str] = frozenset()

    def try_run(
        self, inputs: UserData, names: Names, out: object, options: UserData, timeout: object
    ) -> RunResults | None:
        """Run the model on reused tensors, or return None without having run it."""
        if not self._tensors or out is not None or type(inputs) is not dict:
            return None
        pool = self._tensors.get(self._key_of(inputs, names))
        if pool is None:
            return None
        if options is not None and (type(options) is not RunOptions or options.adapters):
            return None
        try:
            tensors = pool.pop()  # which is atomic, so no other thread can get the same set
        except IndexError:
            return None
        try:
            for value in tensors.watched:
                if getrefcount(value) != UNUSED_REFCOUNT:  # an earlier result still uses it
                    return None
            for name, memory in tensors.input_memory:
                memory.raw = inputs[name].tobytes()  # half the time of numpy's own assignment
            if options is None and timeout is None:
                tensors.binding.run(None)
            else:
                tensors.binding.run(RunControl.of(tensors.signature.session, options, timeout))
            return results_of(tensors.positions, tensors.outputs)
        finally:
            pool.appendleft(tensors)  # the sets take turns, so the oldest result is tried next

    def observe(self, request: Request, outputs: list[Payload]) -> None:
        """Count a run on the general path, and make tensors for its shapes if they recur."""
        # A request has no cost key unless the graph proves that its shapes decide its outputs'.
        # Free-threaded Python has no reference counts that we could rely on.
        if request.cost_key is None or request.targets or not HAS_GIL:
            return
        count = self._count_run(request)
        # Making tensors costs about twenty runs, and is wasted if the caller keeps every result.
        # So we back off: they are made after 2, 4, 8... runs, and then at the longest interval.
        # Only shapes that have lasted that long may evict the tensors of others.
        if count % _LONGEST_BACK_OFF == 0:
            self._add_tensors(request, outputs, may_evict=True)
        elif count > 1 and count.bit_count() == 1:  # a power of two
            self._add_tensors(request, outputs, may_evict=False)

    def _count_run(self, request: Request) -> int:
        """How many runs with this request's shapes have taken the general path, with this one."""
        if len(self._general_runs) > _MOST_COUNTED:
            self._general_runs.clear()
        return next(self._general_runs[request.signature, request.cost_key]) + 1

    def _add_tensors(self, request: Request, outputs: list[Payload], *, may_evict: bool) -> None:
        signature = request.signature
        self._steering_inputs = frozenset(signature.session.facts.steered_by or ())
        key = self._key_of(request.feed(), signature.output_names)
        is_full = key not in self._tensors and len(self._tensors) >= _MOST_KEYS
        if is_full and not may_evict:
            return
        tensors = ReusedTensors.like(request, outputs)
        if tensors is None:
            return
        if is_full:
            self._tensors = dict(list(self._tensors.items())[1:])
        self._tensors.setdefault(key, collections.deque(maxlen=_MOST_SETS)).append(tensors)

    def _key_of(self, inputs: dict[str, UserData], names: Names) -> object:
        """All that decides whether a set of tensors fits a call.

        This has what `Durations.cost_key` has, and also the names and dtypes, because `try_run`
        sees the inputs before anything has checked them.
        """
        key: object = names
        for name in inputs:
            array = inputs[name]
            if type(array) is not ndarray:
                return _NO_MATCH
            key = (key, name, array.shape, array.dtype)  # nesting is the cheapest way to extend
            if name in self._steering_inputs and array.size <= MOST_STEERING_ELEMENTS:
                key = (key, array.tobytes())
        return key
