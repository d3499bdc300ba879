"""The model as the runtime is given it.

`prepare_for_runtime` edits the outputs: it adds `extra_outputs`, and removes a final ZipMap.
`read_source` has already edited the inputs, and the rewrites come afterwards. The user's file is
never written to.
"""

import io
from pathlib import Path
from typing import IO, NamedTuple

from managed_ort._untyped import Array
from managed_ort.errors import InvalidModelError
from managed_ort.loading.model_input import MAX_BYTES, TOO_LARGE, open_file
from managed_ort.loading.output_edits import OutputEdits
from managed_ort.loading.source import Source


class RuntimeModel(NamedTuple):
    """What the runtime loads: the source's own file or bytes, or an edited copy of them."""

    source: Source
    data: bytes | Array | None  # with None, the runtime reads `source.path` itself
    data_dir: Path | None  # the only folder that external data may come from

    @classmethod
    def unchanged(cls, source: Source) -> "RuntimeModel":
        return cls(source, source.data, source.data_dir)

    def opened(self) -> IO[bytes]:
        if self.data is None and self.source.path:
            return open_file(self.source.path)
        return io.BytesIO(b"" if self.data is None else bytes(self.data))


def prepare_for_runtime(source: Source) -> RuntimeModel:
    """Make an edited copy of a model that needs one. Any other model is passed on as it is."""
    return edited_copy(source) if source.analysis.output_edits else RuntimeModel.unchanged(source)


def edited_copy(source: Source) -> RuntimeModel:
    """The model as bytes, with its outputs edited, and its external data still within reach."""
    output_edits = source.analysis.output_edits or OutputEdits(added=[], lifts={})
    data_dir, new_locations = source.external_data_for_a_copy(source.analysis.external_files)
    with source.parsed() as model_file:
        data = output_edits.apply(model_file, new_locations)
    if len(data) > MAX_BYTES:
        raise InvalidModelError(f"{source}, with its extra outputs, is {TOO_LARGE}")
    return RuntimeModel(source, data, data_dir)
