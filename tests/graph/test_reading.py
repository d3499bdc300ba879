"""The graph model against the `onnx` package's reading of the same bytes."""

import io

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from managed_ort import InvalidModelError
from managed_ort.graph.model import Reference
from managed_ort.graph.reading import read_model

TYPE_NAMES = """FLOAT UINT8 INT8 UINT16 INT16 INT32 INT64 BOOL FLOAT16 DOUBLE UINT32 UINT64
COMPLEX64 COMPLEX128 BFLOAT16 FLOAT8E4M3FN FLOAT8E5M2 UINT4 INT4 FLOAT4E2M1 UINT2 INT2"""


def model_of(nodes=(), initializers=(), inputs=(), **more):
    graph = helper.make_graph(nodes, "g", inputs, [], initializers, **more)
    return helper.make_model(graph)


def read(model, read_external=None):
    return read_model(io.BytesIO(model.SerializeToString()), read_external)


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize("type_name", TYPE_NAMES.split())
def test_tensors_of_every_type_and_encoding(type_name, raw):
    code = getattr(TensorProto, type_name)
    values = np.array([[1, 0, -1], [-2, 1, 0], [1, 1, -1]])
    array = values.astype(helper.tensor_dtype_to_np_dtype(code))
    proto = (
        numpy_helper.from_array(array, "w") if raw else helper.make_tensor("w", code, [3, 3], array)
    )
    tensor = read(model_of(initializers=[proto])).graph.initializers["w"]
    assert tensor.shape == (3, 3)
    assert tensor.read().dtype == array.dtype == tensor.element_type.dtype
    assert tensor.read().tolist() == numpy_helper.to_array(proto).tolist()


def test_strings_and_sparse_tensors():
    words = helper.make_tensor("words", TensorProto.STRING, [2], ["a", "é"])
    sparse = [
        helper.make_sparse_tensor(
            numpy_helper.from_array(np.float32([5, 7]), name),
            numpy_helper.from_array(np.int64(indices)),
            [2, 2],
        )
        for name, indices in [("flat", [1, 2]), ("pairs", [[0, 1], [1, 0]])]
    ]
    constants = read(model_of(initializers=[words], sparse_initializer=sparse)).graph.constants
    assert constants["words"].read().tolist() == ["a", "é"]
    assert constants["flat"].read().tolist() == [[0, 5], [7, 0]]
    assert constants["pairs"].read().tolist() == [[0, 5], [7, 0]]


def test_external_data_is_read_only_through_the_callers_function():
    proto = numpy_helper.from_array(np.float32([1, 2]), "w")
    file = b"pad" + proto.raw_data
    onnx.external_data_helper.set_external_data(proto, "weights", offset=3)
    proto.ClearField("raw_data")
    model = model_of(initializers=[proto])

    def read_external(location, offset, size):
        return {"weights": file}[location][offset : offset + size]

    assert read(model, read_external).graph.constants["w"].read().tolist() == [1, 2]
    with pytest.raises(InvalidModelError, match="external data of 'w'"):
        read(model).graph.constants["w"].read()


def test_data_that_does_not_fit_its_shape_is_refused():
    proto = numpy_helper.from_array(np.float32([1, 2]), "w")
    proto.dims[0] = 3
    with pytest.raises(InvalidModelError, match="does not fit"):
        read(model_of(initializers=[proto])).graph.constants["w"].read()


def test_attributes_are_decoded():
    given = {"i": -3, "zero": 0, "f": 0.5, "s": "é", "is": (1, -2), "fs": (0.5,), "ss": ("a", "")}
    proto = helper.make_node("Op", ["a", ""], ["b"], "it", domain="ai.onnx", **given)
    [node] = read(model_of([proto])).graph.nodes
    assert (node.operator, node.inputs, node.outputs) == ("Op", ("a", ""), ("b",))
    assert dict(node.attributes) == given
    assert (node.integer("i"), node.integer("absent", 4), node.integers("absent")) == (-3, 4, None)
    assert bytes(node.source) == proto.SerializeToString()
    assert node.replace(inputs=("c",)).source is None
    with pytest.raises(InvalidModelError, match="Op node 'it' has no attribute 'f'"):
        node.integer("f")


def test_constants_subgraphs_and_functions():
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 18, "own": 1]>
        g (bool c, float[n] x, float[1] default) => (float[n] y)
            <float[1] default = {1}, float[1] w = {2}> {
            k = Constant<value_ints = [1, 2]>()
            y = If<
                then_branch = a () => (float[n] z) { t = Neg(x)  z = Add(t, w) },
                else_branch = b () => (float[n] z) { z = own.Leak<slope = 0.5>(x) }
            >(c)
        }
        <domain: "own", opset_import: ["": 17]>
        Leak <slope: float = 0.25> (p) => (q) { q = LeakyRelu<alpha: float = @slope>(p) }
    """)
    found = read(model)
    graph = found.graph
    assert found.opsets == {"": 18, "own": 1}
    assert {name: each.read().tolist() for name, each in graph.constants.items()} == {
        "w": [2],
        "k": [1, 2],
    }
    assert set(graph.producers["y"].reads()) == set(graph.readers) == {"c", "x", "w"}
    assert len(list(graph.walk())) == 3
    function = found.functions["own.Leak", ""]
    assert (function.opsets, dict(function.defaults)) == ({"": 17}, {"slope": 0.25})
    assert function.body.nodes[0].attributes["alpha"] == Reference("slope")

    model.ir_version = 3  # which has no overrides
    assert "default" in read(model).graph.constants


def test_weights_and_long_lists_stay_unread():
    class Counting(io.BytesIO):
        count = 0

        def read(self, size):
            self.count += size
            return super().read(size)

    forest = helper.make_node("Forest", [], ["y"], n_targets=2, splits=list(range(300_000)))
    weights = numpy_helper.from_array(np.zeros(1_000_000, np.float32), "w")
    file = Counting(model_of([forest], [weights]).SerializeToString())
    graph = read_model(file).graph
    assert graph.nodes[0].integer("n_targets") == 2
    assert graph.constants["w"].shape == (1_000_000,)
    assert file.count < 200_000
