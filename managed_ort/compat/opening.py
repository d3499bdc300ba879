"""Opens the managed session that stands behind a compat session."""

import os
from typing import SupportsIndex

import attrs

import managed_ort
from managed_ort import ForkError, ProviderUnavailableError
from managed_ort.compat import failures
from managed_ort.compat.providers import AZURE, CPU, ProviderChoice, warn

_CAPTURE_SWITCHES = {
    "CUDAExecutionProvider": "enable_cuda_graph",
    "WebGpuExecutionProvider": "enableGraphCapture",
}


class _SessionWithoutWarning(managed_ort.InferenceSession):
    def __del__(self, _warn: object = None) -> None:
        """Give no ResourceWarning, because the official API has no `close` for programs to call."""


class SessionHolder:
    """Holds a managed session, and keeps it usable after a fork and after pickling.

    A managed session that was opened from a path reopens by itself in both cases. One that was
    opened from bytes cannot, since it does not keep them, so this class keeps them.
    """

    def __init__(self, model: str | bytes, options: managed_ort.SessionOptions) -> None:
        self._bytes = model if isinstance(model, bytes) else None
        self._options = options
        self._process_id = os.getpid()
        self._session = _SessionWithoutWarning(model, options)

    def session(self) -> managed_ort.InferenceSession:
        """The session for this process."""
        if self._bytes is not None and self._process_id != os.getpid():
            self._session = _SessionWithoutWarning(self._bytes, self._options)
            self._process_id = os.getpid()
        return self._session

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[object, ...]:
        if self._bytes is None:
            return super().__reduce_ex__(protocol)
        return SessionHolder, (self._bytes, self._options)


def open_on(
    providers: ProviderChoice, model: str | bytes, options: managed_ort.SessionOptions
) -> SessionHolder:
    """Open a model on these providers. If none of them is usable, warn and use the CPU.

    An empty choice leaves the providers to `options`.
    """
    if not providers:
        return SessionHolder(model, options)
    accelerators = _before_the_cpu(providers)
    if accelerators:
        try:
            holder = SessionHolder(model, _with_providers(options, accelerators))
        except (ProviderUnavailableError, ForkError) as error:
            reason = "; ".join(getattr(error, "reasons", ())) or str(error)
            warn(f"Specified provider cannot be used. Falling back to {CPU}: {reason}")
        else:
            in_use = holder.session().providers
            if len(set(in_use) - {CPU}) < len(accelerators):
                warn(
                    f"Specified provider cannot be used. Asked for {list(accelerators)}, and got "
                    f"{list(in_use)}. The logger 'managed_ort' has the reasons."
                )
            return holder
    return SessionHolder(model, _with_providers(options, {CPU: {}}))


def _before_the_cpu(providers: ProviderChoice) -> ProviderChoice:
    """The providers that can get any nodes. The CPU takes all that those before it leave.

    The CPU itself is left out, so that a failure of the others is raised with its reasons. With
    the CPU in the list, the managed session would only log them.
    """
    accelerators = {}
    for name, options in providers.items():
        if name == CPU:
            break
        if name != AZURE:
            accelerators[name] = options
    return accelerators


def _with_providers(
    options: managed_ort.SessionOptions, providers: ProviderChoice
) -> managed_ort.SessionOptions:
    """A provider's own switch for graph capture becomes `graph_capture`, which is safe."""
    pairs = []
    captures = options.graph_capture
    for name, given in providers.items():
        settings = dict(given)
        if name in _CAPTURE_SWITCHES:
            captures |= settings.pop(_CAPTURE_SWITCHES[name], False) in (True, "1", "True", "true")
        pairs.append((name, settings))
    with failures.as_runtime_error:
        return attrs.evolve(options, providers=pairs, device=None, graph_capture=captures)
