"""Which providers the options ask for, and how each is added to a session."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import attrs

from managed_ort._native import api, provider_files
from managed_ort._native.handles import DeviceLock, Handle
from managed_ort._native.pointers import append_nnapi, pairs
from managed_ort.environment import device_lock, fields, process
from managed_ort.environment.devices import (
    CPU_PROVIDER,
    Device,
    DeviceType,
    best_device,
    short_name,
)
from managed_ort.environment.env import OrtEnv
from managed_ort.environment.native_env import native_env
from managed_ort.errors import ProviderUnavailableError
from managed_ort.options.providers import (
    CudaProvider,
    DirectMLProvider,
    NnapiProvider,
    Provider,
    TensorRTProvider,
    default_settings,
    settings_of,
    to_providers,
)
from managed_ort.options.selection import DevicePolicy, DeviceRequest, select_devices, to_wishes
from managed_ort.options.session import ExecutionMode, SessionOptions

# These providers take their settings in a C struct of their own. Each row has the functions that
# create that struct, fill it, and add it to an OrtSessionOptions.
_STRUCT_FUNCTIONS = {
    CudaProvider.name: (
        api.CreateCUDAProviderOptions,
        api.UpdateCUDAProviderOptions,
        api.SessionOptionsAppendExecutionProvider_CUDA_V2,
    ),
    TensorRTProvider.name: (
        api.CreateTensorRTProviderOptions,
        api.UpdateTensorRTProviderOptions,
        api.SessionOptionsAppendExecutionProvider_TensorRT_V2,
    ),
}


class Candidate(NamedTuple):
    """A provider to try. With neither `devices` nor a `policy`, it is built into the runtime."""

    name: str
    settings: Mapping[str, str] = fields.NO_ENTRIES  # under the runtime's own keys
    devices: Sequence[Device] = ()  # for a provider that is added through its devices
    policy: DevicePolicy | None = None  # by which the runtime itself will choose the providers


CPU = Candidate(CPU_PROVIDER)


def find_candidates(options: SessionOptions) -> tuple[list[Candidate], list[str]]:
    """Return the providers to try, in order, and a reason for each wanted one that is absent."""
    if options.providers:
        return _candidates_by_name(to_providers(options.providers))
    if options.device is not None:
        return _candidates_by_device(options.device, options.cpu_fallback)
    return [CPU], []


def _candidates_by_name(wanted: Sequence[Provider]) -> tuple[list[Candidate], list[str]]:
    registry = native_env().registry
    built_in = {short_name(name): name for name in registry.built_in}
    found: list[Candidate] = []
    absent: list[str] = []
    for provider in wanted:
        name = short_name(provider.name)
        settings = settings_of(provider)
        if name in built_in:
            found.append(Candidate(built_in[name], settings))
            continue
        offered = [each for each in OrtEnv.instance().devices if short_name(each.provider) == name]
        if not offered:
            absent.append(registry.why_absent(provider.name))
        elif device := _plugin_device(offered, settings.get("device_id", "")):
            found.append(Candidate(device.provider, settings, [device]))
        else:
            there = ", ".join(map(str, offered))
            absent.append(f"no device has device_id {settings['device_id']} (there is {there})")
    return found, absent


def _plugin_device(offered: Sequence[Device], device_id: str) -> Device | None:
    """Choose a plugin's best device or, given a `device_id`, that one of the same kind.

    A plugin ignores `device_id` among its settings, and runs on the device that we hand it.
    """
    best = (
        best_device(offered, DeviceType.GPU) or best_device(offered, DeviceType.NPU) or offered[0]
    )
    if not re.fullmatch(r"-?\d+", device_id):
        return best
    same_kind = [device for device in offered if device.type is best.type]
    index = int(device_id)
    return same_kind[index] if 0 <= index < len(same_kind) else None


def _candidates_by_device(
    request: DeviceRequest, cpu_fallback: bool
) -> tuple[list[Candidate], list[str]]:
    devices = OrtEnv.instance().devices  # a policy needs this too, since it registers the plugins
    if isinstance(request, DevicePolicy):
        return [Candidate(f"the policy {request}", policy=request)], []

    wanted = request(devices) if callable(request) else request
    wishes = fields.checked("device", to_wishes, wanted or ())
    chosen = select_devices(devices, wishes)
    if not cpu_fallback:
        # Another provider's CPU device would be a fallback too, unless the user named it.
        allowed = (*wishes, native_env().registry.host)
        chosen = [each for each in chosen if each.type is not DeviceType.CPU or each in allowed]

    by_provider: dict[str, list[Device]] = {}
    for device in chosen:
        by_provider.setdefault(device.provider, []).append(device)
    found = [Candidate(name, default_settings(name), group) for name, group in by_provider.items()]

    there = ", ".join(map(str, devices))
    absent = [
        f"no device matches {wish} (there is {there})"
        for wish in wishes or ["the selection function"]
        if not any(wish in (device, device.type) for device in chosen)
    ]
    return found, absent


def only_cpu(chosen: Sequence[Candidate]) -> bool:
    return all(candidate.name == CPU_PROVIDER for candidate in chosen)


def adjust_options(options: SessionOptions, chosen: Sequence[Candidate]) -> SessionOptions:
    """Change the options to what these providers require."""
    if any(candidate.name == DirectMLProvider.name for candidate in chosen):
        options = attrs.evolve(
            options, memory_pattern=False, execution_mode=ExecutionMode.SEQUENTIAL
        )
    if not options.cpu_fallback and chosen[0].name == CPU_PROVIDER:
        # The user asked for the CPU. The runtime would still take it for a fallback, and refuse.
        options = attrs.evolve(options, cpu_fallback=True)
    return options


def device_lock_for(chosen: Sequence[Candidate]) -> DeviceLock | None:
    """The lock to hold for every use of a session on these providers, if they need one."""
    if chosen[0].policy:
        return device_lock.for_devices(OrtEnv.instance().devices)
    built_in = [candidate.name for candidate in chosen if not candidate.devices]
    devices = [device for candidate in chosen for device in candidate.devices]
    return device_lock.for_devices(devices) or device_lock.for_built_in(built_in)


def cuda_index(chosen: Sequence[Candidate]) -> int | None:
    """The number of the GPU that the CUDA provider is to use, if it is among these."""
    for candidate in chosen:
        if candidate.name == CudaProvider.name:
            if candidate.devices:
                return candidate.devices[0].index
            return int(candidate.settings.get("device_id", 0))
    return None


def add_to_options(native_options: Handle, chosen: Sequence[Candidate]) -> None:
    """Add providers to an OrtSessionOptions, in priority order."""
    if chosen[-1].name == CPU_PROVIDER:
        chosen = chosen[:-1]  # the runtime puts the CPU last by itself
    for candidate in chosen:
        process.use_accelerator()
        _add_provider(native_options, candidate)
    # `session.placement` reads this record.
    api.AddSessionConfigEntry(native_options, "session.record_ep_graph_assignment_info", "1")


def _add_provider(native_options: Handle, candidate: Candidate) -> None:
    name = candidate.name
    settings = pairs(candidate.settings)
    if not candidate.devices and (library := provider_files.find(short_name(name))):
        provider_files.prepare(library)

    if candidate.policy:
        api.SessionOptionsSetEpSelectionPolicy(native_options, candidate.policy.value)
    elif candidate.devices or name == CPU_PROVIDER:
        env = native_env()
        devices = candidate.devices or [env.registry.host]
        addresses = [env.registry.address_of(device) for device in devices]
        api.SessionOptionsAppendExecutionProvider_V2(
            native_options, env.address, addresses, len(addresses), *settings
        )
    elif name in _STRUCT_FUNCTIONS:
        create, fill, add = _STRUCT_FUNCTIONS[name]
        struct = create()
        fill(struct, *settings)
        add(native_options, struct)
    elif name == NnapiProvider.name:
        append_nnapi(native_options, int(candidate.settings.get("flags", 0)))
    else:
        api.SessionOptionsAppendExecutionProvider(native_options, name, *settings)


def names_in_use(
    assigned: Sequence[str], chosen: Sequence[Candidate], cpu_fallback: bool
) -> tuple[str, ...]:
    """The names for `session.providers`, given the providers that were `assigned` nodes.

    It raises if the user preferred another provider, and yet the CPU took every node.
    """
    if chosen[0].policy:
        names = sorted(dict.fromkeys(assigned), key=lambda name: name == CPU_PROVIDER)  # CPU last
    else:
        names = [candidate.name for candidate in chosen]
        if set(assigned) == {CPU_PROVIDER} and names[0] != CPU_PROVIDER:
            raise ProviderUnavailableError("it can run none of this model's nodes")
    if cpu_fallback and CPU_PROVIDER not in names:
        names.append(CPU_PROVIDER)
    return tuple(names)
