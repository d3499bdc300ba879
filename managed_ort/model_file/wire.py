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
        data = self.file.read(size)
        if len(data) < size:
            raise InvalidModelError(DAMAGED)
        return data


Blob = bytes | Extent  # a message or a field's contents, in memory or in the file


def fields(message: Blob) -> Iterator[tuple[int, int, Blob]]:
    """Each field as its tag, its number if it is a varint, and its contents if it is not.

    Contents of more than one chunk are left in the file. Every open spends most of its Python
    time in this loop, which is why it is one function.
    """
    extent = message if isinstance(message, Extent) else None
    # `chunk` holds the message, or a part of it. `at` and `end` count from the start of the chunk,
    # so the end of the message may lie far beyond it.
    chunk = message if isinstance(message, bytes) else b""
    at = 0
    end = size_of(message)
    try:
        while at < end:
            if extent and len(chunk) < end and at + _LONGEST_HEADER > len(chunk):
                end -= at
                at = 0
                chunk = extent.read(extent.end - end, min(end, _CHUNK))

            tag = chunk[at]
            number = chunk[at + 1]
            if tag < 128 and number < 128:  # most fields have a header of two bytes
                after_header = at + 2
            else:
                tag, after_header = _varint(chunk, at)
                tag &= 0xFFFFFFFF
                if tag & 7 in (VARINT, LENGTH):
                    number, after_header = _varint(chunk, after_header)
                else:
                    after_header += 1  # as if its first byte had been read as `number`
            if tag < 8:  # no field has the number 0
                raise InvalidModelError(DAMAGED)

            wire_type = tag & 7
            contents: Blob = b""
            if wire_type == LENGTH:
                at = after_header + number
                if at > end:
                    raise InvalidModelError(DAMAGED)
                if extent and at > len(chunk):
                    chunk_start = extent.end - end
                    in_file = Extent(extent.file, chunk_start + after_header, chunk_start + at)
                    contents = in_file if number > _CHUNK else bytes(in_file)
                else:
                    contents = chunk[after_header:at]
            elif wire_type == VARINT:
                at = after_header
            elif wire_type in (FIXED32, FIXED64):
                start = after_header - 1
                at = start + (4 if wire_type == FIXED32 else 8)
                contents = chunk[start:at]
            else:
                raise InvalidModelError(DAMAGED)
            yield tag, number, contents
    except IndexError:
        raise InvalidModelError(DAMAGED) from None
    if at != end:
        raise InvalidModelError(DAMAGED)


def size_of(blob: Blob) -> int:
    return blob.end - blob.start if isinstance(blob, Extent) else len(blob)


def parts(message: Blob, *wanted: int) -> list[Blob]:
    """The contents of every field with one of these tags."""
    return [contents for field, _, contents in fields(message) if field in wanted]


def text(message: Blob, wanted: int) -> bytes:
    """A text field. When it is given twice, the last one counts."""
    found = parts(message, wanted)
    return bytes(found[-1]) if found else b""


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


def integer(message: Blob, wanted: int, default: int = 0) -> int:
    """A field of one signed varint. When it is given twice, the last one counts."""
    found = integers(message, wanted)
    return found[-1] if found else default


def signed(number: int) -> int:
    """A varint holds a negative number as its 64 bits in two's complement."""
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
    """The number that starts at `at`, and the place after it."""
    value = 0
    for shift in range(0, 70, 7):
        value |= (data[at] & 127) << shift
        at += 1
        if data[at - 1] < 128:
            return value & 0xFFFFFFFFFFFFFFFF, at
    raise InvalidModelError(DAMAGED)
