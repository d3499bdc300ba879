"""What `SessionOptions` and `RunOptions` share.

The official options are mutable, and the managed ones are frozen. So compat records which
attributes a program has assigned, and makes managed options from them when they are needed.
"""

from __future__ import annotations

import enum
import operator
import os
from collections.abc import Callable
from typing import ClassVar, Generic, TypeVar

import managed_ort
from managed_ort import LogLevel
from managed_ort._untyped import Reflected, UserData

T = TypeVar("T")


class OfficialEnum(enum.IntEnum):
    """Like the official enums, a member prints as its name, and is true even if its value is 0."""

    __str__ = enum.Enum.__str__

    def __bool__(self) -> bool:
        return True


class Defaults:
    """The defaults for every session in the process. Whatever a program sets itself wins."""

    options: ClassVar = managed_ort.SessionOptions()  # Set by `install`.
    log_level: ClassVar[LogLevel | None] = None  # Set by `set_default_logger_severity`.


class Setting(Generic[T]):
    """One attribute of the official options.

    Args:
        default: What the attribute reads as until the program assigns it.
        check: Returns the value to store, or raises if it has the wrong type.
        field: The field of the managed options that the attribute sets, if any.
        convert: Returns the field's value, or None to leave the field at its default.
    """

    def __init__(
        self,
        default: T,
        check: Callable[[UserData], T],
        field: str | None = None,
        convert: Callable[[T], object] = lambda value: value,
    ) -> None:
        self._default = default
        self._check = check
        self.field = field
        self.convert = convert

    def default(self) -> T:
        return self._default

    def __set_name__(self, _owner: type, name: str) -> None:
        self._name = name

    def __get__(self, options: Options | None, _owner: object = None) -> T:
        if options is None:
            return self.default()
        value: T = options._assigned.get(self._name, self.default())
        return value

    def __set__(self, options: Options, value: T) -> None:
        try:
            checked = self._check(value)
        except (TypeError, ValueError) as error:
            raise TypeError(f"{self._name}: {error}") from None
        options._assigned = options._assigned | {self._name: checked}


def as_flag(value: object) -> bool:
    if not hasattr(value, "__bool__"):  # This refuses a str, since "False" would be true.
        raise TypeError(f"expected True or False, got {value!r}")
    return bool(value)


def as_text(value: object) -> str:
    if not isinstance(value, str | bytes | os.PathLike):
        raise TypeError(f"expected a str, got {value!r}")
    return os.fsdecode(value)


class SessionFlag(Setting[bool]):
    """A flag that reads as the default given to `install`, so that programs see what applies."""

    def __init__(self, field: str) -> None:
        super().__init__(False, as_flag, field)
        self._read_default = operator.attrgetter(field)

    def default(self) -> bool:
        return bool(self._read_default(Defaults.options))


def count_setting(field: str) -> Setting[int]:
    """A number, for which 0 or less means the default."""
    return Setting(0, operator.index, field, lambda count: count if count > 0 else None)


def text_setting(field: str) -> Setting[str]:
    """A name or a path, for which the empty string means the default."""
    return Setting("", as_text, field, lambda text: text or None)


class Options:
    """The base of both kinds of options.

    A change replaces a dict and never edits it. So `copy.copy` gives independent options.
    """

    __slots__ = ("__weakref__", "_assigned", "_config")

    log_severity_level = Setting(
        -1, operator.index, "log_level", lambda level: None if level == -1 else level
    )
    log_verbosity_level = count_setting("log_verbosity")

    def __init__(self) -> None:
        self._assigned: dict[str, Reflected] = {}
        self._config: dict[str, str] = {}

    def _add_entry(self, key: str, value: str) -> None:
        self._config = self._config | {as_text(key): as_text(value)}

    def _entry(self, key: str) -> str:
        if key not in self._config:
            raise RuntimeError(f"{type(self).__name__} does not have configuration with key: {key}")
        return self._config[key]

    def _managed_fields(self) -> dict[str, Reflected]:
        """The fields of the managed options that follow from the attributes assigned so far."""
        fields = {}
        for owner in type(self).__mro__:
            for name, setting in vars(owner).items():
                if isinstance(setting, Setting) and setting.field and name in self._assigned:
                    fields[setting.field] = setting.convert(self._assigned[name])
        return {field: value for field, value in fields.items() if value is not None}
