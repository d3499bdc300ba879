import attrs
import pytest

from managed_ort import Device, DeviceType, select_devices


def device(provider, kind, vendor="", maker="Microsoft", **more):
    name = f"{provider}ExecutionProvider"
    return Device(
        provider=name, type=DeviceType(kind), vendor=vendor, provider_vendor=maker, **more
    )


CPU = device("CPU", "cpu", "Intel")
INTEL_CPU, INTEL_GPU, INTEL_NPU = (
    device("OpenVINO", kind, "Intel Corporation", "Intel") for kind in ("cpu", "gpu", "npu")
)
WEB_INTEGRATED = device("WebGpu", "gpu", "Intel")
WEB_DISCRETE = device("WebGpu", "gpu", "NVIDIA", metadata={"Discrete": "1"}, index=1)
CUDA = attrs.evolve(WEB_DISCRETE, provider="CUDAExecutionProvider")  # also by Microsoft
WARP = device("Dml", "gpu", vendor_id=0x1414, device_id=0x8C, metadata={"Discrete": "1"})
LLVMPIPE = device("WebGpu", "gpu", metadata={"Description": "llvmpipe (LLVM 15)"})


@pytest.mark.parametrize(
    ("devices", "wanted", "chosen"),
    [
        ([INTEL_GPU, WEB_DISCRETE], "gpu", [WEB_DISCRETE]),
        ([WEB_DISCRETE, CUDA], "GPU", [CUDA]),
        ([WEB_INTEGRATED, INTEL_CPU, INTEL_GPU], ["gpu", "cpu"], [INTEL_GPU, INTEL_CPU, CPU]),
        ([WARP, LLVMPIPE], "gpu", []),
        ([CUDA, INTEL_NPU, INTEL_CPU], ["npu", "gpu", "cpu"], [INTEL_NPU, CUDA, INTEL_CPU, CPU]),
        ([CUDA], ["npu", "cpu"], [CPU]),
        ([INTEL_CPU], "cpu", [CPU]),
        ([CUDA, WEB_DISCRETE], WEB_DISCRETE, [WEB_DISCRETE]),
        ([CUDA], WEB_DISCRETE, []),
    ],
)
def test_devices_are_chosen_in_order(devices, wanted, chosen):
    assert select_devices([CPU, *devices], wanted) == chosen
