"""The official `providers` arguments, and its habit of falling back to the CPU with a warning."""

import sys
import warnings
from collections.abc import Callable, Mapping, Sequence

import managed_ort
from managed_ort._untyped import UserData

Wanted = dict[str, dict[str, bool | str]]  # each provider's options, in priority order
CPU = "CPUExecutionProvider"
# Every build has it, so `providers=get_available_providers()` names it. It runs no operator.
# Passing it on would cost a second load, and the model cache.
_AZURE = "AzureExecutionProvider"
_NUMBERED = ("CUDAExecutionProvider", "TensorrtExecutionProvider")


def wanted(providers: UserData, provider_options: UserData) -> Wanted:
    """Names with a parallel list of options, or a list of names and `(name, options)` pairs."""
    if providers is None:
        return {}
    entries = [providers] if isinstance(providers, str) else providers
    if not isinstance(entries, Sequence) or not isinstance(provider_options, Sequence | None):
        raise ValueError("providers and provider_options must be lists")
    if provider_options is not None:
        if len(provider_options) != len(entries):
            raise ValueError("providers and provider_options must have the same length")
        entries = list(zip(entries, provider_options, strict=True))
    found: Wanted = {}
    for entry in entries:
        match (entry, {}) if isinstance(entry, str) else entry:
            case (str(name), Mapping()) if name in found:
                warn(f"Duplicate provider '{name}' encountered, ignoring.")
            case (str(name), Mapping() as options):
                # The core knows how each provider spells a bool.
                found[CPU if name.lower() == "cpu" else name] = {
                    str(key): value if isinstance(value, bool) else str(value)
                    for key, value in options.items()
                }
            case _:
                raise ValueError(f"a provider is a name or a (name, dict) pair, not {entry!r:.80}")
    return found


def open_on(
    chosen: Wanted, open_with: Callable[[Wanted], managed_ort.InferenceSession]
) -> managed_ort.InferenceSession:
    """Open a session on the providers that can be had. None at all stands for the defaults."""
    if not chosen:
        return open_with({})
    names = [name for name in chosen if name != _AZURE]
    # The CPU has every node that those before it leave. Without it in the list, the core says why
    # the others failed, where it would only log that.
    others = names[: names.index(CPU)] if CPU in names else names
    if others:
        try:
            session = open_with({name: chosen[name] for name in others})
        except (managed_ort.ProviderUnavailableError, managed_ort.ForkError) as error:
            reason = "; ".join(getattr(error, "reasons", ())) or str(error)
            warn(f"Specified provider cannot be used. Falling back to {CPU}: {reason}")
        else:
            if len(set(session.providers) - {CPU}) < len(others):
                warn(
                    f"Specified provider cannot be used. Asked for {others}, and got "
                    f"{list(session.providers)}. The logger 'managed_ort' has the reasons."
                )
            return session
    return open_with({CPU: {}})


def in_use(chosen: Wanted, session: managed_ort.InferenceSession) -> dict[str, dict[str, str]]:
    """Each of a session's providers in priority order, with the options that it was given."""
    names = list(session.providers)
    if _AZURE in chosen:
        asked = list(chosen)
        names.insert(sum(name in names for name in asked[: asked.index(_AZURE)]), _AZURE)
    return {
        name: ({"device_id": "0"} if name in _NUMBERED else {})
        | {
            key: str(int(value) if isinstance(value, bool) else value)
            for key, value in ({} if name == CPU else chosen.get(name, {})).items()
        }
        for name in names
    }


def warn(text: str) -> None:
    """Point at the program's own line."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("managed_ort."):
        frame, level = frame.f_back, level + 1
    warnings.warn(text, stacklevel=level)
