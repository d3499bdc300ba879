"""What an optimised model depends on, apart from its source and its options."""

import hashlib
import itertools
import platform
import re
import sys
from pathlib import Path

import numpy as np

from managed_ort._native import api, library

_VECTOR_FLAGS = r"\b(?:sse|avx|amx|fma|f16c|asimd|sve|sme|i8mm|bf16)\w*"
_CPU_FACTS = (b"vendor_id", b"model", b"flags", b"Features", b"CPU ")


def runtime() -> object:
    runtime = library.load()
    return runtime.version, runtime.path.stat().st_size, api.GetBuildInfoString()


def processor() -> object:
    """Weights are packed for the instruction set that the runtime finds."""
    if sys.platform != "linux":
        return platform.machine(), platform.processor(), np.show_config("dicts")["SIMD Extensions"]
    with Path("/proc/cpuinfo").open("rb") as file:
        first_core = itertools.takewhile(bytes.strip, file)
        return platform.machine(), [line for line in first_core if line.startswith(_CPU_FACTS)]


def kind_of_cpu() -> str:
    """The optimiser lays weights out for the vector instructions, whatever the processor's name."""
    facts = processor()
    vectors = sorted(set(re.findall(_VECTOR_FLAGS, ascii(facts)))) or facts
    return hashlib.sha256(ascii((platform.machine(), vectors)).encode()).hexdigest()[:16]
