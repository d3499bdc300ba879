"""How option classes declare and check their fields."""

import enum
import operator
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Self, TypeVar

import attrs

from managed_ort._untyped import Reflected, UserData
from managed_ort.errors import InvalidArgumentError, InvalidTypeError, unknown_name
from managed_ort.metadata.frozen_map import FrozenMap

T = TypeVar("T")
Check = Callable[
    [UserData], T
]  # returns the normal form of a value, or raises TypeError or ValueError
StrPath = str | os.PathLike[str]
_INT_MAX = 2**31 - 1


class Choice(enum.Enum):
    """An enum that also takes its members' names, in any letter case."""

    @classmethod
    def _missing_(cls, value: object) -> Self:
        if isinstance(value, str) and value.upper() in cls.__members__:
            return cls[value.upper()]
        raise InvalidArgumentError(unknown_name("value", value, map(str, cls)))

    def __str__(self) -> str:
        return self.name.lower()

    def __repr__(self) -> str:
        return f"{type(self).__name__}.{self.name}"


def checked(name: str, check: Check[T], value: object) -> T:
    """Apply a check, and name the option in what it raises."""
    try:
        return check(value)
    except TypeError as error:
        raise InvalidTypeError(f"{name}: {error}") from None
    except ValueError as error:
        raise InvalidArgumentError(f"{name}: {error}") from None


def option(
    check: Check[object],
    default: object = None,
    compare: Callable[[Reflected], object] | None = None,
    **metadata: object,
) -> Reflected:
    """Declare an attrs field whose value is checked and normalised when the object is made."""

    def convert(value: object, field: "attrs.Attribute[object]") -> object:
        return value if value is default else checked(field.name, check, value)

    converter = attrs.Converter(convert, takes_field=True)
    return attrs.field(default=default, converter=converter, eq=compare, metadata=metadata)


@attrs.frozen(repr=False, slots=False)
class Options:
    """The base of the attrs classes that hold options."""

    def __new__(cls, *_: object, **given: object) -> Self:
        # Python's own error for an unknown keyword would not list the valid ones.
        known = attrs.fields_dict(cls)
        for name in given:
            if name not in known:
                raise InvalidTypeError(unknown_name(f"{cls.__name__} option", name, known))
        return super().__new__(cls)

    def __repr__(self) -> str:
        """Show only the options that were changed from their defaults."""
        changed = [
            f"{name}={getattr(self, name)!r}"
            for name, field in attrs.fields_dict(type(self)).items()
            if getattr(self, name) is not field.default
        ]
        return f"{type(self).__name__}({', '.join(changed)})"


def flag(value: object) -> bool:
    if not isinstance(value, bool):
        raise TypeError(f"expected True or False, got {value!r}")
    return value


def integer(least: int = 0, most: int = _INT_MAX) -> Check[int]:
    def check(value: UserData) -> int:
        if isinstance(value, bool) or not hasattr(value, "__index__"):
            raise TypeError(f"expected an integer, got {value!r}")
        if not least <= value <= most:
            raise ValueError(f"expected {least} to {most}, got {value}")
        return operator.index(value)

    return check


def text(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"expected a str, got {value!r}")
    if b"\0" in value.encode(errors="surrogateescape"):
        raise ValueError(f"{value!r} holds a NUL character")
    return value


def one_of(*valid: str) -> Check[str]:
    def check(value: object) -> str:
        for candidate in valid:
            if candidate.lower() == text(value).lower():
                return candidate
        raise ValueError(unknown_name("value", value, valid))

    return check


def path(value: UserData) -> Path:
    """An absolute path, so that it means the same after a `chdir` or in another process."""
    if not (spelled := text(os.fsdecode(value))):
        raise ValueError("the path is empty")
    return Path(os.path.expanduser(spelled)).absolute()


def setting(value: object) -> str:
    """A value as the runtime's text-only settings spell it."""
    if isinstance(value, bool):
        return str(int(value))
    if isinstance(value, int | float | os.PathLike):
        return str(value)
    return text(value)


def mapping_of(check: Check[T]) -> Check[FrozenMap[T]]:
    def check_all(value: object) -> FrozenMap[T]:
        if not isinstance(value, Mapping):
            raise TypeError(f"expected a mapping, got {type(value).__name__}")
        if "" in value:
            raise ValueError("a key is empty")
        return FrozenMap({text(key): checked(repr(key), check, value[key]) for key in value})

    return check_all


def tuple_of(check: Check[T]) -> Check[tuple[T, ...]]:
    """A list or tuple of values, or a single one."""
    return lambda value: tuple(map(check, value if isinstance(value, list | tuple) else [value]))


NO_ENTRIES: FrozenMap[UserData] = FrozenMap()
