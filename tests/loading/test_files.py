"""Files change while we read them, and nothing that we write may replace one that we read."""

import contextlib
import itertools
import os
import shutil
import threading
import time

import numpy as np
import onnx
import pytest

from managed_ort import (
    InferenceSession,
    InvalidArgumentError,
    InvalidModelError,
    ModelInfo,
    OrtEnv,
    SessionOptions,
    compile_model,
)
from managed_ort._native import api
from tests import models
from tests.support import isolated, linux_only, needs_symlinks

SAVED_WEIGHTS = "session.optimized_model_external_initializers_file_name"


def scaling(factor):
    return models.linear(factor * np.eye(4, dtype=np.float32))


def factor_of(session):
    return session.run({"x": np.ones((1, 4), np.float32)})[0].numpy().mean()


@linux_only
@isolated
def test_a_model_that_is_copied_over_while_it_opens(tmp_path):
    path, new = tmp_path / "m.onnx", tmp_path / "new.onnx"
    feed = {"x": np.ones((1, 8), np.float32)}

    def answer():
        with InferenceSession(path) as session:
            return session.run(feed)[0].numpy().tolist()

    def redeploy():
        for _ in range(5):
            shutil.copyfile(new, path)  # which first truncates it
            time.sleep(0.003)

    for file in path, new:
        file.write_bytes(models.forest(trees=40))
    wanted = answer()
    for _ in range(5):
        thread = threading.Thread(target=redeploy)
        thread.start()
        while thread.is_alive():
            with contextlib.suppress(InvalidModelError):  # it may have met half a file
                assert answer() == wanted
        assert answer() == wanted


@pytest.fixture
def while_loading(monkeypatch):
    """Calls a function after each model has been read, just before the runtime reads it too."""

    def install(action):
        def create_session(*arguments, **keywords):
            action()
            return real(*arguments, **keywords)

        real = api.CreateSession
        monkeypatch.setattr(api, "CreateSession", create_session)

    return install


def test_a_model_that_is_replaced_while_it_opens_is_read_again(open_model, tmp_path, while_loading):
    path = tmp_path / "m.onnx"
    path.write_bytes(models.neg())
    replacement = models.save_external(scaling(3), tmp_path / "next.onnx")
    while_loading(lambda: replacement.exists() and replacement.replace(path))
    session = open_model(path)
    assert factor_of(session) == 3
    assert session.files == (path, tmp_path / "weights.bin")  # which the first model did not have


def test_a_model_that_keeps_changing_is_refused(open_model, tmp_path, while_loading):
    path, factors = tmp_path / "m.onnx", itertools.count(2)
    path.write_bytes(models.neg())
    while_loading(lambda: path.write_bytes(scaling(next(factors)).SerializeToString()))
    with pytest.raises(InvalidModelError, match="has changed meanwhile"):
        open_model(path)


@linux_only
def test_large_weights_that_were_just_written_are_not_hashed_and_yet_watched(
    open_model, tmp_path, while_loading, monkeypatch
):
    def overwrite_once():
        if not loads:
            with weights.open("r+b") as stream:
                stream.write(np.float32(6).tobytes())
        loads.append(True)

    path = models.save_external(scaling(2), tmp_path / "m.onnx")
    time.sleep(0.05)  # the model's own small file would be hashed while it is new
    weights, loads = tmp_path / "weights.bin", []
    with weights.open("ab") as stream:
        stream.write(bytes(64 << 20))
    weights.touch()
    monkeypatch.delattr("hashlib.file_digest")
    while_loading(overwrite_once)
    assert factor_of(open_model(path)) == 3
    assert len(loads) == 2


@pytest.mark.parametrize("data_location", [None, onnx.TensorProto.DEFAULT])
def test_a_stale_external_data_entry_is_ignored(data_location):
    model = scaling(2)
    (weights,) = model.graph.initializer
    weights.external_data.add(key="location", value="gone.bin")
    if data_location is not None:
        weights.data_location = data_location
    assert ModelInfo.read(model).external_files == ()
    with InferenceSession(model, SessionOptions.hardened()) as session:
        assert factor_of(session) == 2


def test_a_session_names_its_files(open_model, tmp_path):
    path = models.save_external(scaling(2), tmp_path / "m.onnx")
    for cache_dir in None, tmp_path / "cache", tmp_path / "cache":
        assert open_model(path, cache_dir=cache_dir).files == (path, tmp_path / "weights.bin")
    assert open_model(models.neg()).files == ()


WRITERS = {
    "compile": lambda model, file: compile_model(model, file),
    "compile bytes": lambda model, file: compile_model(
        model.read_bytes(), file, SessionOptions(external_data_dir=model.parent)
    ),
    "optimise": lambda model, file: InferenceSession(
        model, SessionOptions(optimized_model_path=file)
    ),
    "weights": lambda model, file: InferenceSession(
        model,
        SessionOptions(
            optimized_model_path=file.parent / "o.onnx", config={SAVED_WEIGHTS: file.name}
        ),
    ),
}


@pytest.mark.parametrize(
    "spelling", ["plain", "dots", "hard link", pytest.param("link", marks=needs_symlinks)]
)
@pytest.mark.parametrize(
    ("writer", "victim"), [("compile", "m.onnx"), *((writer, "weights.bin") for writer in WRITERS)]
)
def test_no_writer_replaces_a_file_that_is_read(open_model, tmp_path, writer, victim, spelling):
    model, file = models.save_external(scaling(2), tmp_path / "m.onnx"), tmp_path / "other"
    if spelling.endswith("link"):
        (os.symlink if spelling == "link" else os.link)(tmp_path / victim, file)
    else:
        file = tmp_path / (victim if spelling == "plain" else f"../{tmp_path.name}/{victim}")
    with pytest.raises(InvalidArgumentError, match=f"would overwrite .*{victim}"):
        WRITERS[writer](model, file)
    assert factor_of(open_model(model)) == 2


def test_nor_do_compiled_weights_that_the_config_names(open_model, tmp_path):
    model = models.save_external(models.linear(np.eye(32, dtype="f")), tmp_path / "m.onnx")
    options = SessionOptions(config={SAVED_WEIGHTS: "weights.bin"})
    with pytest.raises(InvalidArgumentError, match=r"would overwrite .*weights\.bin"):
        compile_model(model, tmp_path / "compiled.onnx", options, external_weights=True)
    assert sorted(file.name for file in tmp_path.iterdir()) == ["m.onnx", "weights.bin"]


def test_neither_does_a_profile_or_the_compiling_of_an_open_file(open_model, tmp_path):
    model = models.save_external(scaling(2), tmp_path / "m.onnx", "trace_2030-01-01_00-00-00.json")
    with pytest.raises(InvalidArgumentError, match="profile_prefix would overwrite"):
        open_model(model, profile_prefix=tmp_path / "trace")
    model.write_bytes(models.neg())
    with model.open("rb") as file, pytest.raises(InvalidArgumentError, match="would overwrite"):
        compile_model(file, model)


@needs_symlinks
@pytest.mark.parametrize("folder", [None, "snapshot", "alias"])
def test_a_hubs_cache_of_links(open_model, tmp_path, folder):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshot"
    for each in blobs, snapshot:
        each.mkdir()
    models.save_external(scaling(2), blobs / "m.onnx")
    for number, name in enumerate(["m.onnx", "weights.bin"]):
        (blobs / name).rename(blobs / f"{number}")
        (snapshot / name).symlink_to(f"../blobs/{number}")
    (tmp_path / "alias").symlink_to(snapshot)
    if OrtEnv.instance().version == "1.24.1":  # which follows no such link, even from a path
        with pytest.raises(InvalidModelError, match=r"leads out of its folder.*copy the files"):
            open_model(snapshot / "m.onnx", external_data_dir=folder and tmp_path / folder)
        return
    session = open_model(snapshot / "m.onnx", external_data_dir=folder and tmp_path / folder)
    assert factor_of(session) == 2
