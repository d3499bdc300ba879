"""The official module's `providers` and `provider_options` arguments."""

import sys
import warnings
from collections.abc import Mapping, Sequence

import managed_ort
from managed_ort._untyped import UserData

# Each provider's options by the provider's name, in priority order.
ProviderChoice = dict[str, dict[str, bool | str]]

CPU = "CPUExecutionProvider"
# Every build has this provider, so `providers=get_available_providers()` names it. It runs no
# operator. We never pass it on, because it would slow loading and turn the model cache off.
AZURE = "AzureExecutionProvider"
_WITH_A_DEVICE_ID = ("CUDAExecutionProvider", "TensorrtExecutionProvider")


def parse_providers(providers: UserData, provider_options: UserData) -> ProviderChoice:
    """Read names with a parallel list of options, or a list of names and (name, options) pairs."""
    if not providers:
        return {}
    entries = [providers] if isinstance(providers, str) else providers
    if not isinstance(entries, Sequence) or not isinstance(provider_options, Sequence | None):
        raise ValueError("providers and provider_options must be lists")
    if provider_options is not None:
        if len(provider_options) != len(entries):
            raise ValueError("providers and provider_options must have the same length")
        entries = list(zip(entries, provider_options, strict=True))
    choice: ProviderChoice = {}
    for entry in entries:
        pair: UserData = (entry, {}) if isinstance(entry, str) else entry
        match pair:
            case (str(name), Mapping()) if name in choice:
                warn(f"Duplicate provider '{name}' encountered, ignoring.")
            case (str(name), Mapping() as options):
                choice[CPU if name.lower() == "cpu" else name] = _as_text(options)
            case _:
                raise ValueError(f"a provider is a name or a (name, dict) pair, not {entry!r:.80}")
    return choice


def _as_text(options: Mapping[object, object]) -> dict[str, bool | str]:
    """Booleans stay as they are, because the managed options know how each provider spells them."""
    return {
        str(key): value if isinstance(value, bool) else str(value) for key, value in options.items()
    }


def options_in_use(
    choice: ProviderChoice, session: managed_ort.InferenceSession
) -> dict[str, dict[str, str]]:
    """Each of a session's providers in priority order, with the options that it was given."""
    names = list(session.providers)
    if AZURE in choice:  # The official module lists it, at the place where it was asked for.
        asked = list(choice)
        ahead = [name for name in asked[: asked.index(AZURE)] if name in names]
        names.insert(len(ahead), AZURE)
    in_use = {}
    for name in names:
        options = {"device_id": "0"} if name in _WITH_A_DEVICE_ID else {}
        if name != CPU:
            for key, value in choice.get(name, {}).items():
                options[key] = str(int(value)) if isinstance(value, bool) else value
        in_use[name] = options
    return in_use


def warn(text: str) -> None:
    """Give a warning that names the program's own line, however deep in this package we are."""
    frame = sys._getframe()
    level = 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("managed_ort."):
        frame = frame.f_back
        level += 1
    warnings.warn(text, stacklevel=level)
