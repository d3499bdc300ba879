import gzip
import io
import mmap
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from managed_ort import (
    InferenceSession,
    InvalidArgumentError,
    InvalidModelError,
    ModelNotFoundError,
    SessionOptions,
    compile_model,
)
from tests import models
from tests.models import node, tensor
from tests.support import linux_only, needs_symlinks, nothing_left, python

MODEL = models.neg()
HARDENED = SessionOptions.hardened()


def works(session):
    return session.run({"x": [1]})[0].numpy() == -1


def test_any_bytes_like_object_or_binary_file(open_model, tmp_path):
    (tmp_path / "m.onnx").write_bytes(MODEL)
    with (tmp_path / "m.onnx").open("rb") as file:
        mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        strided = np.frombuffer(MODEL, np.uint8).repeat(2)[::2]
        for source in bytearray(MODEL), memoryview(MODEL), strided, io.BytesIO(MODEL), file, mapped:
            assert works(open_model(source))
        mapped.close()  # nothing still refers to it


def test_a_model_proto(open_model, tmp_path):
    proto = onnx.load_from_string(MODEL)
    assert works(open_model(proto))
    assert works(open_model(compile_model(proto, tmp_path / "m.onnx")))
    with pytest.raises(InvalidModelError, match="ModelProto is empty"):
        InferenceSession(onnx.ModelProto())


@needs_symlinks
def test_any_spelling_of_a_path(open_model, tmp_path, monkeypatch):
    (tmp_path / "módel 1.ORT").write_bytes(MODEL)  # the contents say the format, not the name
    (tmp_path / "link").symlink_to("módel 1.ORT")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    for source in "módel 1.ORT", Path("link"), "~/link", f"../{tmp_path.name}/./link":
        assert works(open_model(source))


@pytest.mark.isolated
@linux_only
def test_a_pipe_is_read_once():
    assert "x: float32[n]" in python("-m", "managed_ort", "inspect", "/dev/stdin", stdin=MODEL)


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (b"", "is empty"),
        (MODEL[:-9], "truncated"),
        (bytes(999), "not an ONNX model"),
        (b"\xff" * 99, "not an ONNX model"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS pointer"),
        (b"\n<!DOCTYPE html>", "web page"),
        (gzip.compress(MODEL, mtime=0), "gzip"),
        (models.unary("NoSuchOperator"), "NoSuchOperator"),
    ],
    ids=range(8),
)
def test_what_is_not_a_model_is_named(tmp_path, contents, cause, caplog):
    (tmp_path / "m.onnx").write_bytes(contents)
    for source in contents, tmp_path / "m.onnx":
        for options in None, HARDENED:
            with nothing_left(), pytest.raises(InvalidModelError, match=cause):
                InferenceSession(source, options)
    assert not caplog.text


def test_a_missing_or_mistaken_source(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent\.onnx"):
        InferenceSession(tmp_path / "absent.onnx")
    with pytest.raises(ModelNotFoundError, match="folder"):
        InferenceSession(tmp_path)
    for source, cause in (io.StringIO(""), "'rb'"), (onnx.GraphProto(), "not a GraphProto"):
        with pytest.raises(InvalidArgumentError, match=cause):
            InferenceSession(source)
    with pytest.raises(TypeError, match=r"'providers'.*SessionOptions"):
        InferenceSession(MODEL, providers=["cpu"])
    with (tmp_path / "huge.onnx").open("wb") as file:
        file.truncate(2**31)
    with pytest.raises(InvalidModelError, match="2 GiB"):
        InferenceSession(tmp_path / "huge.onnx", HARDENED)


@pytest.fixture
def external(tmp_path):
    return models.save_external(models.linear(-np.eye(1, dtype=np.float32)), tmp_path / "m.onnx")


def test_bytes_read_external_data_only_where_told(open_model, external, monkeypatch):
    monkeypatch.chdir(external.parent)
    with pytest.raises(InvalidModelError, match=r"weights\.bin.*external_data_dir"):
        open_model(external.read_bytes())
    assert open_model(external).run({"x": [[1]]})[0].numpy() == -1
    Path("elsewhere").mkdir()
    Path("weights.bin").rename("elsewhere/weights.bin")
    with pytest.raises(InvalidModelError, match=r"external data is missing.*weights\.bin"):
        open_model(external)
    for source in external, external.read_bytes():
        session = open_model(source, external_data_dir="elsewhere")
        assert session.run({"x": [[1]]})[0].numpy() == -1


def with_external_tensor(place, location):
    weight = numpy_helper.from_array(np.zeros(1, np.float32), "w")
    weight.ClearField("raw_data")
    weight.data_location = onnx.TensorProto.EXTERNAL
    weight.external_data.add(key="location", value=location)
    use, ends = node("Add", ["x", "w"], ["y"]), ([tensor("x")], [tensor("y")])
    if place == "constant":
        return models.build([node("Constant", [], ["w"], value=weight), use], *ends)
    if place == "subgraph":
        body = helper.make_graph([node("Add", ["x", "w"], ["z"])], "g", [], [tensor("z")], [weight])
        choose = node("If", ["c"], ["y"], then_branch=body, else_branch=body)
        return models.build([choose], *ends, {"c": np.array(True)})
    model = models.proto([use], *ends)
    model.graph.initializer.append(weight)
    return model.SerializeToString()


@pytest.mark.parametrize("place", ["initializer", "constant", "subgraph"])
@pytest.mark.parametrize("location", ["weights.bin", "{}/weights.bin", "../..{}/weights.bin"])
def test_no_spelling_or_place_gets_bytes_to_read_a_file(external, monkeypatch, place, location):
    monkeypatch.chdir(external.parent)
    model = with_external_tensor(place, location.format(external.parent))
    with pytest.raises(InvalidModelError, match="external_data_dir"):
        InferenceSession(model)
    external.write_bytes(model)
    with pytest.raises(InvalidModelError, match="allow_external_data is off"):
        InferenceSession(external, HARDENED)


def test_hardened_options(open_model, tmp_path):
    open_model(MODEL, optimized_model_path=tmp_path / "m.ort")
    assert works(open_model((tmp_path / "m.ort").read_bytes()))
    with pytest.raises(InvalidModelError, match="ORT format"):
        InferenceSession(tmp_path / "m.ort", HARDENED)
    with InferenceSession(MODEL, SessionOptions.hardened(device="cpu")) as session:
        assert works(session)
    assert (HARDENED.cpu_fallback, SessionOptions.hardened(device="gpu").cpu_fallback) == (
        True,
        False,
    )


def test_compile_model_writes_what_hardened_options_can_load(tmp_path):
    model = models.linear(np.full((64, 64), 2, np.float32))
    model.graph.node[0].input[0] = "same"
    model.graph.node.insert(0, node("Identity", ["x"], ["same"]))
    (tmp_path / "out").mkdir()
    source, target = models.save_external(model, tmp_path / "m.onnx"), tmp_path / "out" / "c.onnx"
    assert compile_model(source, target) == target
    compile_model(target.read_bytes(), target, HARDENED)
    with pytest.raises(InvalidModelError):
        compile_model(MODEL[:-9], target)
    assert list(target.parent.iterdir()) == [target]
    assert [each.op_type for each in onnx.load(target).graph.node] == ["MatMul"]
    with InferenceSession(target, HARDENED) as session:
        assert (session.run({"x": np.ones((1, 64), np.float32)})[0].numpy() == 128).all()


def test_a_released_buffer_is_refused():
    with memoryview(models.neg()) as buffer:
        pass
    with pytest.raises(InvalidArgumentError, match="cannot read the model"):
        InferenceSession(buffer)
