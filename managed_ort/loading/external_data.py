"""External data that the user holds in memory: `SessionOptions.external_data`."""

import posixpath
from collections.abc import Mapping
from io import BytesIO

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
