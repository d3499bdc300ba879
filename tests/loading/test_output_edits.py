"""`extra_outputs` and lifted ZipMaps, which both give the runtime other bytes than the file's."""

import multiprocessing
import pickle

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from managed_ort import (
    InferenceSession,
    InvalidArgumentError,
    InvalidModelError,
    SessionOptions,
    compile_model,
)
from managed_ort.loading.source import read_source
from tests import models
from tests.models import node, tensor
from tests.support import isolated, linux_only, needs_symlinks, official

FEED = {"x": [[1, 2]]}
WANTED = {"maps": [{"a": -3, "b": -3}], "hidden": [[3, 3]]}


def model():
    """hidden = x @ w, and the ZipMap reads hidden * k. The constant `k` is inside a branch."""
    constant = numpy_helper.from_array(models.floats(-1, -1), "k")
    branch = helper.make_graph(
        [node("Constant", [], ["k"], value=constant)], "b", [], [tensor("k")]
    )
    steps = [
        node("MatMul", ["x", "w"], ["hidden"]),
        node("If", ["yes"], ["sign"], then_branch=branch, else_branch=branch),
        node("Mul", ["hidden", "sign"], ["scores"]),
    ]
    proto = onnx.load_from_string(models.zip_map(["a", "b"], ["n", 2], steps))
    yes = helper.make_tensor("yes", onnx.TensorProto.BOOL, [], [True])
    proto.graph.initializer.extend([numpy_helper.from_array(np.ones((2, 2), "f"), "w"), yes])
    return proto


@pytest.fixture
def path(tmp_path):
    (tmp_path / "snapshot").mkdir()
    file = tmp_path / "snapshot" / "m.onnx"
    external = {"location": "weights.bin", "size_threshold": 0, "convert_attribute": True}
    onnx.save(model(), file, save_as_external_data=True, **external)
    return file


def plain(results):
    return {name: np.asarray(value).tolist() for name, value in results.to_dict().items()}


def is_lifted(session):
    table = session.run(FEED)["maps"]
    return np.shares_memory(table.as_table()[1], table.as_table()[1])


def test_any_tensor_of_the_main_graph_becomes_an_output(open_model):
    session = open_model(model(), extra_outputs=["scores", "w", "x", "maps", "hidden", "w"])
    assert session.output_names == ("maps", "scores", "w", "x", "hidden")
    assert str(session.output_metadata["hidden"]) == "hidden: float32[n, 2]"
    for _ in range(6):
        results = session.run(FEED)
        assert plain(results) == WANTED | FEED | {"scores": [[-3, -3]], "w": [[1, 1], [1, 1]]}
        results["w"].numpy()[...] = 7  # which must not be the session's own weights


def test_a_name_that_cannot_be_an_output(open_model, tmp_path):
    for name, cause in ("Hiden", "did you mean 'hidden'"), ("k", "inside a subgraph"), ("", "''"):
        with pytest.raises(InvalidArgumentError, match=f"extra_outputs: .*{cause}"):
            open_model(model(), extra_outputs=name)
    open_model(model(), optimized_model_path=tmp_path / "m.ort")
    with pytest.raises(InvalidArgumentError, match="ONNX format"):
        open_model(tmp_path / "m.ort", extra_outputs="hidden")


def test_external_data_and_the_file_stay_as_they_are(open_model, path):
    before = {file: file.read_bytes() for file in path.parent.iterdir()}
    for source, folder in (path, None), (path.read_bytes(), path.parent):
        session = open_model(source, extra_outputs="hidden", external_data_dir=folder)
        assert plain(session.run(FEED)) == WANTED
    assert open_model(path).files == (path, path.with_name("weights.bin"))
    assert {file: file.read_bytes() for file in path.parent.iterdir()} == before
    with pytest.raises(InvalidModelError, match="external_data_dir"):
        open_model(path.read_bytes(), extra_outputs="hidden")


def link(file, target):
    target.parent.mkdir(exist_ok=True)
    file.replace(target)
    file.symlink_to(target)


@needs_symlinks
def test_a_hubs_links_are_followed_and_no_others(open_model, path, tmp_path):
    link(path, tmp_path / "blobs" / "1")
    link(path.with_name("weights.bin"), tmp_path / "blobs" / "2")
    for cache in None, tmp_path / "cache":
        assert plain(open_model(path, extra_outputs="hidden", cache_dir=cache).run(FEED)) == WANTED
    link(tmp_path / "blobs" / "2", tmp_path / "private" / "secret")
    with pytest.raises(InvalidModelError, match=r"weights\.bin"):
        open_model(path, extra_outputs="hidden")


def test_a_warm_cache_does_not_parse_the_model(open_model, tmp_path, monkeypatch):
    path = models.save_external(model(), tmp_path / "m.onnx")
    options = [{"extra_outputs": names, "cache_dir": tmp_path / "c"} for names in ([], ["hidden"])]
    cold = [open_model(path, **each) for each in options]
    monkeypatch.delattr("managed_ort.loading.source.ModelFile")
    warm = [open_model(path, **each) for each in options]
    assert [each.output_metadata for each in warm] == [each.output_metadata for each in cold]
    assert [plain(each.run(FEED)) for each in warm] == [{"maps": WANTED["maps"]}, WANTED]
    assert all(map(is_lifted, warm))


def test_a_pickled_session(open_model, path):
    with pickle.loads(pickle.dumps(open_model(path, extra_outputs="hidden"))) as twin:
        assert plain(twin.run(FEED)) == WANTED


@linux_only
@pytest.mark.parametrize("cached", [False, True])
@isolated
def test_a_forked_child(path, cached):
    options = SessionOptions(
        extra_outputs="hidden", cache_dir=path.parent / "c" if cached else None
    )

    def check():
        assert plain(session.run(FEED)) == WANTED
        assert is_lifted(session)

    with InferenceSession(path, options) as session:
        child = multiprocessing.get_context("fork").Process(target=check)
        child.start()
        child.join()
        assert child.exitcode == 0


def test_a_file_that_we_write_keeps_its_zip_map(open_model, tmp_path):
    compile_model(model(), tmp_path / "a.onnx", SessionOptions(extra_outputs="hidden"))
    session = open_model(model(), extra_outputs="hidden", optimized_model_path=tmp_path / "b.onnx")
    assert plain(session.run(FEED)) == WANTED
    for name in "a.onnx", "b.onnx":
        maps, hidden = official(tmp_path / name).run(None, {"x": np.float32(FEED["x"])})
        assert {"maps": maps, "hidden": hidden.tolist()} == WANTED
        assert is_lifted(open_model(tmp_path / name))


def test_a_cache_that_is_an_extra_output_is_not_overwritten():
    graph = (
        "(float[1,4,2] past, float[1,1,2] new) => (present) {present = TensorScatter(past, new)}"
    )
    for names, caches in ([], ["past"]), (["past"], []):
        source = read_source(models.parse(graph, 24), SessionOptions(extra_outputs=names))
        assert list(source.analysis.facts.in_place) == caches


def test_a_sparse_tensor_as_an_extra_output(open_model):
    parts = numpy_helper.from_array(models.floats(5), "s"), numpy_helper.from_array(np.array([1]))
    sparse = models.proto([node("Neg", ["s"], ["y"])], [], [models.tensor("y", shape=[2, 2])])
    sparse.graph.sparse_initializer.append(value := helper.make_sparse_tensor(*parts, [2, 2]))
    sparse.graph.node.append(node("Constant", [], ["c"], sparse_value=value))
    results = open_model(sparse, extra_outputs=["s", "c"]).run({})
    assert [results[name].numpy().tolist() for name in "sc"] == [[[0, 5], [0, 0]]] * 2
