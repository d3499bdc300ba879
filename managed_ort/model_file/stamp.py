"""The note that `compile_model` leaves in its file.

It is a field that onnx.proto does not have, so every other reader passes over it.
"""

import json
import os
from pathlib import Path
from typing import IO, NamedTuple

from managed_ort._protobuf import tag
from managed_ort.errors import InvalidModelError
from managed_ort.model_file import writer
from managed_ort.model_file.wire import Extent, text

_FIELD = tag(28_000)


class Stamp(NamedTuple):
    runtime: str
    cpu: str
    providers: list[str]
    companions: list[str]  # the names of the files that were written with it

    def add_to(self, model: Path) -> None:
        with model.open("ab") as file:
            file.write(writer.field(_FIELD, json.dumps(self).encode()))


def stamp_in(model: IO[bytes]) -> Stamp | None:
    if not (note := text(Extent(model, 0, model.seek(0, os.SEEK_END)), _FIELD)):
        return None
    try:
        runtime, cpu, providers, companions = json.loads(note)
        return Stamp(str(runtime), str(cpu), [*map(str, providers)], [*map(str, companions)])
    except (ValueError, TypeError, RecursionError):
        raise InvalidModelError("its note of what it was compiled for is damaged") from None
