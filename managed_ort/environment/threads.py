"""How many worker threads the process can really use, and the pool that sessions may share."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import attrs

from managed_ort.environment.fields import Options, checked, flag, integer, option

thread_count = integer(1, 2048)


@attrs.frozen(kw_only=True, eq=False, repr=False, slots=False)
class ThreadPoolOptions(Options):
    """Settings for one thread pool that all sessions share. Give them to `OrtEnv.configure`.

    Attributes:
        intra_op_threads: The number of threads that share one operator's work. The default is the
            same as for a session.
        inter_op_threads: The number of threads for the parallel execution mode. The default is the
            variable `ORT_INTER_OP_NUM_THREADS`, or else 1.
        spinning: Whether idle workers spin. It is off by default, since a shared pool cannot limit
            how long they do.
        denormals_as_zero: Whether the workers flush denormal floats to zero.

    Raises:
        InvalidArgumentError: A keyword is unknown, or its value has the wrong type or range.

    Example:
        >>> pool = ThreadPoolOptions(intra_op_threads=4)
        >>> OrtEnv.configure(thread_pool=pool)  # doctest: +SKIP
    """

    intra_op_threads: int | None = option(thread_count)
    inter_op_threads: int | None = option(thread_count)
    spinning: bool = option(flag, False)
    denormals_as_zero: bool = option(flag, False)


def count_in_variable(pool: Literal["INTRA", "INTER"]) -> int:
    """The count in `ORT_INTRA_OP_NUM_THREADS` or `ORT_INTER_OP_NUM_THREADS`, or 0 if unset."""
    variable = f"ORT_{pool}_OP_NUM_THREADS"
    text = os.environ.get(variable, "").strip()
    if text in ("", "0"):
        return 0
    return checked(variable, lambda value: thread_count(int(value)), text)


def default_thread_count() -> int:
    """The intra-op threads for a session whose options name no count.

    It is 0, which lets the runtime choose, on a system that cannot restrict a process's CPUs.
    """
    if from_variable := count_in_variable("INTRA"):
        return from_variable
    return core_count() if hasattr(os, "sched_getaffinity") else 0


def core_count() -> int:
    """The number of cores that the process can keep busy."""
    if not hasattr(os, "sched_getaffinity"):
        return os.cpu_count() or 1
    return usable_cores(os.sched_getaffinity(0), Path("/"))


def usable_cores(cpus: set[int], root: Path) -> int:
    """Count the physical cores among these logical CPUs, up to the container's CPU quota.

    `root` is the folder that holds Linux's `sys` and `proc`.
    """
    # The hyperthreads of one core have the same list of siblings.
    siblings_file = f"{root}/sys/devices/system/cpu/cpu%d/topology/thread_siblings_list"
    cores = {_read(siblings_file % cpu) or cpu for cpu in cpus}
    return max(1, min([len(cores), *_quotas(root)]))


def _quotas(root: Path) -> Iterator[int]:
    """The CPU limit, in whole cores, of each cgroup from ours up to the root."""
    mount = f"{root}/sys/fs/cgroup"
    for line in _read(f"{root}/proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        for folder in (group, *Path(group).parents):
            # A limit is a quota of CPU time and the period that it applies to.
            if not controllers:  # cgroup version 2
                quota, _, period = _read(f"{mount}{folder}/cpu.max").partition(" ")
            elif "cpu" in controllers.split(","):  # version 1
                quota = _read(f"{mount}/cpu{folder}/cpu.cfs_quota_us")
                period = _read(f"{mount}/cpu{folder}/cpu.cfs_period_us")
            else:
                break
            if quota.isdigit():  # without a limit it is "max" or "-1"
                yield int(quota) // int(period)


def _read(file: str) -> str:
    """A small file's text, or nothing if it cannot be read."""
    with contextlib.suppress(OSError), open(file, "rb", buffering=0) as stream:  # noqa: PTH123
        return os.fsdecode(stream.readall()).strip()
    return ""
