"""Small models, built with onnx.helper and returned as bytes."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

FLOAT, INT64, STRING = TensorProto.FLOAT, TensorProto.INT64, TensorProto.STRING
node = helper.make_node


def tensor(name, element=FLOAT, shape=("n",)):
    return helper.make_tensor_value_info(name, element, shape)


def tensor_type(element=FLOAT, shape=None):
    return helper.make_tensor_type_proto(element, shape)


def sequence_type(inner=None):
    return helper.make_sequence_type_proto(inner or tensor_type())


def map_type(key=INT64, value=FLOAT):
    return helper.make_map_type_proto(key, tensor_type(value, []))


def proto(nodes, inputs, outputs, initializers=None, opset=21):
    weights = [numpy_helper.from_array(array, name) for name, array in (initializers or {}).items()]
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("ai.onnx.ml", 3)]
    graph = helper.make_graph(nodes, "test", inputs, outputs, weights)
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def build(*arguments, **keywords):
    return proto(*arguments, **keywords).SerializeToString()


def parse(graph, opset=21):
    """A model from a graph in ONNX's text syntax, without its name."""
    header = f'<ir_version: 10, opset_import: ["" : {opset}]> test '
    return onnx.parser.parse_model(header + graph).SerializeToString()


def unary(operator, element=FLOAT, shape=("n",), out_shape=None):
    return build(
        [node(operator, ["x"], ["y"])],
        [tensor("x", element, shape)],
        [tensor("y", element, out_shape or shape)],
    )


def neg(shape=("n",)):
    return unary("Neg", shape=shape)


def pass_through(value_type):
    """The graph's input `x` is its output."""
    value = helper.make_value_info("x", value_type)
    return build([], [value], [value])


def identity(value_type):
    ends = [[helper.make_value_info(name, value_type)] for name in "xy"]
    return build([node("Identity", ["x"], ["y"])], *ends)


def sum_and_difference():
    return build(
        [node("Add", ["a", "b"], ["sum"]), node("Sub", ["a", "b"], ["difference"])],
        [tensor("a"), tensor("b")],
        [tensor("sum"), tensor("difference")],
    )


def accumulator():
    """state_out = state_in + x, and y = -state_out."""
    return build(
        [node("Add", ["state_in", "x"], ["state_out"]), node("Neg", ["state_out"], ["y"])],
        [tensor("x"), tensor("state_in")],
        [tensor("y"), tensor("state_out")],
    )


def linear(weights):
    """y = x @ w, as a ModelProto."""
    rows, columns = weights.shape
    return proto(
        [node("MatMul", ["x", "w"], ["y"])],
        [tensor("x", shape=["batch", rows])],
        [tensor("y", shape=["batch", columns])],
        {"w": weights},
    )


def save_external(model, path, location="weights.bin", threshold=0):
    (path.parent / location).unlink(missing_ok=True)
    onnx.save(model, path, save_as_external_data=True, location=location, size_threshold=threshold)
    return path


def counter():
    """Counts to `steps` in a Loop: the input's value, not its shape, sets the duration."""
    body = helper.make_graph(
        [node("Identity", ["go"], ["go_on"]), node("Add", ["total", "one"], ["next"])],
        "body",
        [tensor("i", INT64, []), tensor("go", TensorProto.BOOL, []), tensor("total", INT64, [])],
        [tensor("go_on", TensorProto.BOOL, []), tensor("next", INT64, [])],
    )
    return build(
        [node("Loop", ["steps", "yes", "zero"], ["count"], body=body)],
        [tensor("steps", INT64, [])],
        [tensor("count", INT64, [])],
        {"zero": np.array(0), "one": np.array(1), "yes": np.array(True)},
    )


FOREVER = {"steps": np.array(2**62)}


def classifier(labels=(0, 1, 2), features=4):
    """What scikit-learn's converter writes: labels, and a sequence of maps."""
    weights = np.random.default_rng(0).standard_normal(len(labels) * features).tolist()
    text = isinstance(labels[0], str)
    key, ml = (STRING if text else INT64), {"domain": "ai.onnx.ml"}
    classes = {"classlabels_strings" if text else "classlabels_ints": labels}
    keys = {"classlabels_strings" if text else "classlabels_int64s": labels}
    scoring = {"coefficients": weights, "intercepts": [0.0] * len(labels)}
    return build(
        [
            node("LinearClassifier", ["x"], ["label", "scores"], **scoring, **classes, **ml),
            node("ZipMap", ["scores"], ["probabilities"], **keys, **ml),
        ],
        [tensor("x", shape=["rows", features])],
        [
            tensor("label", key, ["rows"]),
            helper.make_value_info("probabilities", sequence_type(map_type(key))),
        ],
    )


def zip_map(labels, shape=None, before=(), outputs=()):
    """`maps` is a ZipMap of the input `x`, or of the `scores` that other nodes make."""
    text = isinstance(labels[0], str | bytes)
    keys = {"classlabels_strings" if text else "classlabels_int64s": labels}
    last = node("ZipMap", ["scores" if before else "x"], ["maps"], domain="ai.onnx.ml", **keys)
    maps = helper.make_value_info("maps", sequence_type(map_type(STRING if text else INT64)))
    return build([*before, last], [tensor("x", shape=shape)], [maps, *outputs])


def forest(trees, depth=10, zipped=False):
    """Full trees over eight features, as scikit-learn's converter writes them: 80 KB for each."""
    random, ids = np.random.default_rng(0), np.tile(np.arange(2 ** (depth + 1) - 1), trees)
    tree, leaf = np.repeat(np.arange(trees), len(ids) // trees), ids >= 2**depth - 1
    lists = {
        "nodes_treeids": tree,
        "nodes_nodeids": ids,
        "nodes_featureids": random.integers(0, 8, len(ids)),
        "nodes_values": random.random(len(ids)),
        "nodes_hitrates": np.ones(len(ids)),
        "nodes_modes": np.where(leaf, b"LEAF", b"BRANCH_LEQ"),
        "nodes_truenodeids": np.where(leaf, 0, 2 * ids + 1),
        "nodes_falsenodeids": np.where(leaf, 0, 2 * ids + 2),
        "target_treeids": tree[leaf],
        "target_nodeids": ids[leaf],
        "target_ids": 0 * ids[leaf],
        "target_weights": random.random(leaf.sum()),
    }
    ensemble = node("TreeEnsembleRegressor", ["x"], ["y"], domain="ai.onnx.ml", n_targets=1)
    for name, items in lists.items():  # `make_attribute` would test the type of each item
        kind = {"i": "ints", "f": "floats", "S": "strings"}[items.dtype.kind]
        ensemble.attribute.add(name=name, type=kind.upper(), **{kind: items.tolist()})
    if zipped:
        ensemble.output[0] = "scores"
        return zip_map([0], ["rows", 8], [ensemble])
    return build([ensemble], [tensor("x", shape=["rows", 8])], [tensor("y", shape=["rows", 1])])


def floats(*values):
    return np.array(values, np.float32)


def sparse_product(weights):
    """y = x @ w, for a sparse x."""
    x = helper.make_sparse_tensor_value_info("x", FLOAT, ["rows", len(weights)])
    product = node("SparseToDenseMatMul", ["x", "w"], ["y"], domain="com.microsoft")
    model = proto([product], [x], [tensor("y", shape=["rows", weights.shape[1]])], {"w": weights})
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return model.SerializeToString()


def sparse_constant():
    parts = numpy_helper.from_array(floats(1, 2), "s"), numpy_helper.from_array(np.array([1, 5]))
    model = proto([], [], [helper.make_sparse_tensor_value_info("s", FLOAT, [2, 3])])
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [2, 3]))
    return model.SerializeToString()


def with_lora(weights, layers=1):
    """Each layer is x @ w + x @ a @ b, where `a0`, `b0`... are empty until an adapter has them."""
    width, nodes, inputs = len(weights), [], [tensor("x0", shape=["batch", len(weights)])]
    stored = {}
    for n in range(layers):
        empty = np.zeros((width, 0), np.float32)
        stored |= {f"w{n}": weights, f"a{n}": empty, f"b{n}": empty.T}
        inputs += [tensor(f"a{n}", shape=[width, "rank"]), tensor(f"b{n}", shape=["rank", width])]
        nodes += [
            node("MatMul", [f"x{n}", f"w{n}"], [f"base{n}"]),
            node("MatMul", [f"x{n}", f"a{n}"], [f"down{n}"]),
            node("MatMul", [f"down{n}", f"b{n}"], [f"up{n}"]),
            node("Add", [f"base{n}", f"up{n}"], [f"x{n + 1}"]),
        ]
    return build(nodes, inputs, [tensor(f"x{layers}", shape=["batch", width])], stored)


def save_adapter(path, parameters):
    import onnxruntime

    file = onnxruntime.AdapterFormat()
    wrap = onnxruntime.OrtValue.ortvalue_from_numpy
    file.set_parameters(kept := {name: wrap(array) for name, array in parameters.items()})
    file.export_adapter(str(path))
    del kept
    return path


# The values of `s` decide the shape of the output, and the cost of a run.
RESHAPED = parse(
    """(float[n] x, int64[2] s) => (float[a, a] y) {
        r = Reshape(x, s)  t = Transpose(r)  y = MatMul(r, t) }"""
)
