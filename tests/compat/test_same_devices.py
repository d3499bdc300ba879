"""Devices and plugin providers, on both modules."""

import numpy as np
import pytest

from managed_ort import compat
from tests import models
from tests.compat.differential import CPU, X, agree, cases
from tests.loading.test_webgpu import WEBGPU, webgpu_environment
from tests.support import in_subprocess

pytestmark = pytest.mark.newest_runtime


def devices_of(ort, provider):
    return [device for device in ort.get_ep_devices() if device.ep_name == provider]


def test_a_device_is_described_alike():
    def program(ort):
        (cpu,) = devices_of(ort, CPU)
        hardware = cpu.device
        return (
            (cpu.ep_name, cpu.ep_vendor, cpu.ep_metadata),
            (hardware.vendor, hardware.vendor_id, hardware.device_id, hardware.metadata),
            (str(hardware.type), hardware.type == ort.OrtHardwareDeviceType.CPU),
        )

    agree(program)


@pytest.mark.parametrize("name", ["cpu", "cuda", "cann", "dml", "webgpu", "gpu", "npu"])
@pytest.mark.parametrize("vendor_id", [-1, 0x1002])
def test_ort_devices(name, vendor_id):
    def program(ort):
        made = ort.OrtDevice.make(name, 1, vendor_id)
        return made.device_type(), made.device_id(), made.device_vendor_id(), made.device_mem_type()

    agree(program)


@cases(
    by_device=(
        lambda ort, options: options.add_provider_for_devices(devices_of(ort, CPU), {}),
        None,
    ),
    with_options=(
        lambda ort, options: options.add_provider_for_devices(devices_of(ort, CPU), {"a": "1"}),
        None,
    ),
    by_name=(lambda _, options: options.add_provider(CPU, {}), None),
    overruled=(
        lambda ort, options: options.add_provider_for_devices(devices_of(ort, CPU), {}),
        [CPU],
    ),
)
def test_providers_in_the_options(case):
    add, providers = case

    def program(ort):
        options = ort.SessionOptions()
        before = options.has_providers()
        add(ort, options)
        opened = ort.InferenceSession(models.neg(), options, providers)
        return before, options.has_providers(), opened.get_providers(), opened.run(None, {"x": X})

    agree(program)


@cases(
    no_device=(
        lambda ort: ort.SessionOptions().add_provider_for_devices([], {}),
        "InvalidArgument",
    ),
    names=(lambda ort: ort.SessionOptions().add_provider_for_devices([CPU], {}), "TypeError"),
    no_library=(lambda ort: ort.register_execution_provider_library("a", "/absent.so"), "Fail"),
    not_registered=(lambda ort: ort.unregister_execution_provider_library("a"), "Fail"),
    unknown_kind=(lambda ort: ort.OrtDevice.make("abacus", 0), "Exception"),
)
def test_mistakes_with_devices(case):
    agree(*case)


def with_the_webgpu_plugin():
    import onnxruntime_ep_webgpu as plugin

    compat.get_ep_devices()  # This finds the installed plugin, before the program registers it.
    compat.register_execution_provider_library("mine", plugin.get_library_path())
    for provider_options in {}, {"preferredLayout": "NCHW"}:
        options = compat.SessionOptions()
        options.add_provider_for_devices(devices_of(compat, WEBGPU)[:1], provider_options)
        session = compat.InferenceSession(models.neg(), options)
        assert session.get_provider_options() == {WEBGPU: provider_options, CPU: {}}
        assert np.array_equal(session.run(None, {"x": X})[0], -X)
    del session
    compat.unregister_execution_provider_library("mine")
    assert devices_of(compat, WEBGPU) == []


@pytest.mark.isolated
@pytest.mark.webgpu
def test_a_plugin_is_registered_used_and_unregistered():
    in_subprocess(with_the_webgpu_plugin, env=webgpu_environment())
