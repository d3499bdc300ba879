"""Changes to the tensors whose data is external, wherever in a model they stand."""

import functools
import math
from collections.abc import Callable, Mapping

from managed_ort._native.functions import decode, encode
from managed_ort._untyped import Array
from managed_ort.errors import InvalidModelError
from managed_ort.model_file import tags, writer
from managed_ort.model_file.reader import ModelFile, Stored, element_type_numbered, entry, stored
from managed_ort.model_file.wire import Blob, Extent
from managed_ort.model_file.writer import Pieces, around, changed, field

# For each kind of message, the fields that lead to stored tensors, and their own kind.
TOWARDS_TENSORS = {
    "model": {tags.MODEL_GRAPH: "graph", tags.MODEL_FUNCTION: "function"},
    "function": {tags.FUNCTION_NODE: "node", tags.FUNCTION_DEFAULT: "attribute"},
    "graph": {
        tags.GRAPH_NODE: "node",
        tags.GRAPH_INITIALIZER: "tensor",
        tags.GRAPH_SPARSE: "sparse",
    },
    "node": {tags.NODE_ATTRIBUTE: "attribute"},
    "attribute": dict.fromkeys(tags.ATTRIBUTE_TENSORS, "tensor")
    | dict.fromkeys(tags.ATTRIBUTE_GRAPHS, "graph")
    | dict.fromkeys(tags.ATTRIBUTE_SPARSE, "sparse"),
    "sparse": dict.fromkeys(tags.SPARSE_PARTS, "tensor"),
}
_TensorChange = Callable[[Blob, Stored], Pieces]  # from its message to the fields of a new one


def in_tensors(change: _TensorChange, kind: str, tag: int, contents: Blob) -> Pieces | None:
    """A field of this kind of message, with a change to each external tensor within it."""
    inner = TOWARDS_TENSORS[kind].get(tag)
    if not (inner and _may_hold(contents, b"location")):
        return None
    if inner != "tensor":
        return around(tag, changed(contents, functools.partial(in_tensors, change, inner)))
    tensor = stored(contents)
    return around(tag, change(contents, tensor)) if "location" in tensor.external else None


def relocate(locations: Mapping[str, str], kind: str, tag: int, contents: Blob) -> Pieces | None:
    """`in_tensors`, to give external files new names."""
    change = functools.partial(_relocated, locations)
    return in_tensors(change, kind, tag, contents) if locations else None


def _relocated(locations: Mapping[str, str], message: Blob, tensor: Stored) -> Pieces:
    def in_tensor(tag: int, contents: Blob) -> Pieces | None:
        if tag != tags.TENSOR_EXTERNAL:
            return None
        key, value = entry(contents)
        if key == "location" and value in locations:
            # The new value follows the old one, and the last one counts.
            return around(tag, [contents, field(tags.ENTRY_VALUE, encode(locations[value]))])
        return None

    return changed(message, in_tensor)


def with_nested_weights(
    model: ModelFile, files: Mapping[str, Array], locations: Mapping[str, str]
) -> Pieces | None:
    """The model with its external data copied in, except that of the main graph's initializers.

    Those stay external, and get their new `locations`. Returns None if nothing would change.
    """
    inlined = []

    def inline(message: Blob, tensor: Stored) -> Pieces:
        inlined.append(tensor.name)
        rest = changed(message, lambda tag, _: [] if tag == tags.TENSOR_EXTERNAL else None)
        data = _external_bytes(tensor, files[tensor.external["location"]])
        return [*rest, field(tags.TENSOR_PLACE, 0), field(tags.TENSOR_RAW_DATA, data)]

    def in_graph(tag: int, contents: Blob) -> Pieces | None:
        if tag != tags.GRAPH_INITIALIZER:
            return in_tensors(inline, "graph", tag, contents)
        return relocate(locations, "graph", tag, contents)

    pieces = writer.in_main_graph(
        model.whole, in_graph, functools.partial(in_tensors, inline, "model")
    )
    return pieces if inlined or locations else None


def _external_bytes(tensor: Stored, file: Array) -> bytes:
    size = element_type_numbered(tensor.element_type).bytes_for(math.prod(tensor.shape))
    offset = tensor.external_offset
    if offset is None or offset + size > len(file):
        location = tensor.external["location"]
        raise InvalidModelError(f"{decode(tensor.name)!r} lies past the end of {location!r}")
    return file[offset : offset + size].tobytes()


def _may_hold(contents: Blob, word: bytes) -> bool:
    """Contents that are still in the file are not searched."""
    return isinstance(contents, Extent) or word in contents
