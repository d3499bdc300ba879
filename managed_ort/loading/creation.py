"""The C call that creates a session."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar

from managed_ort._native import api, memory
from managed_ort._native.handles import Handle, holding
from managed_ort._native.placement import PlacementLog
from managed_ort.environment import process
from managed_ort.environment.native_env import native_env
from managed_ort.environment.registry import ANY_PROVIDER
from managed_ort.errors import OnnxRuntimeError
from managed_ort.loading import external_data, native_options, providers, shared_weights
from managed_ort.loading.failures import explain_load_error
from managed_ort.loading.providers import Candidate
from managed_ort.loading.runtime_model import RuntimeModel
from managed_ort.options.session import SessionOptions

# How a timeout or Ctrl-C reaches a load. The function in this variable is called with the
# OrtSessionOptions just before each C call, since they have the flag that cancels it, and with
# None just after. It raises if the load has been cancelled.
on_native_load = ContextVar[Callable[[Handle | None], None]](
    "on_native_load", default=lambda _: None
)


def create_session(
    model: RuntimeModel,
    options: SessionOptions,
    chosen: Sequence[Candidate],
    log: PlacementLog | None = None,
) -> Handle:
    """Have the runtime load a model on exactly these providers, and return its OrtSession."""
    registry = native_env().registry
    device_lock = providers.device_lock_for(chosen)
    provider_names = [ANY_PROVIDER if each.policy else each.name for each in chosen]
    with process.native_work():
        native = native_options.for_session(options, model)
        registry.note_user(provider_names, native)
        providers.add_to_options(native, chosen)
        if model.source.buffers:
            external_data.add_to_options(native, model.source.buffers)

        keeps = _needed_after_loading(model, options, native)
        if log:
            log.attach(native)
            keeps.append(log)
        packed_weights = None
        if options.shared_initializers:
            tensors = shared_weights.add_to_options(native, options.shared_initializers)
            packed_weights = shared_weights.container_for(options.shared_initializers)
            keeps += [packed_weights, tensors]

        on_native_load.get()(native)
        try:
            with holding(device_lock):
                session = _call_runtime(model, native, packed_weights, keeps)
                session.guard_with(device_lock)
        except OnnxRuntimeError as error:
            raise explain_load_error(error, model.source, options) from None
        finally:
            on_native_load.get()(None)
        registry.note_user(provider_names, session)
    return session


def _needed_after_loading(
    model: RuntimeModel, options: SessionOptions, native: Handle
) -> list[object]:
    """What the session's handle must keep alive, because the runtime goes on using it."""
    keeps: list[object] = []
    if options.custom_op_libraries:
        keeps.append(native)  # releasing the OrtSessionOptions would unload those libraries
    # The runtime copies the model and its weights, unless one of these raw settings says not to.
    if "session.use_ort_model_bytes_directly" in options.config:
        keeps.append(model.data)
    if "session.use_external_initializer_file_buffers_directly" in options.config:
        keeps.append(model.source.buffers)
    return keeps


def _call_runtime(
    model: RuntimeModel, native: Handle, packed_weights: Handle | None, keeps: object
) -> Handle:
    """The C API has four functions for this: from a path or bytes, with shared weights or not."""
    env = native_env().address
    if model.data is None:
        path = model.source.path
        if packed_weights is None:
            return api.CreateSession(env, path, native, keeps=keeps)
        return api.CreateSessionWithPrepackedWeightsContainer(
            env, path, native, packed_weights, keeps=keeps
        )
    start = model.data if isinstance(model.data, bytes) else memory.pointer_to(model.data)
    size = len(model.data)
    if packed_weights is None:
        return api.CreateSessionFromArray(env, start, size, native, keeps=keeps)
    return api.CreateSessionFromArrayWithPrepackedWeightsContainer(
        env, start, size, native, packed_weights, keeps=keeps
    )
