import collections
import io
import mmap
import pickle
import tracemalloc

import attrs
import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import TensorProto, helper, numpy_helper

from managed_ort import InvalidModelError, ModelInfo, ModelNotFoundError, OnnxValueType
from tests import models, real_models
from tests.support import SEEDED, python

BITS = {"INT4": 4, "UINT4": 4, "FLOAT4E2M1": 4, "INT2": 2, "UINT2": 2}


def type_of(declared):
    """A TypeProto in the form that `form_of` gives."""
    kind = declared.WhichOneof("value")
    inner = getattr(declared, kind) if kind else None
    if kind in ("tensor_type", "sparse_tensor_type"):
        sizes = tuple(
            each.dim_value
            if each.HasField("dim_value") and each.dim_value >= 0
            else each.dim_param or None
            for each in inner.shape.dim
        )
        return TensorProto.DataType.Name(inner.elem_type), sizes if inner.HasField(
            "shape"
        ) else None
    if kind == "map_type":
        return TensorProto.DataType.Name(inner.key_type), type_of(inner.value_type)
    return kind and (kind.removesuffix("_type"), type_of(inner.elem_type))


def form_of(node):
    if node.contained:
        return node.key_type.name if node.key_type else str(node.value_type), form_of(
            node.contained
        )
    return None if node.element_type is None else (node.element_type.name, node.shape)


def everything_in(owner):
    """The nodes and tensors of a graph or function, and of its subgraphs."""
    yield from getattr(owner, "initializer", ())
    for node in owner.node:
        yield node
        for attribute in node.attribute:
            yield from [attribute.t] * attribute.HasField("t") + [*attribute.tensors]
            for graph in attribute.g, *attribute.graphs:
                yield from everything_in(graph)


def bytes_in(tensor):
    if tensor.data_type == TensorProto.STRING:
        return sum(map(len, tensor.string_data))
    if bits := BITS.get(TensorProto.DataType.Name(tensor.data_type)):
        return (int(np.prod(tensor.dims)) * bits + 7) // 8
    return numpy_helper.to_array(tensor).nbytes


def check_against_onnx(model, source=None):
    info, graph = ModelInfo.read(source or model), model.graph
    found = [each for owner in (graph, *model.functions) for each in everything_in(owner)]
    nodes = [each for each in found if isinstance(each, onnx.NodeProto)]
    tensors = [each for each in found if isinstance(each, TensorProto)]
    stored = [tensor.name for tensor in graph.initializer]
    given = [each for each in graph.input if each.name not in stored]
    for ours, theirs in (info.input_metadata, given), (info.output_metadata, graph.output):
        assert [(name, form_of(node)) for name, node in ours.items()] == list(
            {each.name: type_of(each.type) for each in theirs}.items()
        )
    assert info.ir_version == model.ir_version
    assert info.opsets == {each.domain: each.version for each in model.opset_import}
    assert info.operators == collections.Counter(
        f"{node.domain}.{node.op_type}".lstrip(".") for node in nodes
    )
    assert info.parameter_count == sum(int(np.prod(tensor.dims)) for tensor in tensors)
    assert info.weight_bytes == sum(map(bytes_in, tensors))
    made = {name: node.op_type for node in graph.node for name in node.output if name}
    assert [(name, each.split(".")[-1]) for name, each in info.producers.items()] == [*made.items()]
    assert set(info.tensor_names) == {*stored, *made, *(each.name for each in graph.input)}
    assert info.model_metadata.producer_name == model.producer_name
    assert info.model_metadata.custom_metadata == {p.key: p.value for p in model.metadata_props}
    return info


@pytest.mark.network
@pytest.mark.parametrize(
    "find",
    [
        real_models.minilm,
        lambda: real_models.minilm("onnx/model_quantized.onnx"),
        real_models.piper,
        real_models.silero,
        lambda: real_models.sample("logreg_iris.onnx"),
    ],
    ids=["minilm", "quantized", "piper", "silero", "iris"],
)
def test_a_real_model_agrees_with_the_onnx_package(find):
    assert check_against_onnx(onnx.load(find()), find()).file_bytes == find().stat().st_size


def described():
    kinds = [
        models.sequence_type(models.map_type(models.STRING)),
        helper.make_optional_type_proto(
            models.tensor_type(TensorProto.BFLOAT16, ["n", None, -1, 0])
        ),
        helper.make_sparse_tensor_type_proto(models.FLOAT, [4, 4]),
    ]
    values = [helper.make_value_info(f"v{at}", kind) for at, kind in enumerate(kinds)]
    weights = {"w": models.floats(1), "words": np.array(["é", "ab"], object)}
    model = models.proto([], [*values, models.tensor("w", shape=[1])], values, weights)
    model.model_version, model.domain, model.doc_string, model.graph.doc_string = -3, "d", "m", "g"
    helper.set_model_props(model, {"b": "2", "a": "1"})
    return model


def test_it_reports_what_a_session_does_and_is_frozen_data(open_model):
    info, session = check_against_onnx(described()), open_model(described())
    for name in "input", "output", "overridable_initializer", "model":
        assert getattr(info, f"{name}_metadata") == getattr(session, f"{name}_metadata")
    assert pickle.loads(pickle.dumps(info)) == info
    with pytest.raises(attrs.exceptions.FrozenInstanceError):
        info.ir_version = 3


def test_the_indices_of_a_sparse_initializer_are_no_tensor_of_the_graph():
    ends = [models.tensor("at", models.INT64)], [models.tensor("y")]
    for name in "at", "w_indices":
        model = models.proto([models.node("Gather", ["w", "at"], ["y"])], *ends)
        parts = map(numpy_helper.from_array, [models.floats(1), np.array([3])], ["w", name])
        model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [4]))
        info = ModelInfo.read(model)
        assert (list(info.input_metadata), info.tensor_names) == (["at"], ("at", "w", "y"))


def test_a_model_that_cannot_load(tmp_path):
    model = models.linear(np.ones((3, 5), np.float16))
    model.ir_version, model.opset_import[0].version = 99, 77
    model.graph.node[0].domain = "mine"
    model.graph.output[0].ClearField("type")
    model.graph.input[0].type.tensor_type.elem_type = 99
    path = models.save_external(model, tmp_path / "m.onnx")
    (tmp_path / "weights.bin").unlink()
    info = ModelInfo.read(path)
    assert (info.ir_version, info.opsets[""], info.operators) == (99, 77, {"mine.MatMul": 1})
    assert (info.parameter_count, info.weight_bytes, info.external_files) == (
        15,
        30,
        ("weights.bin",),
    )
    assert info.output_metadata["y"].value_type is OnnxValueType.UNKNOWN
    assert str(info.input_metadata["x"]) == "x: undefined[batch, 3]"


def test_no_kind_of_source_has_its_weights_copied(tmp_path):
    data = models.linear(np.ones((2000, 1000), np.float32)).SerializeToString()
    (path := tmp_path / "m.onnx").write_bytes(data)
    wanted = ModelInfo.read(data)
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
        for source in path, str(path), data, bytearray(data), io.BytesIO(data), file, mapped:
            tracemalloc.start()
            info, peak = ModelInfo.read(source), tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            assert info == wanted
            assert peak < 500_000
        assert file.tell() == 0


def test_an_ort_file_is_described_through_a_session(open_model, tmp_path):
    session = open_model(models.classifier(), optimized_model_path=tmp_path / "m.ort")
    info = ModelInfo.read(tmp_path / "m.ort")
    assert list(info.output_metadata) == ["label", "probabilities"]
    assert (info.input_metadata, info.ir_version, info.operators) == (
        session.input_metadata,
        None,
        {},
    )


def test_what_is_no_model_is_refused(tmp_path):
    cut, tensor = models.neg()[:-9], numpy_helper.from_array(np.ones(1)).SerializeToString()
    for contents, cause in (
        (b"", "empty"),
        (b"<html>", "web page"),
        (cut, "truncated"),
        (tensor, "not"),
    ):
        with pytest.raises(InvalidModelError, match=cause):
            ModelInfo.read(contents)
    endless = models.linear(np.ones((1, 1)))
    endless.graph.initializer[0].dims.extend([2**62] * 999)
    with pytest.raises(InvalidModelError, match="damaged"):
        ModelInfo.read(endless)
    with pytest.raises(ModelNotFoundError):
        ModelInfo.read(tmp_path / "absent.onnx")


@settings(max_examples=200, **SEEDED)
@given(st.integers(0, 9999), st.binary(min_size=1, max_size=2))
def test_a_damaged_model_is_described_or_gets_our_error(at, new):
    data = bytearray(described().SerializeToString() + models.counter())
    data[at % len(data) : at % len(data) + len(new)] = new
    try:
        info = ModelInfo.read(data)
    except InvalidModelError:
        return
    assert repr(info).isprintable()


@pytest.mark.isolated
def test_it_starts_no_runtime():
    script = """if True:
        import sys, managed_ort
        print(*managed_ort.ModelInfo.read(sys.stdin.buffer.read()).input_metadata)
    """
    no_runtime = {"MANAGED_ORT_LIBRARY": "absent.so"}
    assert python("-c", script, stdin=models.neg(), env=no_runtime) == "x\n"
