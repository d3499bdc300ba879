"""A lifted ZipMap against the runtime's own, and `as_table`."""

import asyncio

import numpy as np
import onnx
import pytest

from managed_ort import (
    InvalidArgumentError,
    InvalidModelError,
    InvalidTypeError,
    NativeOrtValueCollectionOwner,
    OnnxValueType,
    SessionOptions,
    live_handles,
)
from managed_ort.loading.runtime_model import prepare_for_runtime
from managed_ort.loading.source import read_source
from tests import models
from tests.models import node, tensor
from tests.support import WARM, address, official

LABELS = [[0, 1, 2], [5, -1, 3], [7, 2, 7], ["a", "b", "c"], ["é", "Z", "a\0"], ["b", "a", "b"]]


def numbers(*shape, start=0):
    return np.arange(start, start + np.prod(shape), dtype=np.float32).reshape(shape)


def is_lifted(maps):
    """With sorted labels, a lifted ZipMap's table is a view. The runtime's maps are copied."""
    return np.shares_memory(maps.as_table()[1], maps.as_table()[1])


def items(maps):
    return [list(each.items()) for each in maps]


@pytest.mark.parametrize("labels", LABELS, ids=str)
@pytest.mark.parametrize("shape", [(3,), (0, 3), (1, 3), (2, 3), (40, 3)], ids=str)
def test_it_gives_the_runtimes_maps_on_every_path(open_model, brief_runs, labels, shape):
    model = models.zip_map(labels)
    session, theirs = open_model(model), official(model)
    for turn in range(WARM):
        feed = {"x": numbers(*shape, start=turn)}
        (maps,), (wanted,) = session.run(feed), theirs.run(None, feed)
        if wanted and labels == sorted(labels):
            assert is_lifted(maps)
        feed["x"][...] = -1  # which the result must not share
        keys, scores = maps.as_table()
        assert keys == tuple(sorted(set(labels)))
        assert (scores.dtype, scores.shape) == (np.float32, (len(wanted), len(keys)))
        assert items(maps.to_python()) == items(wanted)
        assert items(row.as_map() for row in maps.as_sequence()) == items(wanted)
        assert [list(zip(keys, row, strict=True)) for row in scores.tolist()] == items(wanted)
        del maps, scores


@pytest.mark.parametrize("value_shape", [None, [], ["n"], "untyped"])
def test_the_metadata_is_the_runtimes(open_model, tmp_path, value_shape):
    model = onnx.load_from_string(models.classifier(("a", "b")))
    declared = model.graph.output[1]
    if value_shape == "untyped":
        declared.ClearField("type")
    else:
        values = declared.type.sequence_type.elem_type.map_type.value_type
        values.CopyFrom(models.tensor_type(shape=value_shape))
        model.graph.value_info.append(declared)
    lifted, kept = open_model(model), open_model(model, optimized_model_path=tmp_path / "m.onnx")
    assert list(lifted.output_metadata.items()) == list(kept.output_metadata.items())
    results = [each.run({"x": numbers(1, 4)})[1] for each in (lifted, kept)]
    assert [is_lifted(each) for each in results] == [True, False]
    assert len({(repr(each), each.shape, each.dtype) for each in results}) == 1
    np.testing.assert_equal(*(each.as_table() for each in results))


@pytest.mark.parametrize("shape", [(), (2,), (2, 4), (1, 1, 3), (0, 2)], ids=str)
def test_scores_of_the_wrong_shape_are_refused(open_model, shape):
    with pytest.raises(InvalidArgumentError, match="ZipMap takes rows of 3 scores"):
        open_model(models.zip_map([0, 1, 2])).run({"x": np.zeros(shape, np.float32)})


def test_what_the_runtime_refuses_stays_refused(open_model):
    doubles = models.zip_map([0], before=[node("Cast", ["x"], ["scores"], to=11)])
    other_keys = onnx.load_from_string(models.zip_map([0]))
    other_keys.graph.output[0].type.sequence_type.elem_type.map_type.key_type = models.STRING
    read_again = onnx.load_from_string(models.zip_map([0]))
    read_again.graph.node.append(node("Identity", ["maps"], ["copy"]))
    for model in doubles, other_keys, read_again:
        with pytest.raises(InvalidModelError, match="Type Error"):
            open_model(model)


def test_scores_that_are_also_an_output_or_read_by_another_node(open_model, brief_runs):
    steps = [node("Neg", ["x"], ["scores"]), node("Abs", ["scores"], ["size"])]
    model = models.zip_map([0, 1], None, steps, [tensor(n, shape=None) for n in ("scores", "size")])
    session = open_model(model)
    for _ in range(WARM):
        maps, scores, size = session.run({"x": numbers(1, 2, start=1)})
        assert (scores.numpy().tolist(), size.numpy().tolist()) == ([[-1, -2]], [[1, 2]])
        scores.numpy()[...] = 9
        assert maps.to_python() == [{0: -1, 1: -2}]
        del maps, scores, size


def test_many_labels_and_labels_that_are_not_text(open_model):
    labels = [f"class {number:05}" for number in range(3000)]  # a node that stays in the file
    (maps,) = open_model(models.zip_map(labels)).run({"x": numbers(9, 3000)})
    assert is_lifted(maps)
    assert maps.to_python()[8]["class 02999"] == 26_999
    with pytest.raises(InvalidArgumentError, match="not UTF-8"):
        open_model(models.zip_map([b"\xff"])).run({"x": [[1]]})[0].to_python()


def test_a_large_forest_scores_the_same_without_its_hit_rates(open_model):
    model, feed = models.forest(trees=2, zipped=True), {"x": numbers(9, 8) / 72}
    assert open_model(model).run(feed)[0].to_python() == official(model).run(None, feed)[0]
    assert len(prepare_for_runtime(read_source(model, SessionOptions())).data) < 0.9 * len(model)


@pytest.mark.parametrize("rows", [1, 2, 5000])
def test_the_table_is_a_view_that_later_runs_never_change(open_model, brief_runs, rows):
    session, kept = open_model(models.zip_map([0, 1, 2])), []
    for turn in range(4 * WARM):
        with session.run({"x": numbers(rows, 3, start=turn)}) as results:
            scores = results[0].as_table()[1]
            assert address(scores) == address(results[0].as_table()[1])
            if turn >= WARM and turn % 2:
                kept.append((turn, scores[-1:]))
            del scores
    session.close()
    assert live_handles()["value"] == len(kept)
    for turn, last in kept:
        assert last.tolist() == numbers(rows, 3, start=turn)[-1:].tolist()


@pytest.mark.parametrize("labels", [[2, 1], ["b", "a"]], ids=str)
@pytest.mark.parametrize("rows", [0, 1, 3])
def test_it_can_be_taken_and_passed_on(open_model, brief_runs, labels, rows):
    session = open_model(models.zip_map(labels))
    row_type = models.map_type(models.STRING if "a" in labels else models.INT64)
    of_maps, of_a_map = (
        open_model(models.pass_through(each)) for each in (models.sequence_type(row_type), row_type)
    )
    for turn in range(WARM):
        scores = numbers(rows, 2, start=turn)
        wanted = [dict(zip(labels, row, strict=True)) for row in scores.tolist()]
        with session.run({"x": scores}) as results:
            assert of_maps.run({"x": results["maps"]})[0].to_python() == wanted
            value = results.take("maps")
        assert (value.value_type, len(value)) == (OnnxValueType.SEQUENCE, rows)
        assert [of_a_map.run({"x": value[at]})[0].as_map() for at in range(rows)] == wanted
        with NativeOrtValueCollectionOwner(value) as owner:
            assert owner.value.to_python() == wanted


def test_other_ways_to_run(open_model, brief_runs):
    session, feed = open_model(models.classifier()), {"x": numbers(2, 4)}
    wanted = official(models.classifier()).run(["probabilities"], feed)[0]
    label = np.empty(2, np.int64)

    async def waiting():
        return [(await session.run_async(feed))[1].to_python() for _ in range(WARM)]

    with session.create_io_binding() as binding:
        binding.bind_input("x", feed["x"])
        for _ in range(WARM):
            assert binding.run()[1].to_python() == wanted
            assert session.run(feed, out={"label": label})[1].to_python() == wanted
            assert session.run(feed, ["probabilities"], timeout=9)[0].to_python() == wanted
            with pytest.raises(InvalidTypeError, match="only numeric tensors"):
                session.run(feed, out={"label": label, "probabilities": numbers(2, 3)})
    assert asyncio.run(waiting()) == [wanted] * WARM


def test_any_sequence_of_maps_with_equal_keys_is_a_table(open_model):
    session = open_model(models.pass_through(models.sequence_type(models.map_type())))
    keys, values = session.run({"x": [{2: 1, 1: 2}, {1: 3, 2: 4}]})[0].as_table()
    assert (keys, values.tolist()) == ((1, 2), [[2, 1], [3, 4]])
    with pytest.raises(InvalidArgumentError, match="only one of maps 0 and 1 has 2, 3"):
        session.run({"x": [{1: 1, 2: 2}, {1: 3, 3: 4}]})[0].as_table()
    for model, data in (models.neg(), [1]), (models.pass_through(models.sequence_type()), [[1]]):
        with pytest.raises(InvalidTypeError, match="expected a sequence"):
            open_model(model).run({"x": data})[0].as_table()
