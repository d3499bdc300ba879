"""The note that `compile_model` appends to its file, to say what the model was compiled for.

It takes two fields that onnx.proto does not define, so every other reader passes over them. The
first holds a `CompileNote` as a JSON list. The second ends the file, and holds the SHA-256 of all
bytes before it. Files from earlier releases have only the first field, or neither.
"""

import hashlib
import json
import os
from pathlib import Path
from typing import IO, NamedTuple

from managed_ort._protobuf import field, tag
from managed_ort.errors import InvalidModelError
from managed_ort.model_file.wire import Extent, text

_NOTE_FIELD = tag(28_000)
_DIGEST_FIELD = tag(28_001)
_CHUNK_BYTES = 1 << 18


class CompileNote(NamedTuple):
    """Users keep these in their files, so the fields and their order must not change."""

    runtime: str  # the version of ONNX Runtime
    cpu: str  # see `machine.kind_of_cpu`
    providers: list[str]
    weight_files: list[str]  # the names of the files that were written beside the model


def append_note(model: Path, note: CompileNote) -> None:
    with model.open("a+b") as file:
        file.write(field(_NOTE_FIELD, json.dumps(note).encode()))
        digest = _digest(_whole(file))
        file.write(field(_DIGEST_FIELD, digest))


def read_note(model: IO[bytes]) -> CompileNote | None:
    """The note of a model's file, or None if it has none."""
    encoded = text(_whole(model), _NOTE_FIELD)
    if not encoded:
        return None
    try:
        runtime, cpu, providers, weight_files = json.loads(encoded)
        return CompileNote(
            str(runtime), str(cpu), [*map(str, providers)], [*map(str, weight_files)]
        )
    except (ValueError, TypeError, RecursionError):
        raise InvalidModelError("its note of what it was compiled for is damaged") from None


def was_changed(model: IO[bytes]) -> bool:
    """Whether the file differs from what `compile_model` wrote. Without a digest, we assume not.

    Protobuf keeps unknown fields, so the note outlives loading, editing and saving with `onnx`.
    """
    whole = _whole(model)
    recorded = text(whole, _DIGEST_FIELD)
    if not recorded:
        return False
    end_of_hashed_part = whole.end - len(field(_DIGEST_FIELD, recorded))
    return _digest(Extent(model, 0, end_of_hashed_part)) != recorded


def _whole(file: IO[bytes]) -> Extent:
    return Extent(file, 0, file.seek(0, os.SEEK_END))


def _digest(part: Extent) -> bytes:
    digest = hashlib.sha256()
    for start in range(part.start, part.end, _CHUNK_BYTES):
        digest.update(part.read(start, min(_CHUNK_BYTES, part.end - start)))
    return digest.digest()
