import ctypes

import ml_dtypes
import numpy as np
import pytest

from managed_ort import InvalidArgumentError, OrtValue
from managed_ort._native import dlpack


def test_a_capsule_of_another_major_version_is_refused_untouched():
    capsule = OrtValue.from_numpy(np.ones(3, ml_dtypes.bfloat16)).__dlpack__(max_version=(1, 0))
    start = dlpack._pointer(capsule, b"dltensor_versioned")
    ctypes.c_uint32.from_address(start).value = 2
    before = ctypes.string_at(start, 80)

    class Producer:
        def __dlpack__(self, **request):
            return capsule

        def __dlpack_device__(self):
            return 1, 0

    with pytest.raises(InvalidArgumentError, match="DLPack 2"):
        OrtValue.from_dlpack(Producer())
    assert ctypes.string_at(start, 80) == before
