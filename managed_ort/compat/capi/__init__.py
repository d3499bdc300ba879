"""Where programs look for the official module's exception classes."""

from managed_ort.compat.capi import onnxruntime_pybind11_state

_pybind_state = onnxruntime_pybind11_state
