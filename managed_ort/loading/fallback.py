"""Trying the providers in order, until the model loads on some of them."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import attrs

from managed_ort._native import placement
from managed_ort._native.handles import Handle
from managed_ort.environment import process
from managed_ort.environment.devices import CPU_PROVIDER, Device
from managed_ort.environment.env import OrtEnv
from managed_ort.environment.logs import logger
from managed_ort.errors import ForkError, OnnxRuntimeError, ProviderUnavailableError
from managed_ort.loading import providers, shared_weights
from managed_ort.loading.creation import create_session
from managed_ort.loading.failures import INVALID_PROTOBUF
from managed_ort.loading.providers import Candidate
from managed_ort.loading.runtime_model import RuntimeModel
from managed_ort.loading.source import Source
from managed_ort.options.session import GraphOptimization, SessionOptions
from managed_ort.values.kinds import tiny_models


class HandleAndProviders(NamedTuple):
    """A new OrtSession, and the full names of the providers that it uses."""

    handle: Handle
    providers: tuple[str, ...]
    cuda_index: int | None = None  # the number of the GPU, if CUDA is among them
    capture_device: Device | None = None  # set if graph capture is switched on


def open_on_first_working_provider(
    model: RuntimeModel, options: SessionOptions
) -> HandleAndProviders:
    """Load a model. Each time that a provider makes this fail, drop it and try again.

    The dropped providers are logged. If none is left, `ProviderUnavailableError` lists them all.
    """
    remaining, reasons_to_skip = providers.find_candidates(options)
    while remaining:
        chosen = _used_together(remaining, options.cpu_fallback)
        try:
            open_on = _open_capturing if options.graph_capture else _open_on
            opened = open_on(chosen, model, options)
        except OnnxRuntimeError as error:
            fault = _provider_at_fault(error, chosen, is_last=len(remaining) == 1)
            if fault is None:
                raise
            candidate, reason = fault
            remaining.remove(candidate)
            reasons_to_skip.append(f"{candidate.name} failed to load: {reason}")
        else:
            for reason in reasons_to_skip:
                logger().warning("skipped a provider: %s", reason)
            return opened
    raise _no_provider_error(reasons_to_skip)


def open_optimized_file(file: Path, options: SessionOptions) -> HandleAndProviders:
    """Load a file that the runtime has optimised and saved, without optimising it again."""
    options = attrs.evolve(
        options, graph_optimization=GraphOptimization.DISABLED, optimized_model_path=None
    )
    model = RuntimeModel.unchanged(Source(path=file, data_dir=file.parent))
    return open_on_first_working_provider(model, options)


def _used_together(remaining: Sequence[Candidate], cpu_fallback: bool) -> list[Candidate]:
    """The providers of the next attempt. Without `cpu_fallback`, the CPU never shares a model."""
    if cpu_fallback:
        return list(remaining)
    if remaining[0].name == CPU_PROVIDER:
        return [remaining[0]]
    return [candidate for candidate in remaining if candidate.name != CPU_PROVIDER]


def _open_capturing(
    chosen: Sequence[Candidate], model: RuntimeModel, options: SessionOptions
) -> HandleAndProviders:
    """`_open_on` with graph capture. A model that cannot have it stays on the same providers."""
    with process.native_work():  # which a fork waits for, so no child inherits it half imported
        from managed_ort.loading import capturing

    reason = capturing.obstacle(chosen, model.source, options)
    if reason is None:
        try:
            device = capturing.device_of(chosen)
            opened = _open_on(capturing.switched_on(chosen), model, options)
            return opened._replace(capture_device=device)
        except OnnxRuntimeError as error:
            reason = str(error)
    opened = _open_on(chosen, model, options)
    logger().warning("graph_capture is not used: %s", reason)
    return opened


def _open_on(
    chosen: Sequence[Candidate], model: RuntimeModel, options: SessionOptions
) -> HandleAndProviders:
    """Make one attempt. It also fails if the chosen providers leave every node to the CPU."""
    options = providers.adjust_options(options, chosen)
    if providers.only_cpu(chosen):
        return HandleAndProviders(create_session(model, options, chosen), (CPU_PROVIDER,))

    # The runtime keeps no record of which provider took the nodes of a `.ort` model.
    assigned = _assigned_in_trial_load(model, options, chosen) if model.source.ort_format else []
    handle = create_session(model, options, chosen)
    assigned = assigned or _assigned_in_session(handle, model, options, chosen)
    in_use = providers.names_in_use(assigned, chosen, options.cpu_fallback)
    if options.shared_initializers and in_use != (CPU_PROVIDER,):
        shared_weights.require_models_own_values(model.source, options.shared_initializers)
    return HandleAndProviders(handle, in_use, providers.cuda_index(chosen))


def _assigned_in_session(
    handle: Handle, model: RuntimeModel, options: SessionOptions, chosen: Sequence[Candidate]
) -> list[str]:
    """The providers that took nodes of a session."""
    recorded = placement.recorded(handle)
    if set(recorded) - {CPU_PROVIDER} or not placement.record_is_partial():
        return recorded
    # The record names only the CPU, but this release of the runtime leaves some providers out of
    # it. An input or output in device memory shows that one is at work. Otherwise the log tells.
    if not chosen[0].policy and placement.uses_device_memory(handle):
        return [candidate.name for candidate in chosen]
    return _assigned_in_trial_load(model, options, chosen)


def _assigned_in_trial_load(
    model: RuntimeModel, options: SessionOptions, chosen: Sequence[Candidate]
) -> list[str]:
    """Load the model with a verbose log, and read from it which providers took nodes.

    That session is thrown away, because it would go on logging verbosely for as long as it lived.
    """
    log = placement.PlacementLog()
    writing_nothing = attrs.evolve(options, optimized_model_path=None, profile_prefix=None)
    create_session(model, writing_nothing, chosen, log)
    assigned = log.providers()
    # The runtime does not enforce this option for a `.ort` model.
    if CPU_PROVIDER in assigned and not options.cpu_fallback:
        raise ProviderUnavailableError("it leaves nodes to the CPU, and cpu_fallback is off")
    return assigned


def _provider_at_fault(
    error: OnnxRuntimeError, chosen: Sequence[Candidate], *, is_last: bool
) -> tuple[Candidate, str] | None:
    """The provider to drop after a failed attempt, and why. None means to raise `error` as it is.

    `is_last` says that no other provider is left to try.
    """
    if providers.only_cpu(chosen) or (isinstance(error, ForkError) and is_last):
        return None

    # The runtime does not say which provider failed, so each one loads a model that is known to
    # be good. A provider that cannot even do that is at fault.
    good_model = RuntimeModel.unchanged(Source(data=tiny_models.relu()))
    suspects = [candidate for candidate in chosen if candidate.name != CPU_PROVIDER]
    for candidate in suspects:
        try:
            _open_on([candidate, providers.CPU], good_model, SessionOptions(intra_op_threads=1))
        except OnnxRuntimeError as failure:
            return candidate, str(failure)

    # Every provider works, so the first one may have trouble with this particular model. The next
    # provider gets its turn, unless there is none or the file is damaged.
    # A provider that declined the model's nodes is dropped even if it is the last, so that the
    # caller gets a ProviderUnavailableError.
    declined = isinstance(error, ProviderUnavailableError) or "fallback to CPU EP" in str(error)
    another_may_work = not is_last and error.code != INVALID_PROTOBUF
    if declined or another_may_work:
        return suspects[0], str(error)
    return None


def _no_provider_error(reasons: Sequence[str]) -> ProviderUnavailableError:
    advice = (
        OrtEnv.instance().install_problem or "To accept the CPU instead, end the list with 'cpu'"
    )
    error = ProviderUnavailableError(f"{'; '.join(reasons)}. {advice}.")
    error.reasons = tuple(reasons)
    return error
