import concurrent.futures
import logging
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest

from managed_ort import InferenceSession, SessionOptions
from managed_ort.loading import machine
from managed_ort.loading.cache.folder import draft_folder
from tests import models
from tests.support import in_subprocess, isolated, linux_only


def scaling(factor):
    return models.linear(factor * np.eye(64, dtype=np.float32))


def factor_of(model, folder, **options):
    with InferenceSession(model, SessionOptions(cache_dir=folder, **options)) as session:
        return session.run({"x": np.ones((1, 64), np.float32)})[0].numpy().mean()


@pytest.fixture
def model(tmp_path):
    path = tmp_path / "m.onnx"
    path.write_bytes(scaling(2).SerializeToString())
    return path


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def misses(caplog):
    caplog.set_level(logging.INFO, "managed_ort")
    return lambda: caplog.text.count("no usable entry")


def settle(*arguments):
    """Fill the cache, and let the files age until their time stamps are trusted."""
    for _ in range(2):
        factor_of(*arguments)
        time.sleep(0.05)


@linux_only
def test_a_hit_maps_private_files_and_hashes_nothing(model, folder, misses, monkeypatch):
    settle(model, folder)
    file_system = subprocess.check_output(["stat", "-f", "-c", "%T", folder], text=True)
    if file_system.strip() != "tmpfs":  # whose times cannot be trusted
        monkeypatch.delattr("hashlib.file_digest")
    with InferenceSession(model, SessionOptions(cache_dir=folder)):
        assert f"{folder}/ort-" in Path("/proc/self/maps").read_text()
    assert misses() == 1
    assert [path.stat().st_mode & 0o777 for path in (folder, *folder.iterdir())] == [0o700] * 2


@pytest.mark.parametrize("external", [False, True])
def test_a_change_that_keeps_size_and_time_misses(tmp_path, folder, external):
    path = tmp_path / "m.onnx"
    changed = tmp_path / "weights.bin" if external else path
    if external:
        models.save_external(scaling(2), path)
    else:
        path.write_bytes(scaling(2).SerializeToString())
    for factor in 3, 4:
        settle(path, folder)
        before = changed.stat()
        old, new = (np.float32(n).tobytes() for n in (factor - 1, factor))
        changed.write_bytes(changed.read_bytes().replace(old, new))
        os.utime(changed, ns=(before.st_atime_ns, before.st_mtime_ns))
        assert changed.stat().st_size == before.st_size
        assert factor_of(path, folder) == factor
    assert len(list(folder.iterdir())) == 1


@linux_only  # Windows opens no model whose weights are open for writing
def test_a_write_through_a_memory_map_misses(tmp_path, folder):
    path = models.save_external(scaling(2), tmp_path / "m.onnx")
    weights = np.memmap(tmp_path / "weights.bin", np.float32, "r+")
    for factor in 4, 8:
        weights *= 2
        time.sleep(0.05)
        assert factor_of(path, folder) == factor_of(path, folder) == factor


def test_options_runtime_and_processor_are_in_the_key(model, folder, misses, monkeypatch):
    factor_of(model, folder)
    factor_of(model, folder, log_id="not in the key")
    assert misses() == 1
    factor_of(model, folder, free_dimensions={"batch": 1})
    monkeypatch.setattr(machine, "processor", lambda: "another")
    factor_of(model, folder)
    monkeypatch.setattr(machine, "runtime", lambda: "another")
    factor_of(model, folder)
    assert misses() == 4


def test_entries_do_not_pile_up(model, folder):
    factor_of(model, folder)
    model.unlink()
    (folder / "mine.txt").write_text("not the cache's")
    for factor in range(36):
        assert factor_of(scaling(factor).SerializeToString(), folder) == factor
    assert len(list(folder.glob("ort-*"))) == 32
    assert (folder / "mine.txt").exists()


@pytest.mark.parametrize("name", ["manifest", "model.onnx", "weights.bin"])
@pytest.mark.parametrize("damage", [None, lambda data: data[:50], lambda data: bytes(len(data))])
def test_a_damaged_entry_is_rebuilt(model, folder, misses, name, damage):
    settle(model, folder)
    (file,) = folder.glob(f"*/{name}")
    if damage:
        file.write_bytes(damage(file.read_bytes()))
    else:
        file.unlink()
    assert [factor_of(model, folder), factor_of(model, folder), misses()] == [2, 2, 2]


@linux_only
def test_an_entry_that_others_can_write_is_not_trusted(model, folder, misses):
    factor_of(model, folder)
    next(folder.iterdir()).chmod(0o777)
    assert (factor_of(model, folder), misses()) == (2, 2)


def test_a_folder_that_cannot_be_written_costs_only_speed(model, caplog):
    assert factor_of(model, model / "under a file") == 2
    assert "could not cache" in caplog.text


@linux_only
@pytest.mark.parametrize("room", [0, 100, 10_000, 20_000, 32_000])
@isolated
def test_a_full_disk_costs_only_speed(model, folder, room):
    import resource

    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, resource.RLIM_INFINITY))
    assert factor_of(model, folder) == 2
    resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    with InferenceSession(model, SessionOptions(cache_dir=folder)):  # now there is room
        assert f"{folder}/ort-" in Path("/proc/self/maps").read_text()
    assert (factor_of(model, folder), len(list(folder.iterdir()))) == (2, 1)


def race(model, folder):
    for size in range(1, 25):  # more keys than are kept, so entries are pruned under each other
        assert factor_of(model, folder, free_dimensions={"unused": size}) == 2


@pytest.mark.isolated
def test_processes_may_race(model, folder):
    with concurrent.futures.ThreadPoolExecutor() as pool:
        for racer in [pool.submit(in_subprocess, race, model, folder) for _ in range(3)]:
            racer.result()
    assert len(list(folder.iterdir())) <= 8 + 2


def die_while_building(model, folder):
    Path.rename = lambda *_: os._exit(0)  # the last step of a build
    factor_of(model, folder)


@pytest.mark.isolated
def test_the_next_build_removes_a_killed_ones_draft(model, folder):
    for _ in range(2):
        in_subprocess(die_while_building, model, folder)
        assert len([path for path in folder.iterdir() if path.is_dir()]) == 1
    assert (factor_of(model, folder), len(list(folder.iterdir()))) == (2, 1)


def test_a_build_leaves_the_draft_of_a_live_one(model, folder):
    with draft_folder(folder / f"ort-{0:016}-{0:032}-0") as draft:
        assert (factor_of(model, folder), draft.is_dir()) == (2, True)


def test_an_entry_that_cannot_be_removed_gets_a_successor(
    model, folder, misses, caplog, monkeypatch
):
    with InferenceSession(model, SessionOptions(cache_dir=folder)):  # which is enough on Windows
        (held,) = folder.iterdir()
        remove = shutil.rmtree
        monkeypatch.setattr(shutil, "rmtree", lambda it, **how: it == held or remove(it, **how))
        model.write_bytes(scaling(3).SerializeToString())
        assert [factor_of(model, folder), factor_of(model, folder), misses()] == [3, 3, 2]
        assert "could not cache" not in caplog.text
