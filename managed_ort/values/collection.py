"""NativeOrtValueCollectionOwner: a sequence or map, and the owners of its children."""

from collections.abc import Iterable
from typing import Protocol

from managed_ort.environment.logs import logger
from managed_ort.errors import InvalidTypeError
from managed_ort.values.base import ValueOwner
from managed_ort.values.kinds.containers import MapValue, SequenceValue
from managed_ort.values.kinds.payload import NativeValue, require
from managed_ort.values.ort_value import OrtValue, offered_by


class Closable(Protocol):
    def close(self) -> object: ...


class NativeOrtValueCollectionOwner(ValueOwner):
    """Takes a sequence or map, leaving `value` closed, and closes `disposables` when it closes.

    If it refuses its arguments, the caller still owns them all.
    """

    _children: list[Closable] | tuple[()] = ()

    def __init__(self, value: OrtValue, disposables: Iterable[Closable] = ()) -> None:
        container: NativeValue = require(offered_by(value), SequenceValue, MapValue)
        children = list(disposables)
        for index, child in enumerate(children):
            if not callable(getattr(child, "close", None)):
                raise InvalidTypeError(f"disposable {index} has no close(): {child!r:.60}")
        self._held, self._children = container, children
        value._give_up()

    @property
    def value(self) -> OrtValue:
        """The sequence or map, borrowed."""
        return OrtValue._lent_by(self)

    def close(self) -> None:
        """Close the children last to first, then this. A child's failure is only logged."""
        children, self._children = self._children, ()
        for child in reversed(children):
            try:
                child.close()
            except Exception:
                logger().exception("a child of a collection failed to close")
        super().close()
