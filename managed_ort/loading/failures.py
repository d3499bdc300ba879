"""Saying why a model did not load, in the user's terms."""

import contextlib

from managed_ort.errors import InvalidModelError, OnnxRuntimeError, listing
from managed_ort.loading.files import data_files, external_files
from managed_ort.loading.source import Source
from managed_ort.model_file.wire import DAMAGED
from managed_ort.options.session import SessionOptions

INVALID_PROTOBUF = 7


def explain(error: OnnxRuntimeError, source: Source, options: SessionOptions) -> OnnxRuntimeError:
    cause = str(error)
    with contextlib.suppress(InvalidModelError, OSError):
        if error.code == INVALID_PROTOBUF:
            cause = DAMAGED
        elif not source.data_dir and (names := external_files(source)):
            cause = (
                f"its weights are in {listing(names)}. A model given as bytes reads no files "
                "unless SessionOptions(external_data_dir=...) says where they are"
            )
        elif missing := [str(file) for file in data_files(source) if not file.exists()]:
            cause = f"its external data is missing: {listing(missing)}"
    explained = InvalidModelError(f"cannot load {source}: {cause}")
    explained.code = error.code
    return explained
