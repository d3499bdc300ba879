"""The reader against the `onnx` package's parser, on whole and damaged files."""

import collections
import io
import tracemalloc

import numpy as np
import onnx
import pytest
from google.protobuf.message import DecodeError
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import helper, numpy_helper

from managed_ort import InvalidModelError
from managed_ort.graph.facts import facts_of
from managed_ort.model_file import reader, tags, wire
from managed_ort.model_file.reader import ModelFile, Node
from managed_ort.model_file.writer import field
from tests import models
from tests.support import SEEDED


def external(name):
    tensor = numpy_helper.from_array(np.zeros((2, 3), np.float32), name)
    tensor.external_data.add(key="location", value=f"{name}.bin")
    tensor.data_location = tensor.EXTERNAL
    return tensor


def with_tensors_everywhere():
    model = onnx.load_from_string(models.counter())
    model.graph.node[0].attribute[0].g.initializer.append(external("in_a_subgraph"))
    model.graph.initializer.append(external("initializer"))
    sparse = helper.make_sparse_tensor(external("values"), external("indices"), [9])
    model.graph.sparse_initializer.append(sparse)
    holder = models.node("Holder", ["a"], ["b"], domain="mine", one=external("one"), ints=[1, 300])
    holder.attribute.append(helper.make_attribute("many", [external("many")]))
    default = helper.make_attribute("default", external("default"))
    model.functions.append(helper.make_function("mine", "F", [], [], [holder], [], None, [default]))
    return model.SerializeToString()


SEEDS = [with_tensors_everywhere(), models.classifier(), models.counter(), models.accumulator()]


def as_bytes(text):
    return text if isinstance(text, bytes) else text.encode()


def theirs(data):
    model, nodes, tensors = onnx.ModelProto.FromString(data), collections.Counter(), []

    def visit_attribute(attribute):
        tensors.extend([attribute.t, *attribute.tensors])
        for sparse in attribute.sparse_tensor, *attribute.sparse_tensors:
            tensors.extend([sparse.values, sparse.indices])
        for graph in attribute.g, *attribute.graphs:
            visit_graph(graph)

    def visit_nodes(owner):
        for node in owner.node:
            domain = b"" if node.domain in ("", "ai.onnx") else as_bytes(node.domain) + b"."
            names = [tuple(map(as_bytes, side)) for side in (node.input, node.output)]
            nodes[domain + as_bytes(node.op_type), *names] += 1
            for attribute in node.attribute:
                visit_attribute(attribute)

    def visit_graph(graph):
        visit_nodes(graph)
        tensors.extend(graph.initializer)
        tensors.extend(
            part for each in graph.sparse_initializer for part in (each.values, each.indices)
        )

    visit_graph(model.graph)
    for function in model.functions:
        visit_nodes(function)
        for attribute in function.attribute_proto:
            visit_attribute(attribute)
    locations = {
        as_bytes({e.key: e.value for e in t.external_data}.get("location", ""))
        for t in tensors
        if t.data_location == t.EXTERNAL
    }
    stored = [(as_bytes(t.name), [n % 2**64 for n in t.dims]) for t in model.graph.initializer]
    nodes.pop((b"", (), ()), None)
    return nodes, locations - {b""}, stored


def ours(data):
    model = ModelFile(io.BytesIO(data))
    facts_of(model)
    parts = (part for part in model.walk() if isinstance(part, Node))
    nodes = collections.Counter((n.operator, tuple(n.inputs), tuple(n.outputs)) for n in parts)
    nodes.pop((b"", (), ()), None)  # which stands for a function's default attributes
    locations = {name.encode(errors="surrogateescape") for name in model.external_files()}
    return nodes, locations, [(t.name, list(t.shape)) for t in model.graph.initializers()]


@pytest.mark.parametrize("chunk", [24, 16_384])  # the first leaves nearly every field in the file
def test_a_damaged_model_gives_the_same_facts_or_our_error(monkeypatch, chunk):
    monkeypatch.setattr(wire, "_CHUNK", chunk)
    assert [ours(seed) for seed in SEEDS] == [theirs(seed) for seed in SEEDS]
    assert len(ours(SEEDS[0])[1]) == 7
    edits = st.tuples(
        st.integers(0, 999), st.binary(max_size=2), st.sampled_from([None, None, None, 0, 9])
    )
    outcomes = collections.Counter()

    @settings(max_examples=600, **SEEDED)
    @given(
        st.sampled_from(SEEDS),
        st.lists(edits, min_size=1, max_size=2),
        st.sampled_from([b"", *SEEDS]),
    )
    def compare(seed, changes, appended):
        data = bytearray(seed)
        for at, new, cut in changes:
            at %= len(data) - 10
            data[at : at + (len(new) if cut is None else cut)] = new
        data = bytes(data) + appended  # which protobuf merges into the first
        try:
            got = ours(data)
        except InvalidModelError:
            outcomes["refused"] += 1
            return
        try:
            assert got == theirs(data)
            outcomes["agreed"] += 1
        except DecodeError:  # the damage is in a part that we skip, and the runtime will refuse it
            pass

    compare()
    assert min(outcomes["refused"], outcomes["agreed"]) > 50


class CountingFile(io.BytesIO):
    read_bytes = 0

    def read(self, size):
        self.read_bytes += size
        return super().read(size)


@pytest.mark.parametrize(
    "make",
    [
        lambda: models.forest(trees=100),
        lambda: models.linear(np.ones((2000, 1000), "f")).SerializeToString(),
    ],
    ids=["forest", "weights"],
)
def test_weights_and_lists_are_skipped(make):
    file = CountingFile(make())
    tracemalloc.start()
    model = ModelFile(file)
    assert (facts_of(model).steered_by, model.external_files()) == ([], [])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert max(file.read_bytes, peak) < 600_000 < len(file.getbuffer()) / 5


@pytest.mark.parametrize("pattern", [b"\0", b"\xff", b"\x08\x01", b"\x3a\x02\x0a\x00"])
def test_a_large_file_of_nonsense_is_refused_from_its_start(monkeypatch, pattern):
    monkeypatch.setattr(reader, "_MOST_MODEL_FIELDS", 1000)
    with pytest.raises(InvalidModelError, match="not an ONNX model"):
        ModelFile(file := CountingFile(pattern * 3_000_000))
    assert file.read_bytes < 100_000


def test_subgraphs_nested_past_the_limit_are_refused():
    def field(number, contents):
        return bytes([number << 3 | 2, len(contents) & 127 | 128, len(contents) >> 7]) + contents

    graph = b""
    for _ in range(900):
        graph = field(1, field(4, b"Loop") + field(5, field(6, graph)))
    with pytest.raises(InvalidModelError, match="nested more than 64 deep"):
        list(ModelFile(io.BytesIO(field(7, graph))).walk())


def test_a_tensor_in_two_pieces_cannot_hide_an_external_file():
    named = onnx.TensorProto()
    named.external_data.add(key="location", value="secret")
    marked = onnx.TensorProto(data_location=onnx.TensorProto.EXTERNAL)
    pieces = [onnx.AttributeProto(t=piece).SerializeToString() for piece in (named, marked)]
    node = field(tags.NODE_ATTRIBUTE, b"".join(pieces))
    model = field(tags.MODEL_GRAPH, field(tags.GRAPH_NODE, node))
    merged = onnx.load_from_string(model).graph.node[0].attribute[0].t
    assert onnx.external_data_helper.uses_external_data(merged)
    with pytest.raises(InvalidModelError):
        ModelFile(io.BytesIO(model)).external_files()
