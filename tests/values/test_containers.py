"""Sequences, maps and optionals."""

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper

from managed_ort import InvalidArgumentError, InvalidTypeError, OnnxValueType, OrtValue
from tests import models
from tests.models import FLOAT, INT64, STRING, floats, map_type, node, sequence_type, tensor_type
from tests.support import WARM, official

OPTIONAL = helper.make_optional_type_proto


def lists(value):
    if isinstance(value, list):
        return [lists(item) for item in value]
    return value.tolist() if isinstance(value, np.ndarray) else value


@pytest.mark.parametrize(
    ("declared", "data"),
    [
        (sequence_type(), [[1.0], [[2.0, 3.0]], []]),
        (sequence_type(), []),
        (sequence_type(tensor_type(STRING)), [["a"], ["b\0", ""]]),
        (map_type(INT64, FLOAT), {3: 0.5, -1: 2.0}),
        (map_type(INT64, FLOAT), {}),
        (map_type(STRING, INT64), {"b": 2**60, "é\0": 1}),
        (map_type(STRING, STRING), {"k": "v"}),
        (map_type(INT64, TensorProto.DOUBLE), {1: 0.1}),
        (sequence_type(map_type(STRING)), [{"a": 1.0}, {"b": 2.0, "c": 3.0}]),
        (OPTIONAL(tensor_type()), [1.0]),
        (OPTIONAL(sequence_type()), [[1.0]]),
    ],
)
def test_plain_data_round_trips(open_model, declared, data):
    session = open_model(models.pass_through(declared))
    for _ in range(WARM):
        first = session.run({"x": data})
        assert lists(first[0].to_python()) == lists(session.run(first)[0].to_python()) == data


def test_values_are_built_and_indexed():
    sequence = OrtValue.sequence([OrtValue.from_numpy(floats(n)) for n in range(3)])
    assert (sequence.value_type, len(sequence), sequence.shape) == (OnnxValueType.SEQUENCE, 3, None)
    assert [member.numpy()[0] for member in sequence] == [0, 1, 2]
    assert sequence[-1].numpy() == 2
    maps = OrtValue.sequence([OrtValue.map({"b": 0.5, "a": 1})])
    assert maps.to_python() == [{"a": 1, "b": 0.5}]
    assert OrtValue.map({1: 0.1}, np.float64).to_python() == {1: 0.1}
    with pytest.raises(InvalidTypeError, match="expected a sequence, got map"):
        len(maps[0])
    with pytest.raises(InvalidTypeError, match="to_python"):
        maps.numpy()


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: OrtValue.sequence([]), "empty sequence"),
        (lambda: OrtValue.sequence([OrtValue.sequence([OrtValue.empty(1, "f")])]), "maps only"),
        (lambda: OrtValue.sequence([OrtValue.empty(1, "f"), OrtValue.map({1: 1.0})]), "element 0"),
        (lambda: OrtValue.sequence([OrtValue.empty(3, ml_dtypes.int4)]), "sub-byte"),
        (lambda: OrtValue.sequence([OrtValue.map({1: "a"})]), "float32 values"),
        (lambda: OrtValue.map({}), "no key type"),
        (lambda: OrtValue.map({1.5: 1}), "all int or all str"),
        (lambda: OrtValue.map({"a": 1, 2: 1}), "keys"),
        (lambda: OrtValue.map({"a": 1, b"a": 2}), "same key"),
        (lambda: OrtValue.map({1: [1, 2]}), "single numbers"),
        (lambda: OrtValue.map({1: 1}, np.int8), "not int8"),
    ],
)
def test_what_the_c_api_cannot_build_is_refused(make, cause):
    with pytest.raises(InvalidArgumentError, match=cause):
        make()


def test_a_wrong_container_is_named(open_model):
    session = open_model(models.pass_through(sequence_type()))
    with pytest.raises(InvalidTypeError, match=r"input 'x': element 1: expected float32"):
        session.run({"x": [floats(1), np.ones(1)]})
    with pytest.raises(InvalidTypeError, match=r"input 'x': expected sequence<.*ndarray"):
        session.run({"x": floats(1)})
    with pytest.raises(InvalidArgumentError, match=r"int64.*float"):
        session.run({"x": OrtValue.sequence([OrtValue.empty(1, np.int64)])})


@pytest.mark.parametrize("inner", [tensor_type(), sequence_type()])
@pytest.mark.parametrize("make", [models.identity, models.pass_through])
def test_an_optional_may_be_none_or_omitted(open_model, inner, make):
    session = open_model(make(OPTIONAL(inner)))
    for _ in range(WARM):
        empty = session.run({"x": None})[0]
        assert empty.value.value_type is OnnxValueType.OPTIONAL
        for feed in {}, {"x": empty}, {"x": None}:
            assert session.run(feed)[0].to_python() is None
        assert lists(session.run({"x": [[1]]})[0].to_python()) == [[1]]


@pytest.mark.parametrize("labels", [(5, 1, 3), ("b", "a")])
def test_a_classifier_gives_the_official_maps(open_model, labels):
    model = models.classifier(labels)
    feed = {"x": np.random.default_rng(0).random((50, 4), np.float32)}
    got = [lists(output.to_python()) for output in open_model(model).run(feed)]
    assert got == lists(official(model).run(None, feed))


def sequence_from(*nodes, **constants):
    output = helper.make_value_info("y", sequence_type())
    return models.build(nodes, [models.tensor("x")], [output], constants)


def branch(name):
    return helper.make_graph([node("Identity", ["x"], [name])], name, [], [models.tensor(name)])


def wrapping(*nodes, **constants):
    return models.build(nodes, [models.tensor("x")], [models.tensor("y")], constants)


def looping(times):
    go, carried = models.tensor("go", TensorProto.BOOL, []), models.tensor("v")
    body = helper.make_graph(
        [node("Identity", ["v"], ["w"])],
        "body",
        [models.tensor("i", INT64, []), go, carried],
        [go, models.tensor("w")],
    )
    return wrapping(node("Loop", ["n", "", "x"], ["y"], body=body), n=np.array(times))


# Each model hands on its input, and says whether that is a sequence.
HANDING_ON = {
    "tensor": (models.pass_through(tensor_type()), False),
    "identity": (models.identity(tensor_type()), False),
    "optional": (models.pass_through(OPTIONAL(tensor_type())), False),
    "optional identity": (models.identity(OPTIONAL(tensor_type())), False),
    "dropout": (wrapping(node("Dropout", ["x"], ["y"])), False),
    "reshape": (wrapping(node("Reshape", ["x", "s"], ["y"]), s=np.array([-1])), False),
    "unwrapped": (
        wrapping(node("Optional", ["x"], ["o"]), node("OptionalGetElement", ["o"], ["y"])),
        False,
    ),
    "if": (
        wrapping(
            node("Size", ["x"], ["n"]),
            node("Cast", ["n"], ["c"], to=TensorProto.BOOL),  # or the optimiser removes the branch
            node("If", ["c"], ["y"], then_branch=branch("a"), else_branch=branch("b")),
        ),
        False,
    ),
    "empty loop": (looping(0), False),
    "loop": (looping(2), False),
    "wrapped": (
        models.build(
            [node("Optional", ["x"], ["y"])],
            [models.tensor("x")],
            [helper.make_value_info("y", OPTIONAL(tensor_type()))],
        ),
        False,
    ),
    "construct": (sequence_from(node("SequenceConstruct", ["x"], ["y"])), False),
    "insert": (
        sequence_from(node("SequenceEmpty", [], ["e"]), node("SequenceInsert", ["e", "x"], ["y"])),
        False,
    ),
    "split": (sequence_from(node("SplitToSequence", ["x", "n"], ["y"]), n=np.array(10**7)), False),
    "sequence": (models.pass_through(sequence_type()), True),
    "sequence identity": (models.identity(sequence_type()), True),
    "optional sequence": (models.pass_through(OPTIONAL(sequence_type())), True),
}


@pytest.mark.parametrize("size", [2, 2_000_000])
@pytest.mark.parametrize("name", HANDING_ON)
def test_no_result_aliases_an_input(open_model, name, size):
    model, in_sequence = HANDING_ON[name]
    session, given, kept = open_model(model), np.zeros(size, np.float32), []
    for turn in range(WARM):
        given[:] = turn
        kept.append(session.run({"x": [given] if in_sequence else given})[0])
    given[:] = -1
    session.close()
    assert [np.unique(output.to_python()).tolist() for output in kept] == [[n] for n in range(WARM)]


@pytest.mark.parametrize(
    "name", ["tensor", "identity", "dropout", "reshape", "unwrapped", "if", "empty loop", "loop"]
)
def test_a_handed_on_input_fills_its_buffer(open_model, name):
    session, out = open_model(HANDING_ON[name][0]), floats(0, 0)
    result = session.run({"x": floats(1, 2)}, out={session.output_names[0]: out})[0]
    assert out.tolist() == result.numpy().tolist() == [1, 2]
    with session.prepare({"x": floats(1, 2)}) as step:
        for turn in range(WARM):
            step.inputs["x"][0] = turn
            step.run()
            assert step.outputs[session.output_names[0]].tolist() == [turn, 2]


@pytest.mark.parametrize("size", [2, 2_000_000])
def test_a_constant_output_is_not_the_models_own_memory(open_model, size):
    session = open_model(models.build([], [], [models.tensor("w")], {"w": np.ones(size, "f")}))
    for _ in range(WARM):
        view = session.run({})[0].numpy()
        assert view.min() == 1
        view[:] = 0
        del view
