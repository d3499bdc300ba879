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
from managed_ort.model_file.wire import Blob, Extent, fields
from managed_ort.model_file.writer import Pieces, around, changed, field

# Forests and other classical models keep their weights in attributes whose names start like this.
# No rule reads them. Other long lists, such as class labels, decide shapes and are kept.
_WEIGHT_LISTS = b"nodes_", b"class_", b"target_", b"leaf_", b"coefficients", b"support_vectors"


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
    if inner == "attribute" and kind == "node" and leading_name(contents).startswith(_WEIGHT_LISTS):
        return []
    if inner == "attribute" and _holds_a_list(contents):
        return around(tag, [contents])
    return around(tag, changed(contents, functools.partial(_field_without_weights, inner)))


def _holds_a_list(attribute: Blob) -> bool:
    """The first item of a list follows the attribute's name."""
    first_fields = itertools.islice(fields(attribute), 2)
    return any(tag in tags.ATTRIBUTE_LIST_ITEMS for tag, _, _ in first_fields)
