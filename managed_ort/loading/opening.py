"""Creating a native session on the first providers that work."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from pathlib import Path
from typing import NamedTuple

import attrs

from managed_ort._native import api, memory, placement
from managed_ort._native.handles import Handle, holding
from managed_ort.environment import process
from managed_ort.environment.devices import CPU_PROVIDER
from managed_ort.environment.env import OrtEnv
from managed_ort.environment.logs import logger
from managed_ort.environment.registry import ANY_PROVIDER
from managed_ort.errors import (
    ForkError,
    OnnxRuntimeError,
    ProviderUnavailableError,
)
from managed_ort.loading import in_memory, native_options, providers, shared_weights
from managed_ort.loading.failures import INVALID_PROTOBUF, explain
from managed_ort.loading.providers import Candidate
from managed_ort.loading.source import Source
from managed_ort.options.session import GraphOptimization, SessionOptions
from managed_ort.values.kinds import tiny_models

# It is told the options just before each native load, and None after it. It raises to stop.
on_native_load = ContextVar[Callable[[Handle | None], None]](
    "on_native_load", default=lambda _: None
)


class Opened(NamedTuple):
    session: Handle
    providers: tuple[str, ...]


def open_session(source: Source, options: SessionOptions) -> Opened:
    """Drop each provider that fails, with a logged reason, until none is left."""
    remaining, skipped = providers.candidates(options)
    while remaining:
        # Without fallback, the CPU takes the whole model or none of it.
        first_is_cpu = remaining[0].name == CPU_PROVIDER
        chosen = [
            candidate
            for candidate in remaining
            if options.cpu_fallback or (candidate.name == CPU_PROVIDER) == first_is_cpu
        ]
        try:
            opened = _create(source, options, chosen)
        except OnnxRuntimeError as error:
            if not (blamed := _blame(error, chosen, last=len(remaining) == 1)):
                raise
            culprit, reason = blamed
            remaining.remove(culprit)
            skipped.append(f"{culprit.name} failed to load: {reason}")
        else:
            for reason in skipped:
                logger().warning("skipped a provider: %s", reason)
            return opened
    advice = (
        OrtEnv.instance().install_problem or "To accept the CPU instead, end the list with 'cpu'"
    )
    raise _none_left(skipped, advice)


def _none_left(reasons: Sequence[str], advice: str) -> ProviderUnavailableError:
    error = ProviderUnavailableError(f"{'; '.join(reasons)}. {advice}.")
    error.reasons = tuple(reasons)
    return error


def open_saved(file: Path, options: SessionOptions) -> Opened:
    """Open a model that the runtime has already optimised, as it is."""
    as_is = attrs.evolve(
        options, graph_optimization=GraphOptimization.DISABLED, optimized_model_path=None
    )
    return open_session(Source(file, None, file.parent), as_is)


def _blame(
    error: OnnxRuntimeError, chosen: Sequence[Candidate], *, last: bool
) -> tuple[Candidate, str] | None:
    """The provider to drop, and why, if one is at fault."""
    if providers.only_cpu(chosen) or (isinstance(error, ForkError) and last):
        return None
    # The runtime does not say who failed, so let each load a model that cannot be at fault.
    probe = Source(None, tiny_models.relu(), None)
    suspects = [candidate for candidate in chosen if candidate.name != CPU_PROVIDER]
    for candidate in suspects:
        try:
            _create(probe, SessionOptions(intra_op_threads=1), [candidate, providers.CPU])
        except OnnxRuntimeError as failure:
            return candidate, str(failure)
    refused = isinstance(error, ProviderUnavailableError) or "fallback to CPU EP" in str(error)
    if refused or not (last or error.code == INVALID_PROTOBUF):
        return suspects[0], str(error)
    return None


def _create(source: Source, options: SessionOptions, chosen: Sequence[Candidate]) -> Opened:
    options = providers.adapt(options, chosen)
    if providers.only_cpu(chosen):
        return Opened(_load(source, options, chosen), (CPU_PROVIDER,))
    logged = _rehearse(source, options, chosen) if source.ort_format else None
    session = _load(source, options, chosen)
    assigned = logged or _takers(session, source, options, chosen)
    in_use = providers.in_use(assigned, chosen, options.cpu_fallback)
    if options.shared_initializers and in_use != (CPU_PROVIDER,):
        shared_weights.refuse_other_values(options.shared_initializers, source)
    return Opened(session, in_use)


def _takers(
    session: Handle, source: Source, options: SessionOptions, chosen: Sequence[Candidate]
) -> list[str]:
    """The providers that took nodes. A partial record does not prove that the CPU took all."""
    recorded = placement.recorded(session)
    if set(recorded) - {CPU_PROVIDER} or not placement.record_is_partial():
        return recorded
    if not chosen[0].policy and placement.uses_device_memory(session):
        return [candidate.name for candidate in chosen]  # which spares a second load
    return _rehearse(source, options, chosen)


def _rehearse(source: Source, options: SessionOptions, chosen: Sequence[Candidate]) -> list[str]:
    """The providers that take a model's nodes, where the session's record does not tell.

    For a `.ort` model the runtime neither records them nor enforces `cpu_fallback`. Only a verbose
    log names them, and a session that stayed would go on logging, so this one is dropped.
    """
    log = placement.PlacementLog()
    _load(
        source, attrs.evolve(options, optimized_model_path=None, profile_prefix=None), chosen, log
    )
    assigned = log.providers()
    if CPU_PROVIDER in assigned and not options.cpu_fallback:
        raise ProviderUnavailableError("it leaves nodes to the CPU, and cpu_fallback is off")
    return assigned


def _load(
    source: Source,
    options: SessionOptions,
    chosen: Sequence[Candidate],
    log: placement.PlacementLog | None = None,
) -> Handle:
    env, content, lock = OrtEnv.instance(), source.content(), providers.lock_for(chosen)
    with process.native_work():
        native = native_options.build(options, content)
        env._registry.note_user(
            names := [ANY_PROVIDER if each.policy else each.name for each in chosen], native
        )
        providers.append(native, chosen)
        # The options hold custom-operator libraries open. The bytes are copied, unless raw
        # configuration asks the runtime to go on using them.
        keeps: list[object] = [native] if options.custom_op_libraries else []
        if log:
            log.attach(native)
            keeps.append(log)
        if "session.use_ort_model_bytes_directly" in options.config:
            keeps.append(content.data)
        if source.buffers:
            in_memory.add(native, source.buffers)
            if "session.use_external_initializer_file_buffers_directly" in options.config:
                keeps.append(source.buffers)
        function, arguments = "CreateSession", list[object]([source.path, native])
        if (data := content.data) is not None:
            start = data if isinstance(data, bytes) else memory.pointer_to(data)
            function, arguments = "CreateSessionFromArray", [start, len(data), native]
        if options.shared_initializers:
            container, tensors = shared_weights.add(native, options.shared_initializers)
            function += "WithPrepackedWeightsContainer"
            arguments.append(container)
            keeps += [container, tensors]
        on_native_load.get()(native)
        try:
            with holding(lock):
                session: Handle = getattr(api, function)(env._address, *arguments, keeps=keeps)
                session.guard_with(lock)
        except OnnxRuntimeError as error:
            raise explain(error, source, options) from None
        finally:
            on_native_load.get()(None)
        env._registry.note_user(names, session)
    return session
