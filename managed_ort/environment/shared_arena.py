"""The arena of host memory that all sessions share under `OrtEnv.configure(arena_limit=...)`."""

from managed_ort._native import api
from managed_ort.environment import process

_ARENA = 1  # an OrtAllocatorType
_DEFAULT_MEMORY = 0  # an OrtMemType


def register(env: int, limit: int) -> None:
    """Give an OrtEnv a shared arena of at most `limit` bytes, and each forked child a new one."""
    memory = api.CreateCpuMemoryInfo(_ARENA, _DEFAULT_MEMORY)

    def create() -> None:
        api.CreateAndRegisterAllocator(env, memory, api.CreateArenaCfgV2(["max_mem"], [limit], 1))

    def replace() -> None:
        # The parent's arena may be locked by a thread that the child does not have, and it is full
        # of blocks that the child can never free.
        api.UnregisterAllocator(env, memory)
        create()

    create()
    process.after_fork(replace)
