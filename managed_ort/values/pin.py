"""Pin: the address of a tensor's memory, for native code."""

from managed_ort._native.memory import address_of
from managed_ort._untyped import Array
from managed_ort.values.owner import Owner


class Pin(Owner[Array]):
    """Keeps a tensor's memory at its address until the pin is closed, even if the tensor is.

    `OrtValueTensor.pin` makes one.
    """

    __slots__ = ()
    _COMES_FROM = "OrtValueTensor.pin()"

    @property
    def address(self) -> int:
        """The address of the pinned element. It must not be used after the pin is closed."""
        return address_of(self._use())
