"""Runtime wheels that were installed over each other, or removed from under each other."""

import json
import os
import re
import shutil
import sys
import tomllib

import pytest

from managed_ort import (
    InferenceSession,
    LibraryError,
    OrtEnv,
    ProviderUnavailableError,
    SessionOptions,
)
from tests import models
from tests.support import ROOT, in_subprocess, isolated, needs_path, python

MEND = (
    "Run `pip uninstall -y onnxruntime onnxruntime-openvino`, "
    'then `pip install "onnxruntime-openvino==1.24.1"`'
)


def record(site, wheel, file="onnxruntime/capi/__init__.py"):
    (site / f"{wheel}.dist-info").mkdir()
    (site / f"{wheel}.dist-info" / "RECORD").write_text(f"{file},,\n")


def ask_for_openvino():
    with pytest.raises(ProviderUnavailableError, match=f"not installed.*{re.escape(MEND)}"):
        InferenceSession(models.neg(), SessionOptions(providers="openvino"))


@pytest.mark.isolated
@pytest.mark.other_build
def test_a_cpu_wheel_over_the_openvino_build_is_named(tmp_path):
    openvino = needs_path("MANAGED_ORT_TEST_OPENVINO", "the library in onnxruntime-openvino")
    ours, capi = OrtEnv.instance().library_path, tmp_path / "onnxruntime" / "capi"
    shutil.copytree(openvino.parent, capi, copy_function=os.symlink)
    for file in ours.parent.glob("libonnxruntime*"):
        (capi / file.name).unlink(missing_ok=True)
        shutil.copy(file, capi)
    record(tmp_path, "onnxruntime-1.32.0")
    record(tmp_path, "onnxruntime_openvino-1.24.1")
    record(tmp_path, "onnxruntime_extensions-1.0", "onnxruntime_extensions/__init__.py")
    env = {"MANAGED_ORT_LIBRARY": str(capi / ours.name)}
    in_subprocess(ask_for_openvino, env=env)
    report = json.loads(python("-m", "managed_ort", "devices", "--json", env=env))
    assert report["install_problem"].endswith(MEND)
    assert OrtEnv.instance().install_problem is None


@isolated
def test_the_remedy_for_a_missing_library_keeps_an_accelerator_build(tmp_path):
    record(tmp_path, "onnxruntime_gpu-1.32.0")  # all that `pip uninstall onnxruntime` leaves of it
    os.environ.pop("MANAGED_ORT_LIBRARY", None)
    sys.path[:] = [str(tmp_path)]
    with pytest.raises(
        LibraryError, match='-y onnxruntime-gpu`, then `pip install "onnxruntime-gpu>'
    ):
        OrtEnv.instance()


@isolated
def test_a_frozen_application_is_not_told_to_run_pip():
    os.environ.pop("MANAGED_ORT_LIBRARY", None)
    sys.path[:], sys.frozen = [], True
    with pytest.raises(LibraryError, match=r"not found\. Bundle the libraries"):
        OrtEnv.instance()


def test_the_install_line_for_an_accelerator_build_names_every_other_dependency():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    others = [f'"{each}"' for each in project["dependencies"] if not each.startswith("onnxruntime")]
    line = f"pip install {' '.join(others)} && pip install --no-deps ."
    assert line in (ROOT / "README.md").read_text("utf-8").splitlines()
