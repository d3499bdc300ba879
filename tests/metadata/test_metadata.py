import pickle

import attrs
import numpy as np
import pytest
from onnx import TensorProto, TypeProto, helper

from managed_ort import InvalidModelError, OnnxValueType, TensorElementType
from tests import models
from tests.models import INT64, STRING, map_type, sequence_type, tensor_type


@pytest.mark.parametrize(
    ("declared", "text", "kind"),
    [
        (tensor_type(shape=["batch", 3, None]), "float32[batch, 3, ?]", "TENSOR"),
        (tensor_type(INT64, []), "int64[]", "TENSOR"),
        (tensor_type(STRING, None), "string[...]", "TENSOR"),
        (sequence_type(tensor_type(shape=[2])), "sequence<float32[2]>", "SEQUENCE"),
        (map_type(STRING), "map<string, float32[]>", "MAP"),
        (sequence_type(map_type()), "sequence<map<int64, float32[]>>", "SEQUENCE"),
        (
            helper.make_optional_type_proto(tensor_type(shape=[1])),
            "optional<float32[1]>",
            "OPTIONAL",
        ),
        (helper.make_sparse_tensor_type_proto(1, [4, 4]), "sparse float32[4, 4]", "SPARSE_TENSOR"),
    ],
)
def test_every_kind_of_value_is_described(open_model, declared, text, kind):
    inputs = [helper.make_value_info("v", declared), models.tensor("x")]
    model = models.build([models.node("Neg", ["x"], ["y"])], inputs, [models.tensor("y")])
    session = open_model(model)
    node = session.input_metadata["v"]
    assert (str(node), repr(node)) == (f"v: {text}", f"<NodeMetadata v: {text}>")
    assert node.value_type is OnnxValueType[kind]
    assert pickle.loads(pickle.dumps(node)) == node


def test_the_stock_runtime_knows_no_opaque_type(open_model):
    with pytest.raises(InvalidModelError, match=r"opaque\(a,b\) is not currently registered"):
        open_model(models.pass_through(TypeProto(opaque_type={"domain": "a", "name": "b"})))


def test_a_tensor_has_typed_fields(open_model):
    node = open_model(models.neg(["batch", 3, None])).input_metadata["x"]
    assert node.shape == ("batch", 3, None)
    assert (node.element_type, node.dtype) == (TensorElementType.FLOAT, np.float32)
    with pytest.raises(attrs.exceptions.FrozenInstanceError):
        node.shape = ()


def test_metadata_is_ordered_read_only_and_outlives_the_session(open_model):
    with open_model(models.accumulator()) as session:
        pass
    assert session.input_names == tuple(session.input_metadata) == ("x", "state_in")
    assert session.output_names == tuple(session.output_metadata) == ("y", "state_out")
    assert session.providers == ("CPUExecutionProvider",)
    with pytest.raises(TypeError):
        session.input_metadata["x"] = None
    assert pickle.loads(pickle.dumps(session.output_metadata)) == session.output_metadata


def test_model_metadata(open_model):
    model = models.linear(np.eye(2, dtype=np.float32))
    model.producer_name, model.domain, model.model_version = "maker", "org.example", 7
    model.doc_string, model.graph.doc_string = "red \x1b[31m", "gräph"
    helper.set_model_props(model, {"b": "2", "a": ""})
    metadata = open_model(model.SerializeToString()).model_metadata
    assert attrs.astuple(metadata, recurse=False) == (
        *("maker", "test", "org.example", "red \x1b[31m", "gräph", 7),
        {"a": "", "b": "2"},
    )
    assert "description: red \\x1b[31m\n" in str(metadata)
    assert hash(pickle.loads(pickle.dumps(metadata))) == hash(metadata)


def test_an_initializer_that_is_an_input_can_be_overridden(open_model):
    model = models.linear(np.eye(2, dtype=np.float32))
    model.graph.input.append(models.tensor("w", TensorProto.FLOAT, [2, 2]))
    session = open_model(model.SerializeToString())
    assert session.input_names == ("x",)
    assert str(session.overridable_initializer_metadata["w"]) == "w: float32[2, 2]"
    for _ in range(6):
        assert session.run({"x": [[1, 2]], "w": [[0, 1], [1, 0]]})[0].numpy().tolist() == [[2, 1]]
        assert session.run({"x": [[1, 2]]})[0].numpy().tolist() == [[1, 2]]
