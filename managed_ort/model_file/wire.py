"""Protobuf's wire format, read so that a model's weights cost neither time nor memory.

The `protobuf` package would copy every weight. Here a large field stays in the file until its
bytes are asked for. The file is read and never mapped, since a mapped file that shrinks kills
the process.
"""

from collections.abc import Iterator
from typing import IO, NamedTuple

from managed_ort._protobuf import FIXED32, FIXED64, LENGTH, VARINT
from managed_ort.errors import InvalidModelError

DAMAGED = "it is truncated, damaged or not an ONNX model"
_CHUNK = 16 * 1024
_LONGEST_HEADER = 20  # a tag, and a number or a length


class Extent(NamedTuple):
    """Bytes that are still in the file."""

    file: IO[bytes]
    start: int
    end: int

    def __bytes__(self) -> bytes:
        return self.read(self.start, self.end - self.start)

    def read(self, start: int, size: int) -> bytes:
        self.file.seek(start)
        if len(data := self.file.read(size)) < size:
            raise InvalidModelError(DAMAGED)
        return data


Blob = bytes | Extent


def fields(message: Blob) -> Iterator[tuple[int, int, Blob]]:
    """Each field's tag, then its value if it is a varint, and then its contents if it is not."""
    extent = message if isinstance(message, Extent) else None
    # `chunk` holds part of the message, `at` is the place in it, and `end` is counted from it too.
    chunk = message if isinstance(message, bytes) else b""
    at, end = 0, extent.end - extent.start if extent else len(chunk)
    try:
        while at < end:
            if extent and at + _LONGEST_HEADER > len(chunk) < end:
                at, end = 0, end - at
                chunk = extent.read(extent.end - end, min(end, _CHUNK))
            key, value = chunk[at], chunk[at + 1]
            if key < 128 and value < 128:  # most fields have a header of two bytes
                start = at + 2
            else:
                key, start = _varint(chunk, at)
                key &= 0xFFFFFFFF
                if key & 7 in (VARINT, LENGTH):
                    value, start = _varint(chunk, start)
                else:
                    start += 1
            wire_type, contents = key & 7, b""
            if key < 8:  # no field has the number 0
                break
            if wire_type == LENGTH:
                if (at := start + value) > end:
                    break
                if extent and at > len(chunk):
                    rest = Extent(extent.file, extent.end - end + start, extent.end - end + at)
                    yield key, 0, rest if value > _CHUNK else bytes(rest)
                    continue
                contents = chunk[start:at]
            elif wire_type == VARINT:
                at = start
            elif wire_type in (FIXED32, FIXED64):
                at = start + (3 if wire_type == FIXED32 else 7)
                contents = chunk[start - 1 : at]
            else:
                break
            yield key, value, contents
        else:
            if at == end:
                return
    except IndexError:
        pass
    raise InvalidModelError(DAMAGED)


def size_of(blob: Blob) -> int:
    return blob.end - blob.start if isinstance(blob, Extent) else len(blob)


def parts(message: Blob, *wanted: int) -> list[Blob]:
    """The contents of every field with one of these tags."""
    return [contents for field, _, contents in fields(message) if field in wanted]


def text(message: Blob, wanted: int) -> bytes:
    """A text field. When it is given twice, the last one counts."""
    return bytes([b"", *parts(message, wanted)][-1])


def integers(message: Blob, wanted: int) -> list[int]:
    """The signed values of a field of varints, whether or not they are packed."""
    found = []
    for field, number, contents in fields(message):
        if field == wanted:
            found.append(number)
        elif field == wanted | LENGTH:
            found += varints(bytes(contents))
    return list(map(signed, found))


def fixed_width(message: Blob, wanted: int) -> bytes:
    """The bytes of a field of floats or doubles, end to end, whether or not they are packed."""
    packed = wanted & ~7 | LENGTH
    return b"".join(map(bytes, parts(message, wanted, packed)))


def merged(message: Blob, wanted: int) -> Blob:
    """A field that holds a message. Protobuf merges one that is given twice."""
    found = parts(message, wanted)
    return found[0] if len(found) == 1 else b"".join(map(bytes, found))


def signed(number: int) -> int:
    return number - (number >> 63 << 64)


def varints(packed: bytes) -> Iterator[int]:
    at = 0
    try:
        while at < len(packed):
            value, at = _varint(packed, at)
            yield value
    except IndexError:
        raise InvalidModelError(DAMAGED) from None


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        value |= (data[at] & 127) << shift
        at += 1
        if data[at - 1] < 128:
            return value & 0xFFFFFFFFFFFFFFFF, at
    raise InvalidModelError(DAMAGED)
