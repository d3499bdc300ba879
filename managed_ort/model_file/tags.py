"""The fields of onnx.proto that are read or written, as the tags that stand before them."""

from managed_ort.model_file.wire import FIXED32, VARINT, tag

MODEL_IR_VERSION, MODEL_PRODUCER, MODEL_DOMAIN = tag(1, VARINT), tag(2), tag(4)
MODEL_VERSION, MODEL_DOC, MODEL_GRAPH, MODEL_OPSET = tag(5, VARINT), tag(6), tag(7), tag(8)
MODEL_PROPERTY, MODEL_FUNCTION = tag(14), tag(25)
OPSET_DOMAIN, OPSET_VERSION = tag(1), tag(2, VARINT)
ENTRY_KEY, ENTRY_VALUE = tag(1), tag(2)

FUNCTION_NAME, FUNCTION_NODE, FUNCTION_OPSET = tag(1), tag(7), tag(9)
FUNCTION_DOMAIN, FUNCTION_DEFAULT = tag(10), tag(11)

GRAPH_NODE, GRAPH_NAME, GRAPH_INITIALIZER, GRAPH_DOC = tag(1), tag(2), tag(5), tag(10)
GRAPH_INPUT, GRAPH_OUTPUT, GRAPH_VALUE, GRAPH_SPARSE = tag(11), tag(12), tag(13), tag(15)

NODE_INPUT, NODE_OUTPUT, NODE_OPERATOR = tag(1), tag(2), tag(4)
NODE_ATTRIBUTE, NODE_DOMAIN = tag(5), tag(7)

ATTRIBUTE_NAME = tag(1)
ATTRIBUTE_TENSORS, ATTRIBUTE_GRAPHS = (tag(5), tag(10)), (tag(6), tag(11))
ATTRIBUTE_SPARSE = tag(22), tag(23)
ATTRIBUTE_INTEGERS, ATTRIBUTE_STRINGS = tag(8, VARINT), tag(9)
ATTRIBUTE_LIST_ITEMS = tag(7, FIXED32), ATTRIBUTE_INTEGERS, ATTRIBUTE_STRINGS

SPARSE_VALUES = tag(1)
SPARSE_PARTS = SPARSE_VALUES, tag(2)  # and its indices
TENSOR_SIZES, TENSOR_TYPE, TENSOR_STRINGS = tag(1, VARINT), tag(2, VARINT), tag(6)
TENSOR_NAME, TENSOR_RAW_DATA, TENSOR_EXTERNAL = tag(8), tag(9), tag(13)
TENSOR_PLACE = tag(14, VARINT)  # 0 in the file, and 1 external
TENSOR_PLAIN_DATA = tag(4), tag(9), tag(10)  # float_data, raw_data, double_data

VALUE_NAME, VALUE_TYPE = tag(1), tag(2)
TYPE_TENSOR, TYPE_SEQUENCE, TYPE_MAP = tag(1), tag(4), tag(5)
TYPE_OPAQUE, TYPE_SPARSE, TYPE_OPTIONAL = tag(7), tag(8), tag(9)
ELEMENT_TYPE, SHAPE = tag(1, VARINT), tag(2)  # of a tensor's type
MAP_KEY, MAP_VALUE, CONTAINED = tag(1, VARINT), tag(2), tag(1)  # of a container's type
SHAPE_DIMENSION, DIMENSION_SIZE, DIMENSION_NAME = tag(1), tag(1, VARINT), tag(2)
