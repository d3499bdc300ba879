"""`RunOptions` and `LoraAdapter`."""

from __future__ import annotations

import managed_ort
from managed_ort import CancellationToken
from managed_ort.compat import failures
from managed_ort.compat.settings import (
    Options,
    Setting,
    as_flag,
    name_for,
)


class LoraAdapter:
    """LoRA weights, for `RunOptions.add_active_adapter`."""

    managed: managed_ort.LoraAdapter | None = None

    def Load(self, path: str, /) -> None:
        """Read a `.onnx_adapter` file."""
        with failures.as_runtime_error:
            self.managed = managed_ort.LoraAdapter(path)


class RunOptions(Options):
    """Settings for runs. Any thread may set `terminate` to stop those that were given this."""

    __slots__ = ("_made", "_token")

    logid = name_for("tag")
    only_execute_path_to_fetches = Setting(False, as_flag)  # it has no effect here

    def __init__(self) -> None:
        super().__init__()
        self._token = CancellationToken()
        self._made: tuple[object, object, managed_ort.RunOptions] | None = None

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
        self._given = self._given | {
            "adapters": [*self._given.get("adapters", ()), adapter.managed]
        }

    def add_run_config_entry(self, key: str, value: str, /) -> None:
        """Set a raw configuration entry."""
        self._add_entry(key, value)

    def get_run_config_entry(self, key: str, /) -> str:
        """An entry that was added. Any other is a `RuntimeError`."""
        return self._entry(key)


def frozen_for_run(options: RunOptions | None) -> managed_ort.RunOptions | None:
    """The managed form, which is made again only after a change."""
    if options is None:
        return None
    if not isinstance(options, RunOptions):
        raise TypeError(f"run_options: expected RunOptions, got {options!r:.60}")
    given, config, token, made = options._given, options._config, options._token, options._made
    if made and made[0] is given and made[1] is config and made[2].cancellation is token:
        return made[2]
    with failures.as_runtime_error:
        frozen = managed_ort.RunOptions(
            **options._fields(),
            adapters=given.get("adapters", ()),
            config=config,
            cancellation=token,
        )
    options._made = given, config, frozen
    return frozen
