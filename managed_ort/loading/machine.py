"""The runtime and the processor, on which an optimised model depends as well as on its source."""

import hashlib
import itertools
import platform
import re
import sys
from pathlib import Path

import numpy as np

from managed_ort._native import api, library

_VECTOR_FLAGS = r"\b(?:sse|avx|amx|fma|f16c|asimd|sve|sme|i8mm|bf16)\w*"
_CPUINFO_KEYS = (b"vendor_id", b"model", b"flags", b"Features", b"CPU ")


def runtime() -> object:
    """A value whose `repr` differs between any two builds of the runtime."""
    loaded = library.load()
    return loaded.version, loaded.path.stat().st_size, api.GetBuildInfoString()


def processor() -> object:
    """A value whose `repr` has the processor's model and its instruction sets."""
    if sys.platform != "linux":
        return platform.machine(), platform.processor(), np.show_config("dicts")["SIMD Extensions"]
    with Path("/proc/cpuinfo").open("rb") as file:
        first_core = itertools.takewhile(bytes.strip, file)  # a blank line ends each core
        return platform.machine(), [line for line in first_core if line.startswith(_CPUINFO_KEYS)]


def kind_of_cpu() -> str:
    """A short hash that is equal for processors with the same vector instructions.

    The optimiser lays weights out for those instructions, so such processors can share a model.
    Compiled models store this hash, so the way that it is computed must not change.
    """
    description = processor()
    vector_flags = sorted(set(re.findall(_VECTOR_FLAGS, ascii(description))))
    key = platform.machine(), vector_flags or description
    return hashlib.sha256(ascii(key).encode()).hexdigest()[:16]
