"""The memory that a session takes."""

import attrs


@attrs.frozen
class MemoryUsage:
    """The bytes in a session's arena of host memory. A shared arena counts all its sessions."""

    in_use: int
    """Those of results, runs in flight, and the weights that the runtime has copied or packed."""
    reserved: int
    """Those that the arena has taken from the system, in use or not."""
    peak: int
    """The most that have been in use."""
