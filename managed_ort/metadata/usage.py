"""The memory that a session takes."""

import attrs


@attrs.frozen
class MemoryUsage:
    """The size of the arena that a session allocates host memory from.

    If sessions share an arena, the figures are for all of them together.

    Attributes:
        in_use: The bytes taken by results, by runs in progress, and by the weights that the
            runtime has copied or packed.
        reserved: The bytes that the arena has taken from the system, whether in use or not.
        peak: The most bytes that have been in use at once.

    Example:
        >>> with InferenceSession("model.onnx") as session:
        ...     usage = session.memory_usage()
        >>> usage.in_use <= usage.reserved
        True
    """

    in_use: int
    reserved: int
    peak: int
