"""NativeOrtValueCollectionOwner: the owner of a sequence or a map, and of its children."""

from collections.abc import Iterable, Sequence
from typing import Protocol

from managed_ort.environment.logs import logger
from managed_ort.errors import InvalidTypeError
from managed_ort.values.base import ValueOwner
from managed_ort.values.kinds.containers import MapValue, SequenceValue
from managed_ort.values.kinds.payload import NativeValue, require
from managed_ort.values.ort_value import OrtValue, offered_by


class Closable(Protocol):
    """Anything with a `close()` method."""

    def close(self) -> object: ...


class NativeOrtValueCollectionOwner(ValueOwner):
    """Owns a sequence or a map, together with other objects that should be closed with it.

    Args:
        value: A sequence or a map that you own. It is moved here, and is closed afterwards.
        disposables: The children: objects with a `close()` method, which this owner will call.

    Raises:
        InvalidTypeError: `value` is of another kind, or a child has no `close()`. After any error
            you still own all the arguments.
        InvalidArgumentError: `value` is borrowed.

    Example:
        >>> child = OrtValue.from_strings("closed with the map")
        >>> with NativeOrtValueCollectionOwner(OrtValue.map({"a": 1}), [child]) as owner:
        ...     owner.value.to_python()
        {'a': 1}
        >>> child.closed
        True
    """

    _children: Sequence[Closable] = ()

    def __init__(self, value: OrtValue, disposables: Iterable[Closable] = ()) -> None:
        container: NativeValue = require(offered_by(value), SequenceValue, MapValue)
        children = list(disposables)
        for index, child in enumerate(children):
            if not callable(getattr(child, "close", None)):
                raise InvalidTypeError(f"disposable {index} has no close(): {child!r:.60}")
        self._held = container
        self._children = children
        value._give_up()

    @property
    def value(self) -> OrtValue:
        """The sequence or map, borrowed from this owner."""
        return OrtValue._lent_by(self)

    def close(self) -> None:
        """Close the children from last to first, and then this owner.

        If a child fails to close, its error is logged and the others are still closed.
        """
        children = self._children
        self._children = ()
        for child in reversed(children):
            try:
                child.close()
            except Exception:
                logger().exception("a child of a collection failed to close")
        super().close()
