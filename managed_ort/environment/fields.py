"""How option classes declare and check their fields.

A *check* is a function that returns the normal form of a value, such as an absolute `Path` for a
`str`, or raises TypeError or ValueError. The second half of this file has the common ones.
"""

import enum
import operator
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import ClassVar, Self, TypeVar

import attrs

from managed_ort._untyped import Reflected, UserData
from managed_ort.errors import InvalidArgumentError, InvalidTypeError, unknown_name
from managed_ort.metadata.frozen_map import FrozenMap

T = TypeVar("T")
Check = Callable[[UserData], T]
StrPath = str | os.PathLike[str]
NO_ENTRIES: FrozenMap[UserData] = FrozenMap()  # the default of a field that holds a mapping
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
    *,
    compare_by: Callable[[Reflected], object] | None = None,
    **metadata: object,
) -> Reflected:
    """Declare a field of an `Options` class.

    Args:
        check: Applied to any value but the default.
        default: The value if none is given.
        compare_by: Gives what `==` and `hash` use in place of the value.
        metadata: Anything else that the class wants to record about the field.
    """
    metadata |= {"check": check, "compare_by": compare_by}
    return attrs.field(default=default, metadata=metadata)


class Options:
    """The base of the frozen attrs classes that hold options. Each field is an `option()`.

    Checking, comparing and printing are written once here. Having attrs generate them for each of
    the fourteen subclasses would add several milliseconds to the import.
    """

    __attrs_attrs__: ClassVar[tuple[Reflected, ...]]  # the fields, which attrs sets

    def __new__(cls, *_: object, **given: object) -> Self:
        # Python's own error for an unknown keyword would not list the valid ones.
        known = [field.name for field in cls.__attrs_attrs__]
        for name in given:
            if name not in known:
                raise InvalidTypeError(unknown_name(f"{cls.__name__} option", name, known))
        return super().__new__(cls)

    def __attrs_post_init__(self) -> None:
        for field in self.__attrs_attrs__:
            value = getattr(self, field.name)
            if value is not field.default:
                normalised = checked(field.name, field.metadata["check"], value)
                object.__setattr__(self, field.name, normalised)  # since the class is frozen

    def __eq__(self, other: object) -> bool:
        if type(other) is not type(self):
            return NotImplemented
        return self is other or self._comparable() == other._comparable()

    def __hash__(self) -> int:
        return hash(self._comparable())

    def __repr__(self) -> str:
        """Show only the options that were changed from their defaults."""
        changed = [
            f"{field.name}={getattr(self, field.name)!r}"
            for field in self.__attrs_attrs__
            if getattr(self, field.name) is not field.default
        ]
        return f"{type(self).__name__}({', '.join(changed)})"

    def _comparable(self) -> tuple[object, ...]:
        values = []
        for field in self.__attrs_attrs__:
            value = getattr(self, field.name)
            compare_by = field.metadata["compare_by"]
            values.append(compare_by(value) if compare_by else value)
        return tuple(values)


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
    spelled = text(os.fsdecode(value))
    if not spelled:
        raise ValueError("the path is empty")
    return Path(os.path.expanduser(spelled)).absolute()


def setting(value: object) -> str:
    """A raw setting as text, which is the only form in which the runtime takes it."""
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
    """A check for a list or tuple of values. A single value counts as a list of one."""

    def check_all(value: object) -> tuple[T, ...]:
        items = value if isinstance(value, list | tuple) else [value]
        return tuple(map(check, items))

    return check_all
