from types import SimpleNamespace
from unittest import mock

import pytest

from managed_ort import Device, DeviceType
from managed_ort._native import library
from managed_ort.environment import device_lock


@pytest.mark.parametrize(
    ("provider", "about", "runtime", "needed"),
    [
        ("WebGpu", {"version": "0.5.0", "library_path": "plugin"}, (1, 31), False),
        ("WebGpu", {"version": "0.10.0", "library_path": "plugin"}, (2, 0), False),
        ("WebGpu", {"version": "0.5.0", "library_path": "plugin"}, (1, 30), True),
        ("WebGpu", {"version": "0.4.0", "library_path": "plugin"}, (1, 32), True),
        ("WebGpu", {"library_path": "plugin"}, (1, 32), True),
        ("WebGpu", {"version": "1.32.0"}, (1, 32), True),
        ("OpenVINO", {}, (1, 24), False),
    ],
)
def test_only_webgpu_without_locks_of_its_own_needs_the_lock(provider, about, runtime, needed):
    name = f"{provider}ExecutionProvider"
    device = Device(provider=name, type=DeviceType.GPU, provider_metadata=about)
    with mock.patch.object(library, "load", return_value=SimpleNamespace(release=runtime)):
        assert bool(device_lock.for_devices([None, device])) == needed
