"""The model as the runtime is given it.

`prepare_for_runtime` makes the changes to a graph that the options ask for. The rewrites, which
only make it faster, come after these. The user's file is never written to.
"""

import io
import os
from collections.abc import Sequence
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
    data_dir, new_locations = _external_data_for_a_copy(source)
    with source.parsed() as model_file:
        data = output_edits.apply(model_file, new_locations)
    if len(data) > MAX_BYTES:
        raise InvalidModelError(f"{source}, with its extra outputs, is {TOO_LARGE}")
    return RuntimeModel(source, data, data_dir)


def _external_data_for_a_copy(source: Source) -> tuple[Path | None, dict[str, str]]:
    """The folder of an edited copy's external data, and the locations that must change for it."""
    if source.path and source.data is None:
        return _follow_hub_links(source.path, source.analysis.external_files)
    return source.data_dir, {}


def _follow_hub_links(model: Path, locations: Sequence[str]) -> tuple[Path, dict[str, str]]:
    """Resolve external data that is linked into the same folder as the model's own link.

    A model hub's cache is laid out like that. The runtime follows such links when it opens a model
    by its path, but refuses them for a model given as bytes, which an edited copy is. So we apply
    the runtime's rule here, and point the copy at the real files.
    """
    own_folder = model.parent
    linked_folder = Path(os.path.realpath(model)).parent
    files = {name: Path(os.path.realpath(own_folder / name)) for name in locations}
    outside = [name for name, file in files.items() if not file.is_relative_to(own_folder)]
    allowed = all(
        not Path(name).is_absolute() and files[name].is_relative_to(linked_folder)
        for name in outside
    )
    if not (outside and allowed):
        return own_folder, {}  # the runtime refuses any other link that leads outside
    folder = Path(os.path.commonpath([file.parent for file in files.values()]))
    return folder, {name: file.relative_to(folder).as_posix() for name, file in files.items()}
