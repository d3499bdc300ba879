"""One arena of host memory for every session, with a limit."""

from managed_ort._native import api
from managed_ort.environment import process

_ARENA, _DEFAULT_MEMORY = 1, 0  # an OrtAllocatorType and an OrtMemType


def register(env: int, limit: int) -> None:
    memory = api.CreateCpuMemoryInfo(_ARENA, _DEFAULT_MEMORY)

    def create() -> None:
        api.CreateAndRegisterAllocator(env, memory, api.CreateArenaCfgV2(["max_mem"], [limit], 1))

    def replace() -> None:
        """A child may find the arena locked, and full of what it can never release."""
        api.UnregisterAllocator(env, memory)
        create()

    create()
    process.after_fork(replace)
