"""External data that the user holds in memory: `SessionOptions.external_data`."""

import os
import posixpath
from collections.abc import Mapping, Sequence
from io import BytesIO
from pathlib import Path

from managed_ort._native import api, memory
from managed_ort._native.handles import Handle
from managed_ort._untyped import Array, UserData
from managed_ort.errors import InvalidModelError, listing
from managed_ort.model_file import external, writer
from managed_ort.model_file.reader import ModelFile


def match_to_model(data: bytes, given: Mapping[str, UserData]) -> tuple[bytes, dict[str, Array]]:
    """Return the model's bytes and a buffer for each of its files, as the runtime needs them.

    The bytes change in two cases. The runtime reads buffers only for the initializers of the main
    graph, so any other external tensor is copied into the model. And some of its releases find no
    buffer for a location such as `./weights`, so each location is normalised.
    """
    model = ModelFile(BytesIO(data))
    buffers = _buffers_by_location(model, given)
    renamed = {name: _normalised(name) for name in buffers if _normalised(name) != name}
    if pieces := external.with_nested_weights(model, buffers, renamed):
        data = writer.joined(pieces).tobytes()
    return data, {_normalised(name): buffer for name, buffer in buffers.items()}


def add_to_options(native_options: Handle, buffers: Mapping[str, Array]) -> None:
    """Offer the buffers to the runtime, which copies the weights out of them while it loads."""
    addresses = [memory.address_of(array) for array in buffers.values()]
    sizes = [array.nbytes for array in buffers.values()]
    api.AddExternalInitializersFromFilesInMemory(
        native_options, buffers, addresses, sizes, len(buffers)
    )


def _buffers_by_location(model: ModelFile, given: Mapping[str, UserData]) -> dict[str, Array]:
    """The user's buffer for each location, under the model's own spelling of that location."""
    buffers = {_normalised(location): buffer for location, buffer in given.items()}
    needed = model.external_files()
    if missing := [location for location in needed if _normalised(location) not in buffers]:
        raise InvalidModelError(f"external_data has {listing(given)}, and lacks {listing(missing)}")
    return {location: buffers[_normalised(location)] for location in needed}


def _normalised(location: str) -> str:
    return posixpath.normpath(location.replace("\\", "/"))


def follow_hub_links(model: Path, locations: Sequence[str]) -> tuple[Path, dict[str, str]]:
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
