"""External data that the caller holds in memory: `SessionOptions.external_data`."""

import posixpath
from collections.abc import Mapping
from io import BytesIO

from managed_ort._native import api, memory
from managed_ort._native.handles import Handle
from managed_ort._untyped import Array, UserData
from managed_ort.errors import InvalidModelError, listing
from managed_ort.model_file import external, writer
from managed_ort.model_file.reader import ModelFile


def matched(model: ModelFile, given: Mapping[str, UserData]) -> dict[str, Array]:
    """A buffer for each location, as the model spells it."""
    buffers = {_plain(location): buffer for location, buffer in given.items()}
    needed = model.external_files()
    if missing := [location for location in needed if _plain(location) not in buffers]:
        raise InvalidModelError(f"external_data has {listing(given)}, and lacks {listing(missing)}")
    return {location: buffers[_plain(location)] for location in needed}


def with_nested_weights(
    data: bytes, given: Mapping[str, UserData]
) -> tuple[bytes, dict[str, Array]]:
    """The model and its buffers. The runtime takes them for the main graph's initializers alone.

    Some releases find none for a location such as `./weights`, so each is spelled plainly.
    """
    model = ModelFile(BytesIO(data))
    buffers = matched(model, given)
    respelt = {location: _plain(location) for location in buffers if _plain(location) != location}
    if pieces := external.with_nested_weights(model, buffers, respelt):
        data = writer.joined(pieces).tobytes()
    return data, {_plain(location): buffer for location, buffer in buffers.items()}


def add(native: Handle, buffers: Mapping[str, Array]) -> None:
    """To an OrtSessionOptions. The runtime copies from them while it loads."""
    arrays = list(buffers.values())
    sizes = [array.nbytes for array in arrays]  # a size_t is as wide as a pointer
    addresses = list(map(memory.address_of, arrays))
    api.AddExternalInitializersFromFilesInMemory(native, buffers, addresses, sizes, len(arrays))


def _plain(location: str) -> str:
    return posixpath.normpath(location.replace("\\", "/"))
