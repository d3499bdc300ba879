"""Files change while we read them, and nothing that we write may replace one that we read."""

import contextlib
import os
import shutil
import threading
import time

import numpy as np
import pytest

from managed_ort import (
    InferenceSession,
    InvalidArgumentError,
    InvalidModelError,
    OrtEnv,
    SessionOptions,
    compile_model,
)
from managed_ort.loading import fingerprints, from_source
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
    def redeploy():
        while not done:
            shutil.copyfile(tmp_path / "new.onnx", tmp_path / "m.onnx")  # which first truncates it
            time.sleep(0.003)

    for name in "new.onnx", "m.onnx":
        (tmp_path / name).write_bytes(models.forest(trees=40))
    done, feed = [], {"x": np.ones((1, 8), np.float32)}
    with InferenceSession(tmp_path / "m.onnx") as session:
        wanted = session.run(feed)[0].numpy()
    (thread := threading.Thread(target=redeploy, daemon=True)).start()
    for _ in range(25):
        with (
            contextlib.suppress(InvalidModelError),
            InferenceSession(tmp_path / "m.onnx") as session,
        ):
            assert session.run(feed)[0].numpy() == wanted
    done.append(True)
    thread.join()


@pytest.mark.parametrize("times", [1, 99])
def test_a_model_never_runs_with_the_facts_of_the_one_that_it_replaced(
    open_model, tmp_path, monkeypatch, times
):
    def replace_and_open(*arguments):
        if left:
            (tmp_path / "next").write_bytes(models.counter() + b"\x32\x01%c" % left.pop())
            (tmp_path / "next").replace(path)
        return real(*arguments)

    path, left, real = (
        tmp_path / "m.onnx",
        list(range(times)),
        from_source.open_on_first_working_provider,
    )
    path.write_bytes(models.neg())
    monkeypatch.setattr(from_source, "open_on_first_working_provider", replace_and_open)
    if times == 1:
        assert open_model(path)._use().session.facts.loops
    else:
        with pytest.raises(InvalidModelError, match="has changed meanwhile"):
            open_model(path)


@linux_only
def test_large_weights_that_were_just_written_are_not_read_for_a_fingerprint(tmp_path):
    (file := tmp_path / "weights.bin").write_bytes(bytes(16 << 20))
    file.touch()
    earlier = {str(file): fingerprints.quick_fingerprint(file)}
    assert earlier[str(file)].digest is None
    with file.open("r+b") as stream:
        stream.write(b"1")
    with pytest.raises(fingerprints.FileChangedError):
        fingerprints.confirm_unchanged(earlier)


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
