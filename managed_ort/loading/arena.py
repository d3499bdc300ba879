"""Giving back a released session's arena, although some results still lie in it.

The runtime frees an arena only as a whole, so one kept result would hold all of it. So just before
the session goes, the runtime is asked to drop the regions that are wholly unused. In the others we
then take each free part for a moment, and tell the system that it may have the pages.
"""

import _thread
import contextlib
import itertools
import mmap
import os
import sys
from collections.abc import Callable, Iterator

from managed_ort._native import api, memory
from managed_ort._native.call import Call
from managed_ort._native.functions import ReleaseStatus
from managed_ort._native.handles import Handle
from managed_ort._native.pointers import allocator_statistics, host_memory
from managed_ort.environment import process
from managed_ort.environment.logs import LogLevel
from managed_ort.environment.os_threads import new_lock
from managed_ort.errors import OnnxRuntimeError

SHRINK_SETTING = "memory.enable_memory_arena_shrinkage", "cpu:0"
_STATISTICS = b"InUse", b"TotalAllocated", b"NumArenaExtensions"
_USAGE = b"InUse", b"TotalAllocated", b"MaxInUse"
_WORTH_SWEEPING = 2 << 20


class Arena:
    """The host memory of one session. The handle of each result in it `keeps` this object."""

    def __init__(self, session: Handle, limit: int | None) -> None:
        # Only the shared arena has a limit. It is never swept: another session's run could fail
        # while the free blocks are taken.
        self.limit = limit
        self._allocator = api.CreateAllocator(session, host_memory())  # it outlives the session
        self._sweeping = new_lock()
        self._results = self._used_when_swept = self._peak = self._peak_of_sweeps = 0
        session.keeps = [session.keeps, on_drop(self._session_released)]
        # The first region is never dropped, and small results go to the smallest gap that fits.
        # Starting with a small one keeps them out of the large regions.
        with contextlib.suppress(OnnxRuntimeError):  # the shared arena is full
            api.AllocatorFree(self._allocator, api.AllocatorAlloc(self._allocator, 1))

    def drop_unused_regions(self, session: Handle, any_output: str) -> None:
        """Only a run can do this. One that is stopped from the start computes nothing."""
        options = api.CreateRunOptions()
        api.RunOptionsSetRunLogSeverityLevel(options, LogLevel.FATAL.value)
        api.AddRunConfigEntry(options, *SHRINK_SETTING)
        api.RunOptionsSetTerminate(options)
        ReleaseStatus(Call(session, [], [any_output], [0], options).invoke(options))

    def before_release(self, session: Handle, any_output: str) -> None:
        if self._statistics()[1] > _WORTH_SWEEPING and (self.limit or self._handles()):
            self.drop_unused_regions(session, any_output)

    def discard_free_pages(self) -> None:
        """In an open session, for the regions that a result keeps.

        A run beside the sweep would find no free block, and make the arena grow.
        """
        if self._statistics()[1] > _WORTH_SWEEPING and not (self.limit or process.others()):
            self._results = len(self._handles())
            self._sweep()
        memory.trim_heap()

    def usage(self) -> tuple[int, int, int]:
        """The bytes in use, those reserved, and the most that were in use."""
        used, total, most = allocator_statistics(self._allocator, _USAGE)
        # A sweep takes every free block, which the runtime counts as use.
        self._peak = max(self._peak, used, most if most > self._peak_of_sweeps else 0)
        return used, total, self._peak

    def _handles(self) -> list[Handle]:
        return [handle for handle in api.VALUE.live.members() if handle.keeps is self]

    def _session_released(self) -> None:
        used, free, _ = self._statistics()
        if used and used + free > _WORTH_SWEEPING and not self.limit:
            self._results = 0
            self._allocator.keeps = on_drop(memory.trim_heap)
            for handle in self._handles():
                self._results += 1
                handle.keeps = on_drop(self._result_released)
            self._sweep()

    def _result_released(self) -> None:
        """Sweep again each time that the results have shrunk by a third."""
        self._results -= 1
        used = self._statistics()[0]
        if used and self._used_when_swept - used > max(_WORTH_SWEEPING, used // 2):
            self._sweep()

    def _sweep(self) -> None:
        if self._sweeping.locked():
            return
        blocks: dict[int, int] = {}  # sizes, by address
        with self._sweeping:
            self._used_when_swept = self.usage()[0]
            try:
                self._take_free_blocks(blocks)
                for address, size in _joined(blocks):
                    memory.discard_pages(address, size)
            finally:
                for address in blocks:
                    api.AllocatorFree(self._allocator, address)
                self._peak_of_sweeps = allocator_statistics(self._allocator, _USAGE)[2]
        memory.trim_heap()  # for the text of strings, and the entries of maps

    def _take_free_blocks(self, blocks: dict[int, int]) -> None:
        """Asking for more than the largest gap would make the arena grow.

        Each result and each region bounds at most one gap, so an average share always fits.
        """
        used, free, regions = self._statistics()
        gaps = max(self._results, 0) + regions
        while gaps and (size := free // gaps // 256 * 256) >= mmap.PAGESIZE:
            blocks[address := api.AllocatorAlloc(self._allocator, size)] = size
            earlier_used, earlier_regions = used, regions
            used, free, regions = self._statistics()
            if regions > earlier_regions:  # a sequence is one result in many pieces
                gaps *= 16
            elif used - earlier_used > size:  # the arena gave a whole gap: ask for all of it
                del blocks[address]
                api.AllocatorFree(self._allocator, address)
                size = used - earlier_used
                blocks[api.AllocatorAlloc(self._allocator, size)] = size

    def _statistics(self) -> tuple[int, int, int]:
        """The bytes in use, the free bytes and the number of regions. All 0 if it is no arena."""
        used, total, regions = allocator_statistics(self._allocator, _STATISTICS)
        return used, total - used, regions


def _joined(blocks: dict[int, int]) -> list[tuple[int, int]]:
    """Blocks that touch, as one, so that the pages across their borders go too."""
    ends = {address + size for address, size in blocks.items()}
    pairs = zip(sorted(blocks.keys() - ends), sorted(ends - blocks.keys()), strict=True)
    return [(start, end - start) for start, end in pairs]


def on_drop(action: Callable[[], None]) -> object:
    """An object that calls a function when dropped. A handle drops what it `keeps` once released.

    It is a waiting generator, which resumes inside its `try`. A `__del__` would lose a Ctrl-C that
    was pressed during the release, since Python handles signals before a function's first line.
    """
    next(waiting := _call_when_closed(action, os.getpid(), sys.is_finalizing))
    return waiting


def _call_when_closed(
    action: Callable[[], None], pid: int, is_finalizing: Callable[[], bool]
) -> Iterator[None]:
    try:
        try:
            yield
        except GeneratorExit:
            if not is_finalizing() and pid == os.getpid():
                action()
    except KeyboardInterrupt:
        # Python would drop it here. Press Ctrl-C again, with no call after it that would handle
        # the signal before this generator has ended.
        (_,) = itertools.starmap(_thread.interrupt_main, [()])
