"""The GPUs whose memory CUDA can use, whether or not the runtime has discovered them.

The runtime finds hardware by asking the system, which often shows none in a container or under
WSL. CUDA sessions work there all the same, so we ask CUDA itself for the rest.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence

from managed_ort._native import cuda_runtime
from managed_ort.environment import device_lock, process
from managed_ort.environment.devices import CUDA_PROVIDER, Device, DeviceType
from managed_ort.environment.native_env import native_env
from managed_ort.environment.on_drop import on_drop
from managed_ort.errors import OnnxRuntimeError

_NVIDIA = 0x10DE


def undiscovered(discovered: Sequence[Device]) -> list[Device]:
    """A record for each GPU that is not among the runtime's devices. None has an OrtEpDevice."""
    if CUDA_PROVIDER not in native_env().registry.built_in:
        return []
    known = sum(device.provider == CUDA_PROVIDER for device in discovered)
    return [
        Device(
            provider=CUDA_PROVIDER,
            type=DeviceType.GPU,
            index=index,
            vendor="NVIDIA",
            vendor_id=_NVIDIA,
        )
        for index in range(known, cuda_runtime.device_count())
    ]


def is_undiscovered(device: Device) -> bool:
    return device.provider == CUDA_PROVIDER and not native_env().registry.has(device)


@contextlib.contextmanager
def using(device: Device) -> Iterator[None]:
    """Wrap calls of `cuda_runtime`, or of another CUDA library, that are meant for this GPU."""
    process.use_accelerator()
    with device_lock.CUDA, cuda_runtime.current_device(device.index):
        yield


def on_drop_using(device: Device, action: Callable[[], None]) -> object:
    """`on_drop` for a call of `cuda_runtime`. A failure is ignored, as in any other release."""

    def act() -> None:
        with contextlib.suppress(OnnxRuntimeError), using(device):
            action()

    return on_drop(act)
