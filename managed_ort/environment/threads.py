"""How many worker threads the process can really use, and the pool that sessions may share."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import attrs

from managed_ort.environment.fields import Options, checked, flag, integer, option

thread_count = integer(1, 2048)


@attrs.frozen(kw_only=True, repr=False, slots=False)
class ThreadPoolOptions(Options):
    """One thread pool for every session in the process. See `OrtEnv.configure`."""

    intra_op_threads: int | None = option(thread_count)
    """Threads that share one operator's work. The default is the same as a session's."""
    inter_op_threads: int | None = option(thread_count)
    """Threads for the parallel execution mode. The default is `ORT_INTER_OP_NUM_THREADS`, or 1."""
    spinning: bool = option(flag, False)
    """Whether idle workers spin. A shared pool has no brief spin, so this is off by default."""
    denormals_as_zero: bool = option(flag, False)
    """Whether the workers flush denormal floats to zero."""


def count_in_variable(pool: Literal["INTRA", "INTER"]) -> int:
    """The count that the runtime's environment variable for a pool asks for, or 0."""
    variable = f"ORT_{pool}_OP_NUM_THREADS"
    if (named := os.environ.get(variable, "").strip()) in ("", "0"):
        return 0
    return checked(variable, lambda value: thread_count(int(value)), named)


def default_thread_count() -> int:
    """The variable's count, else the physical cores within the affinity and the quota.

    0 leaves the choice to the runtime, on systems that have neither.
    """
    if named := count_in_variable("INTRA"):
        return named
    return core_count() if hasattr(os, "sched_getaffinity") else 0


def core_count() -> int:
    """The cores that the process can keep busy."""
    if not hasattr(os, "sched_getaffinity"):
        return os.cpu_count() or 1
    return usable_cores(os.sched_getaffinity(0), Path("/"))


def usable_cores(cpus: set[int], root: Path) -> int:
    topology = f"{root}/sys/devices/system/cpu/cpu%d/topology/thread_siblings_list"
    cores = {_read(topology % cpu) or cpu for cpu in cpus}
    return max(1, min([len(cores), *_quotas(root)]))


def _quotas(root: Path) -> Iterator[int]:
    """The CPU limit, in whole cores, of each cgroup from ours up to the root."""
    mount = f"{root}/sys/fs/cgroup"
    for line in _read(f"{root}/proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        for folder in (group, *Path(group).parents):
            if not controllers:  # version 2
                limit = _read(f"{mount}{folder}/cpu.max").split()
            elif "cpu" in controllers.split(","):
                files = ("quota", "period")
                limit = [_read(f"{mount}/cpu{folder}/cpu.cfs_{name}_us") for name in files]
            else:
                break
            if limit and limit[0].isdigit():  # no limit is "max" or "-1"
                yield int(limit[0]) // int(limit[1])


def _read(file: str) -> str:
    with contextlib.suppress(OSError), open(file, "rb", buffering=0) as stream:  # noqa: PTH123
        return os.fsdecode(stream.readall()).strip()
    return ""
