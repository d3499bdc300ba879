import ctypes

import ml_dtypes
import numpy as np
import pytest

from managed_ort import InvalidArgumentError, OrtValue

pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def test_a_capsule_of_another_major_version_is_refused_untouched():
    capsule = OrtValue.from_numpy(np.ones(3, ml_dtypes.bfloat16)).__dlpack__(max_version=(1, 0))
    start = pointer_in(capsule, b"dltensor_versioned")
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
