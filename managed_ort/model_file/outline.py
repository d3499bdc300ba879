"""A model's outline: its graph, without its large weights.

A session keeps neither a model's bytes nor its file, which may be replaced while the session
lives. It keeps the outline, from which a batcher later reads the very graph that was loaded.
Making one decodes only the few fields that are too large to have been read already.
"""

import functools
import itertools

from managed_ort.model_file import tags
from managed_ort.model_file.external import TOWARDS_TENSORS
from managed_ort.model_file.reader import ModelFile, leading_name, stored
from managed_ort.model_file.wire import Blob, Extent, fields, size_of
from managed_ort.model_file.writer import Pieces, around, changed, field

# Forests keep their weights in attributes whose names start like this. No rule reads them. Other
# long lists, such as class labels, are kept.
_FOREST_LISTS = b"nodes_", b"class_tree", b"class_node", b"class_weights", b"target_", b"leaf_"
# Of these lists of floats, rules read only the length.
_COUNTED_LISTS = b"coefficients", b"support_vectors"
_TENSOR_ATTRIBUTE = 4  # in AttributeProto.AttributeType


def outline_of(model: ModelFile) -> bytes:
    """A ModelProto in which each large tensor has its name, type and shape, but no elements."""
    graph: Pieces = []
    for tag, contents in model.graph.fields():
        graph += _field_without_weights("graph", tag, contents)
    pieces = [field(tags.MODEL_IR_VERSION, model.ir_version), *around(tags.MODEL_GRAPH, graph)]
    for opset in model.opsets:
        pieces += around(tags.MODEL_OPSET, [opset])
    for function in model.function_messages:
        pieces += _field_without_weights("model", tags.MODEL_FUNCTION, function)
    return b"".join(map(bytes, pieces))


def _field_without_weights(kind: str, tag: int, contents: Blob) -> Pieces:
    """What is kept of one field of this kind of message."""
    inner = TOWARDS_TENSORS[kind].get(tag) if isinstance(contents, Extent) else None
    if inner is None:
        return around(tag, [contents])
    if inner == "tensor":
        tensor = stored(contents)
        sizes = [field(tags.TENSOR_SIZES, size) for size in tensor.shape]
        header = [
            field(tags.TENSOR_TYPE, tensor.element_type),
            field(tags.TENSOR_NAME, tensor.name),
        ]
        return around(tag, [*sizes, *header])
    if inner == "attribute" and kind == "node" and leading_name(contents).startswith(_FOREST_LISTS):
        return []
    if inner == "attribute" and kind == "node" and leading_name(contents) in _COUNTED_LISTS:
        return around(tag, _as_tensor_without_elements(contents))
    if inner == "attribute" and _holds_a_list(contents):
        return around(tag, [contents])
    return around(tag, changed(contents, functools.partial(_field_without_weights, inner)))


def _as_tensor_without_elements(attribute: Blob) -> Pieces:
    """The floats are counted by the room that they take, since there may be millions."""
    name = field(tags.ATTRIBUTE_NAME, leading_name(attribute))
    _, (tag, _, packed) = itertools.islice(fields(attribute), 2)
    if tag == tags.ATTRIBUTE_FLOATS:  # Each has a tag of one byte, and three bytes end the list.
        count = (size_of(attribute) - len(name)) // 5
    else:
        count = size_of(packed) // 4
    tensor = around(tags.ATTRIBUTE_TENSOR, [field(tags.TENSOR_SIZES, count)])
    return [name, *tensor, field(tags.ATTRIBUTE_TYPE, _TENSOR_ATTRIBUTE)]


def _holds_a_list(attribute: Blob) -> bool:
    """The first item of a list follows the attribute's name."""
    first_fields = itertools.islice(fields(attribute), 2)
    return any(tag in tags.ATTRIBUTE_LIST_ITEMS for tag, _, _ in first_fields)
