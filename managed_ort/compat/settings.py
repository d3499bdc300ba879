"""How the mutable options remember what a program has set."""

from __future__ import annotations

import operator
import os
from collections.abc import Callable
from typing import ClassVar, Generic, TypeVar

import managed_ort
from managed_ort import LogLevel
from managed_ort._untyped import Reflected, UserData

T = TypeVar("T")


class Defaults:
    """What lies beneath a program's own options."""

    options: ClassVar = managed_ort.SessionOptions()  # from `install`
    log_level: ClassVar[LogLevel | None] = None  # from `set_default_logger_severity`


class Setting(Generic[T]):
    """An attribute of the official options, and the managed `field` that it sets, if any.

    `convert` gives the field's value, or None for "as the default has it", such as 0 threads.
    """

    def __init__(
        self,
        default: T,
        check: Callable[[UserData], T],
        field: str | None = None,
        convert: Callable[[T], object] = lambda value: value,
    ) -> None:
        self.default, self.check, self.field, self.convert = default, check, field, convert

    def __set_name__(self, _owner: type, name: str) -> None:
        self.name = name

    def __get__(self, options: Options | None, _owner: object = None) -> T:
        value: T = options._given.get(self.name, self.default) if options else self.default
        return value

    def __set__(self, options: Options, value: T) -> None:
        try:
            options._given = options._given | {self.name: self.check(value)}
        except (TypeError, ValueError) as error:
            raise TypeError(f"{self.name}: {error}") from None


def as_flag(value: object) -> bool:
    if not hasattr(value, "__bool__"):  # such as the text "False"
        raise TypeError(f"expected True or False, got {value!r}")
    return bool(value)


def as_text(value: object) -> str:
    if not isinstance(value, str | bytes | os.PathLike):
        raise TypeError(f"expected a str, got {value!r}")
    return os.fsdecode(value)


class Switch(Setting[bool]):
    """A session's flag. Programs act on what they read, so it reads as `install` has it."""

    def __init__(self, field: str) -> None:
        self.check, self.field, self.convert = as_flag, field, bool

    @property
    def default(self) -> bool:  # type: ignore[override]
        return bool(getattr(Defaults.options, self.field or ""))


def count_for(field: str) -> Setting[int]:
    return Setting(0, operator.index, field, lambda count: count if count > 0 else None)


def name_for(field: str) -> Setting[str]:
    return Setting("", as_text, field, lambda text: text or None)


class Options:
    """What both kinds share. A change replaces a dict, so a shallow copy is independent."""

    __slots__ = ("__weakref__", "_config", "_given")

    log_severity_level = Setting(-1, operator.index, "log_level", lambda n: None if n == -1 else n)
    log_verbosity_level = count_for("log_verbosity")

    def __init__(self) -> None:
        self._given: dict[str, Reflected] = {}
        self._config: dict[str, str] = {}

    def _add_entry(self, key: str, value: str) -> None:
        self._config = self._config | {as_text(key): as_text(value)}

    def _entry(self, key: str) -> str:
        if key not in self._config:
            raise RuntimeError(f"{type(self).__name__} does not have configuration with key: {key}")
        return self._config[key]

    def _fields(self) -> dict[str, Reflected]:
        """The managed fields that the program has set."""
        fields = {}
        for owner in type(self).__mro__:
            for name, setting in vars(owner).items():
                if isinstance(setting, Setting) and setting.field and name in self._given:
                    fields[setting.field] = setting.convert(self._given[name])
        return {field: value for field, value in fields.items() if value is not None}
