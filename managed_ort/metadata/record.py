"""The base of frozen records: metadata, devices and options.

`attrs.evolve`, `attrs.fields` and `attrs.asdict` work on them. They are not made with `attrs`,
because importing it and generating their methods would take as long as starting the runtime does.
"""

import functools
from collections.abc import Callable, Mapping
from typing import ClassVar, NamedTuple, NoReturn, Self, dataclass_transform

from managed_ort._untyped import Reflected
from managed_ort.errors import InvalidTypeError, unknown_name

REQUIRED = object()


class Field(NamedTuple):
    default: object = REQUIRED
    convert: Callable[[str, object], object] | None = None  # takes the field's name and its value
    key: Callable[[Reflected], object] | None = None  # what to compare in place of the value
    metadata: Mapping[str, Reflected] = {}


class _FromAttrs:
    """A class attribute that is taken from an `attrs` class with the same fields, on first use."""

    def __init__(self, read: Callable[[type], object]) -> None:
        self._read = read

    def __get__(self, _: object, record: type["Record"]) -> object:
        return self._read(_attrs_twin(record))  # type: ignore[arg-type]


@functools.cache
def _attrs_twin(record: type["Record"]) -> type:
    import attrs

    fields = {
        name: attrs.field(
            default=attrs.NOTHING if default is REQUIRED else default,
            kw_only=name not in record.__match_args__,
        )
        for name, (default, *_) in record._fields.items()
    }
    return attrs.make_class(record.__name__, fields, frozen=True)


def _signature(twin: type) -> object:
    import inspect

    return inspect.signature(twin)


@dataclass_transform(frozen_default=True)
class Record:
    """Each annotated attribute of a subclass is a field. Its value is a default, or a `Field`."""

    _fields: ClassVar[dict[str, Field]] = {}
    __match_args__: ClassVar[tuple[str, ...]] = ()
    __attrs_attrs__: ClassVar[Reflected] = _FromAttrs(lambda twin: vars(twin)["__attrs_attrs__"])
    __signature__: ClassVar[Reflected] = _FromAttrs(_signature)

    def __init_subclass__(cls, kw_only: bool = False) -> None:
        own = {
            name: given
            if isinstance(given := vars(cls).get(name, REQUIRED), Field)
            else Field(given)
            for name, annotation in cls.__annotations__.items()
            if "ClassVar" not in str(annotation)[:16]
        }
        cls._fields = cls._fields | own
        cls.__match_args__ = () if kw_only else tuple(own)  # type: ignore[misc]

    def __init__(self, *positional: object, **given: object) -> None:
        kind, names = type(self).__name__, self.__match_args__[: len(positional)]
        if len(names) < len(positional) or not given.keys().isdisjoint(names):
            raise InvalidTypeError(
                f"{kind} takes {len(names)} arguments by position, and each once"
            )
        given.update(zip(names, positional, strict=True))
        values = vars(self)
        for name, (default, convert, _, _) in self._fields.items():
            value = given.pop(name, default)
            if value is REQUIRED:
                raise InvalidTypeError(f"{kind} needs a {name}")
            values[name] = convert(name, value) if convert and value is not default else value
        if given:
            raise InvalidTypeError(unknown_name(f"{kind} option", next(iter(given)), self._fields))
        self._check()

    def _check(self) -> None:
        """Refuse fields that contradict each other."""

    def _replace(self, **changes: object) -> Self:
        return type(self)(**self._asdict() | changes)

    def _asdict(self) -> dict[str, Reflected]:
        return {name: getattr(self, name) for name in self._fields}

    def _compared(self) -> tuple[object, ...]:
        pairs = zip(self._fields.values(), self._asdict().values(), strict=True)
        return tuple(field.key(value) if field.key else value for field, value in pairs)

    def __eq__(self, other: object) -> bool:
        return (
            self._compared() == other._compared() if type(other) is type(self) else NotImplemented
        )

    def __hash__(self) -> int:
        return hash(self._compared())

    def __repr__(self) -> str:
        values = self._asdict().items()
        changed = [
            f"{name}={value!r}" for name, value in values if value is not self._fields[name].default
        ]
        return f"{type(self).__name__}({', '.join(changed)})"

    def __setattr__(self, *_: object) -> NoReturn:
        import attrs

        raise attrs.exceptions.FrozenInstanceError

    __delattr__ = __setattr__
