"""The encoder of protobuf fields. A message is its fields, put end to end."""

# A wire type says how a field's contents are stored.
VARINT = 0
FIXED64 = 1
LENGTH = 2
FIXED32 = 5


def tag(number: int, wire_type: int = LENGTH) -> int:
    """What stands before a field's contents: its number, with its wire type in the low bits."""
    return number << 3 | wire_type


def field(tag: int, value: int | bytes) -> bytes:
    """A field that holds an integer, or bytes such as a string or another message."""
    if isinstance(value, int):
        return varint(tag) + varint(value % 2**64)  # a negative number is in two's complement
    return varint(tag) + varint(len(value)) + value


def varint(value: int) -> bytes:
    """A number in groups of seven bits, lowest first. A byte's top bit says that more follow."""
    encoded = bytearray()
    while value > 127:
        encoded.append(value & 127 | 128)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)
