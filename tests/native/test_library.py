import importlib.util
import os
import shutil
import subprocess
import sys
import types
from pathlib import Path

import numpy as np
import pytest

from managed_ort import InferenceSession, LibraryError, OrtEnv, OrtValue, OrtValueTensor
from managed_ort._native import library
from tests import models
from tests.support import address, in_subprocess, isolated, linux_only, python, same


@pytest.mark.isolated
@linux_only
def test_importing_loads_nothing_and_starts_no_thread():
    script = """
import os, sys, numpy
threads = os.listdir("/proc/self/task")
import managed_ort
assert os.listdir("/proc/self/task") == threads
assert "libonnxruntime" not in open("/proc/self/maps").read()
managed_ort.OrtValue.empty(1, "float32")
assert "libonnxruntime" in open("/proc/self/maps").read()
print(sorted({"onnxruntime", "ml_dtypes", "asyncio"} & set(sys.modules)))
"""
    assert python("-c", script) == "[]\n"


@isolated
def test_telemetry_is_turned_off_before_the_library_loads():
    del os.environ["ORT_DISABLE_TELEMETRY"]
    library.load()  # which starts no environment, and so no uploader
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"


@isolated
def test_opting_in_leaves_the_telemetry_variable_alone():
    del os.environ["ORT_DISABLE_TELEMETRY"]
    OrtEnv.configure(telemetry=True)
    library.load()
    assert "ORT_DISABLE_TELEMETRY" not in os.environ


def refuses(pattern):
    with pytest.raises(LibraryError, match=f"{pattern}.*pip install.*MANAGED_ORT_LIBRARY"):
        InferenceSession(models.neg())


@pytest.mark.isolated
def test_a_missing_library_says_what_to_do(tmp_path):
    in_subprocess(
        refuses, "cannot load .*absent", env={"MANAGED_ORT_LIBRARY": f"{tmp_path}/absent"}
    )


@isolated
def test_a_missing_wheel_says_what_to_do():
    os.environ.pop("MANAGED_ORT_LIBRARY", None)
    sys.path[:] = []
    refuses("was not found")


def runs_on(path, **configuration):
    OrtEnv.configure(**configuration)
    with InferenceSession(models.neg()) as session:
        assert session.run({"x": [1]})[0].numpy() == -1
    assert OrtEnv.instance().library_path == path


@pytest.mark.isolated
@linux_only
def test_a_bare_name_is_left_to_the_systems_loader(tmp_path):
    link = tmp_path / "libonnxruntime.so.1"
    link.symlink_to(OrtEnv.instance().library_path)
    env = {"LD_LIBRARY_PATH": str(tmp_path)}
    in_subprocess(runs_on, link, env=env | {"MANAGED_ORT_LIBRARY": link.name})
    in_subprocess(runs_on, link, library_path=link.name, env=env)


@pytest.mark.parametrize("with_spec", [False, True])
@isolated
def test_a_stand_in_for_the_official_package_does_not_hide_its_library(with_spec):
    os.environ.pop("MANAGED_ORT_LIBRARY", None)
    folder = Path(importlib.util.find_spec("onnxruntime").origin).parent
    sys.modules["onnxruntime"] = stand_in = types.ModuleType("onnxruntime")
    stand_in.__spec__ = models.__spec__ if with_spec else None
    assert OrtEnv.instance().library_path.parent == folder / "capi"


@pytest.mark.isolated
@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_an_old_library_says_what_to_do(tmp_path):
    source = """
        static const char *version(void) { return "1.9.0"; }
        static void *base[] = {0, version};
        void *OrtGetApiBase(void) { return base; }"""
    compiler = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "old.so"]
    subprocess.run(compiler, input=source, text=True, check=True)
    in_subprocess(refuses, "1.9.0 .* too old", env={"MANAGED_ORT_LIBRARY": f"{tmp_path}/old.so"})


@pytest.mark.parametrize("official_first", [True, False])
@isolated
def test_the_official_binding_works_in_the_same_process(official_first):
    from tests.support import official

    feed = {"x": models.floats(1)}
    theirs = official(models.neg()) if official_first else None
    with InferenceSession(models.neg()) as ours:
        theirs = theirs or official(models.neg())
        assert ours.run(feed)[0].numpy() == theirs.run(None, feed)[0] == -1


def test_an_arrays_address_and_shape_are_read_where_numpy_keeps_them(open_model):
    session = open_model(models.identity(models.tensor_type()))
    whole = np.arange(10, dtype=np.float32)
    for array in whole, whole[3:], np.array(1, np.float32), whole.reshape(1, -1, 1):
        with OrtValueTensor(OrtValue.from_numpy(array), np.float32).pin() as pin:
            assert pin.address == address(array)
        same(session.run({"x": array})[0].numpy(), array)


@pytest.mark.isolated
def test_only_the_large_optional_parts_are_imported_late():
    script = """
import sys, managed_ort
parts = "asyncio", "managed_ort.batching", "managed_ort.tools"
late = *parts, "managed_ort.loading.cache"
print(any(name in sys.modules for name in late), "Batcher" in dir(managed_ort))
managed_ort.Batcher, managed_ort.ModelInfo
print(all(name in sys.modules for name in parts[1:]))
"""
    assert python("-c", script).split() == ["False", "True", "True"]


@pytest.mark.isolated
def test_the_first_session_opens_inside_an_import_finder():
    script = """
import sys, managed_ort
model = sys.stdin.buffer.read()

class Finder:
    def find_spec(self, name, path, target=None):
        if name == "colorsys":
            with managed_ort.InferenceSession(model) as session:
                print(session.run({"x": [1]})[0].numpy())

sys.meta_path.insert(0, Finder())
import colorsys
"""
    assert python("-c", script, stdin=models.neg(), timeout=30) == "[-1.]\n"
