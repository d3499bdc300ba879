"""Giving a session's host memory back to the system, although some results still lie in it.

The runtime's arena takes memory from the system in large *regions*, and cuts them into blocks. It
frees itself only as a whole, so one small result that the user keeps would hold all of it. We get
the memory back in two ways:

- The runtime can be asked to drop the regions in which no block is in use.
- In the other regions we *sweep*. We allocate every free block, tell the system that it may have
  the pages under those blocks, and free the blocks again.
"""

import contextlib
import mmap
from typing import NamedTuple

from managed_ort._native import api, memory
from managed_ort._native.call import Call
from managed_ort._native.functions import ReleaseStatus
from managed_ort._native.handles import Handle
from managed_ort._native.pointers import allocator_statistics, host_memory
from managed_ort.environment import process
from managed_ort.environment.logs import LogLevel
from managed_ort.environment.on_drop import on_drop
from managed_ort.environment.os_threads import new_lock
from managed_ort.errors import OnnxRuntimeError
from managed_ort.loading import config_keys

_WORTH_GIVING_BACK = 2 << 20  # bytes
_STATISTICS = b"InUse", b"TotalAllocated", b"MaxInUse", b"NumArenaExtensions"


class Usage(NamedTuple):
    """The bytes of an arena, as in `MemoryUsage`."""

    in_use: int
    reserved: int
    peak: int


class _Statistics(NamedTuple):
    """What the runtime counts. Every number is 0 if the session has no arena."""

    in_use: int
    reserved: int
    most_in_use: int
    regions: int


class Arena:
    """The host memory of one session. The handle of each result in it `keeps` this object.

    Args:
        session: The OrtSession.
        limit: The `arena_limit`, if the session uses the arena that all sessions share. That arena
            is never swept, since another session's run could fail while we hold the free blocks.
        uses_heap: Whether the session holds much memory outside its arena, such as large weights.
    """

    def __init__(self, session: Handle, *, limit: int | None, uses_heap: bool) -> None:
        self.limit = limit
        self._allocator = api.CreateAllocator(session, host_memory())  # this outlives the session
        # Trimming the heap takes tens of milliseconds in a large process, so a small model's
        # release does without it.
        self._trim_on_release = uses_heap
        self._sweeping = new_lock()
        self._result_count = 0
        self._in_use_at_last_sweep = 0
        self._peak = 0
        self._peak_of_sweeps = 0
        session.keeps = [session.keeps, on_drop(self._after_release)]

        # The runtime never drops the first region, and puts a small result into the smallest gap
        # that fits. So a small first region keeps small results out of the large regions.
        with contextlib.suppress(OnnxRuntimeError):  # the shared arena is full
            api.AllocatorFree(self._allocator, api.AllocatorAlloc(self._allocator, 1))

    def usage(self) -> Usage:
        statistics = self._statistics()
        self._peak = max(self._peak, statistics.in_use)
        # The runtime counts the blocks of a sweep as use, so its peak may be one that we caused.
        if statistics.most_in_use > self._peak_of_sweeps:
            self._peak = max(self._peak, statistics.most_in_use)
        return Usage(statistics.in_use, statistics.reserved, self._peak)

    def drop_unused_regions(
        self, session: Handle, any_output: str, arena: str = config_keys.CPU_ARENA
    ) -> None:
        """Have the runtime free each region in which no block is in use, here or in a GPU's arena.

        It does that only at the end of a run. So we start a run that is already cancelled, which
        computes nothing, and ignore its error.
        """
        options = api.CreateRunOptions()
        api.RunOptionsSetRunLogSeverityLevel(options, LogLevel.FATAL.value)
        api.AddRunConfigEntry(options, config_keys.SHRINK_ARENAS, arena)
        api.AddRunConfigEntry(options, config_keys.GRAPH_ID, config_keys.NO_GRAPH)
        api.RunOptionsSetTerminate(options)
        ReleaseStatus(Call(session, [], [any_output], [0]).run(options))

    def discard_free_pages(self) -> None:
        """Sweep the arena of an open session, unless another thread is inside the runtime.

        A run during the sweep would find no free block, and would make the arena grow.
        """
        if self._free_bytes() > _WORTH_GIVING_BACK and not (self.limit or process.others()):
            self._result_count = len(self._results())
            self._sweep()
        memory.trim_heap()

    def before_release(self, session: Handle, any_output: str) -> None:
        """Drop the unused regions of an arena that will outlive its session, while we still can."""
        if self._free_bytes() > _WORTH_GIVING_BACK and (self.limit or self._results()):
            self.drop_unused_regions(session, any_output)
            self._trim_on_release = True

    def _after_release(self) -> None:
        """The OrtSession has gone. Only results use the arena now, and the last one frees it."""
        statistics = self._statistics()
        if statistics.reserved > _WORTH_GIVING_BACK and not self.limit:
            self._allocator.keeps = on_drop(memory.trim_heap)
            if statistics.in_use:
                self._follow_results()
                self._sweep()
                self._trim_on_release = True
        if self._trim_on_release:
            memory.trim_heap()

    def _follow_results(self) -> None:
        results = self._results()
        self._result_count = len(results)
        for handle in results:
            handle.keeps = on_drop(self._after_result_released)

    def _after_result_released(self) -> None:
        """Sweep again each time that the remaining results have shrunk by a third."""
        self._result_count -= 1
        in_use = self._statistics().in_use
        freed = self._in_use_at_last_sweep - in_use
        if in_use and freed > max(_WORTH_GIVING_BACK, in_use // 2):
            self._sweep()
            memory.trim_heap()  # the text of strings and the entries of maps lie on the heap

    def _sweep(self) -> None:
        if self._sweeping.locked():
            return
        sizes_by_address: dict[int, int] = {}
        with self._sweeping:
            self._in_use_at_last_sweep = self.usage().in_use
            try:
                self._take_free_blocks(sizes_by_address)
                for address, size in _merge_neighbours(sizes_by_address):
                    memory.discard_pages(address, size)
            finally:
                for address in sizes_by_address:
                    api.AllocatorFree(self._allocator, address)
                self._peak_of_sweeps = self._statistics().most_in_use

    def _take_free_blocks(self, sizes_by_address: dict[int, int]) -> None:
        """Allocate nearly all free memory, and enter each block into `sizes_by_address`.

        A request that is larger than every gap would make the arena grow, and the runtime does not
        list its gaps. But there is at most one gap for each result and each region, so the largest
        gap is at least the free memory divided by their number.
        """
        before = self._statistics()
        most_gaps = max(self._result_count, 0) + before.regions
        while most_gaps:
            average_gap = (before.reserved - before.in_use) // most_gaps
            if average_gap < mmap.PAGESIZE:
                return
            # The arena sorts its gaps into bins by powers of two, and searches a bin from its
            # smallest gap upwards. For a power of two the first gap fits. Any other size could
            # pass over thousands of gaps in every call.
            size = 1 << (average_gap.bit_length() - 1)
            address = api.AllocatorAlloc(self._allocator, size)
            sizes_by_address[address] = size
            after = self._statistics()
            granted = after.in_use - before.in_use
            if after.regions > before.regions:
                # We counted too few gaps, since a sequence is one result made of many blocks.
                most_gaps *= 16
            elif granted > size:
                # The arena gave us a whole gap, since the rest was too small to split off. We may
                # only discard what we asked for, so we ask again, for all of it.
                del sizes_by_address[address]
                api.AllocatorFree(self._allocator, address)
                sizes_by_address[api.AllocatorAlloc(self._allocator, granted)] = granted
            before = after

    def _results(self) -> list[Handle]:
        return [handle for handle in api.VALUE.live.members() if handle.keeps is self]

    def _free_bytes(self) -> int:
        statistics = self._statistics()
        return statistics.reserved - statistics.in_use

    def _statistics(self) -> _Statistics:
        return _Statistics(*allocator_statistics(self._allocator, _STATISTICS))


def _merge_neighbours(sizes_by_address: dict[int, int]) -> list[tuple[int, int]]:
    """Join blocks that touch, so that a page across their border is discarded too.

    Returns the address and the size of each joined block.
    """
    starts = set(sizes_by_address)
    ends = {address + size for address, size in sizes_by_address.items()}
    outer_edges = zip(sorted(starts - ends), sorted(ends - starts), strict=True)
    return [(start, end - start) for start, end in outer_edges]
