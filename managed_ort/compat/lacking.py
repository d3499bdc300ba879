"""The errors for names that the official module has and compat lacks."""

from typing import NoReturn


def message(name: str) -> str:
    return (
        f"managed_ort.compat, which stands in for the official module here, lacks {name}. "
        "The manual's page 'Coming from another binding' lists what it has"
    )


class Member:
    """Marks a method or property that compat lacks. `hasattr` is false for it."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = f"{owner.__name__}.{name}"

    def __get__(self, _instance: object, _owner: object = None) -> NoReturn:
        raise AttributeError(message(self._name))
