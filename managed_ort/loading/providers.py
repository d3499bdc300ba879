"""What the options ask to run on, and how each provider is added to a session."""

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
from managed_ort.errors import ProviderUnavailableError
from managed_ort.options import providers
from managed_ort.options.selection import DevicePolicy, select_devices, to_wishes
from managed_ort.options.session import ExecutionMode, SessionOptions

_OPTION_STRUCTS = {providers.CudaProvider.name: "CUDA", providers.TensorRTProvider.name: "TensorRT"}


class Candidate(NamedTuple):
    """A provider to try: built in, or through its devices, or one that a policy will choose."""

    name: str
    options: Mapping[str, str] = fields.NO_ENTRIES
    devices: Sequence[Device] = ()
    policy: DevicePolicy | None = None


CPU = Candidate(CPU_PROVIDER)


def candidates(options: SessionOptions) -> tuple[list[Candidate], list[str]]:
    """The providers to try, in order, and why each other one that was asked for is absent."""
    if options.providers:
        return _by_name(providers.to_providers(options.providers))
    if options.device is None:
        return [CPU], []
    devices = OrtEnv.instance().devices
    if isinstance(options.device, DevicePolicy):
        return [Candidate(f"the policy {options.device}", policy=options.device)], []
    wanted = options.device(devices) if callable(options.device) else options.device
    wishes = fields.checked("device", to_wishes, wanted or ())
    chosen = select_devices(devices, wishes)
    if not options.cpu_fallback:  # nor to another provider's CPU device, unless that was named
        named = (*wishes, OrtEnv.instance()._registry.host)
        chosen = [each for each in chosen if each.type is not DeviceType.CPU or each in named]
    there = ", ".join(map(str, devices))
    absent = [
        f"no device matches {wish} (there is {there})"
        for wish in wishes or ["the selection function"]
        if not any(wish in (device, device.type) for device in chosen)
    ]
    return [
        Candidate(name, providers.defaults_of(name), [d for d in chosen if d.provider == name])
        for name in dict.fromkeys(device.provider for device in chosen)
    ], absent


def _by_name(records: Sequence[providers.Provider]) -> tuple[list[Candidate], list[str]]:
    env, found, absent = OrtEnv.instance(), [], []
    built_in = {short_name(name): name for name in env._registry.built_in}
    for record in records:
        short, options = short_name(record.name), record._native_options()
        if short in built_in:
            found.append(Candidate(built_in[short], options))
        elif offered := [d for d in env.devices if short_name(d.provider) == short]:
            if device := _device_for(offered, options.get("device_id", "")):
                found.append(Candidate(device.provider, options, [device]))
            else:
                there = ", ".join(map(str, offered))
                absent.append(f"no device has device_id {options['device_id']} (there is {there})")
        else:
            absent.append(env._registry.why_absent(record.name))
    return found, absent


def _device_for(offered: Sequence[Device], device_id: str) -> Device | None:
    """A plugin's best device, or the one of that kind that a number names.

    A plugin runs on the device that it is handed, whatever its options say.
    """
    best = best_device(offered, DeviceType.GPU) or best_device(offered, DeviceType.NPU)
    best = best or offered[0]
    if not re.fullmatch(r"-?\d+", device_id):
        return best
    return dict(enumerate(d for d in offered if d.type is best.type)).get(int(device_id))


def adapt(options: SessionOptions, chosen: Sequence[Candidate]) -> SessionOptions:
    """The options, changed to what these providers need."""
    if any(candidate.name == providers.DirectMLProvider.name for candidate in chosen):
        options = attrs.evolve(
            options, memory_pattern=False, execution_mode=ExecutionMode.SEQUENTIAL
        )
    if not options.cpu_fallback and chosen[0].name == CPU_PROVIDER:
        options = attrs.evolve(options, cpu_fallback=True)  # the CPU is no fallback here
    return options


def lock_for(chosen: Sequence[Candidate]) -> DeviceLock | None:
    """The lock that a session on these providers needs, if any."""
    if chosen[0].policy:
        return device_lock.for_devices(OrtEnv.instance().devices)
    built_in = device_lock.for_built_in(each.name for each in chosen if not each.devices)
    return built_in or device_lock.for_devices(device for each in chosen for device in each.devices)


def append(native: Handle, chosen: Sequence[Candidate]) -> None:
    """Add providers to an OrtSessionOptions. The runtime adds the CPU last by itself."""
    env = OrtEnv.instance()
    for candidate in chosen[: -1 if chosen[-1].name == CPU_PROVIDER else None]:
        process.use_accelerator()
        name, options = candidate.name, pairs(candidate.options)
        if not candidate.devices and (file := provider_files.find(short_name(name))):
            provider_files.prepare(file)
        if candidate.policy:
            api.SessionOptionsSetEpSelectionPolicy(native, candidate.policy.value)
        elif candidate.devices or name == CPU_PROVIDER:
            devices = [
                env._registry.address_of(device)
                for device in candidate.devices or [env._registry.host]
            ]
            api.SessionOptionsAppendExecutionProvider_V2(
                native, env._address, devices, len(devices), *options
            )
        elif kind := _OPTION_STRUCTS.get(name):
            struct = getattr(api, f"Create{kind}ProviderOptions")()
            getattr(api, f"Update{kind}ProviderOptions")(struct, *options)
            getattr(api, f"SessionOptionsAppendExecutionProvider_{kind}_V2")(native, struct)
        elif name == providers.NnapiProvider.name:
            append_nnapi(native, int(candidate.options.get("flags", 0)))
        else:
            api.SessionOptionsAppendExecutionProvider(native, name, *options)
    api.AddSessionConfigEntry(native, "session.record_ep_graph_assignment_info", "1")


def in_use(
    assigned: Sequence[str], chosen: Sequence[Candidate], cpu_fallback: bool
) -> tuple[str, ...]:
    """The session's providers. It refuses one that ended up wholly on a CPU it did not prefer."""
    names = [candidate.name for candidate in chosen]
    if chosen[0].policy:
        names = sorted(dict.fromkeys(assigned), key=lambda name: name == CPU_PROVIDER)
    elif set(assigned) == {CPU_PROVIDER} and names[0] != CPU_PROVIDER:
        raise ProviderUnavailableError("it can run none of this model's nodes")
    return tuple(dict.fromkeys(names + [CPU_PROVIDER] * cpu_fallback))


def only_cpu(chosen: Sequence[Candidate]) -> bool:
    return all(candidate.name == CPU_PROVIDER for candidate in chosen)
