"""The official module's `RunOptions` and `LoraAdapter`."""

from __future__ import annotations

import attrs

import managed_ort
from managed_ort import CancellationToken
from managed_ort.compat import failures
from managed_ort.compat.settings import Options, Setting, as_flag, text_setting


class LoraAdapter:
    """LoRA weights, for `RunOptions.add_active_adapter`."""

    managed: managed_ort.LoraAdapter | None = None

    def Load(self, path: str, /) -> None:
        """Read a `.onnx_adapter` file."""
        with failures.as_runtime_error:
            self.managed = managed_ort.LoraAdapter(path)


@attrs.frozen
class _Conversion:
    """Managed options, and the two dicts that they were made from.

    Every change to `Options` replaces a dict, so comparing identities shows whether these are
    still current.
    """

    assigned: object
    config: object
    managed: managed_ort.RunOptions


class RunOptions(Options):
    """Settings for runs. Any thread may set `terminate` to cancel the runs that were given this."""

    __slots__ = ("_last_conversion", "_token")

    logid = text_setting("tag")
    only_execute_path_to_fetches = Setting(False, as_flag)  # The C API cannot set it.

    def __init__(self) -> None:
        super().__init__()
        self._token = CancellationToken()
        self._last_conversion: _Conversion | None = None

    @property
    def terminate(self) -> bool:
        """While this is true, runs in flight and later ones raise `Fail`."""
        return self._token.cancelled

    @terminate.setter
    def terminate(self, value: bool) -> None:
        if as_flag(value):
            self._token.cancel()
        elif self._token.cancelled:
            self._token = CancellationToken()

    def add_active_adapter(self, adapter: LoraAdapter, /) -> None:
        """Run with a LoRA adapter, beside any that were added before."""
        if not isinstance(adapter, LoraAdapter) or adapter.managed is None:
            raise TypeError(f"expected a LoraAdapter that has loaded a file, got {adapter!r:.60}")
        earlier = self._assigned.get("adapters", ())
        self._assigned = self._assigned | {"adapters": [*earlier, adapter.managed]}

    def add_run_config_entry(self, key: str, value: str, /) -> None:
        """Set a raw configuration entry."""
        self._add_entry(key, value)

    def get_run_config_entry(self, key: str, /) -> str:
        """The value of an entry that was added. Any other key raises `RuntimeError`."""
        return self._entry(key)


def managed_run_options(options: RunOptions | None) -> managed_ort.RunOptions | None:
    """Convert run options. The last conversion is reused until the program changes something."""
    if options is None:
        return None
    if not isinstance(options, RunOptions):
        raise TypeError(f"run_options: expected RunOptions, got {options!r:.60}")
    assigned = options._assigned
    config = options._config
    last = options._last_conversion
    if (
        last is not None
        and last.assigned is assigned
        and last.config is config
        and last.managed.cancellation is options._token
    ):
        return last.managed
    with failures.as_runtime_error:
        managed = managed_ort.RunOptions(
            **options._managed_fields(),
            adapters=assigned.get("adapters", ()),
            # A session that captures graphs numbers them by itself.
            config={key: value for key, value in config.items() if key != "gpu_graph_id"},
            cancellation=options._token,
        )
    options._last_conversion = _Conversion(assigned, config, managed)
    return managed
