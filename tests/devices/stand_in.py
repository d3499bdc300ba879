"""Running a test on the real CUDA provider, over the stand-in libraries of stand_in_cuda.c."""

import atexit
import collections
import contextlib
import ctypes
import functools
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.support import in_subprocess, needs_path, nothing_left

SOURCE = Path(__file__).with_name("stand_in_cuda.c")


def on_stand_in(test):
    """Run a test in an interpreter of its own. It must misuse no CUDA call, and leak no handle."""

    @functools.wraps(test)
    def launch(**fixtures):
        in_subprocess(_run_checked, launch, fixtures, env=environment())

    return pytest.mark.other_build(pytest.mark.isolated(launch))


def _run_checked(test, fixtures):
    with nothing_left():
        test.__wrapped__(**fixtures)
    assert [line for line in _log() if line.startswith("FAULT")] == []


@functools.cache
def environment():
    """Build the libraries, and return the variables with which a process uses them."""
    runtime = needs_path("MANAGED_ORT_TEST_GPU_BUILD", "the library in onnxruntime-gpu")
    if not shutil.which("gcc"):
        pytest.skip("needs gcc, to build the stand-in CUDA libraries")
    folder = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, folder)
    _build(runtime.with_name("libonnxruntime_providers_cuda.so"), folder)
    return {"MANAGED_ORT_LIBRARY": str(runtime), "LD_LIBRARY_PATH": str(folder)}


def _build(provider, folder):
    """Make one library with every CUDA function that the provider needs, under all their names."""
    wanted = re.findall(r" U (_*cu\w+)(?:@(\S+))?", _output_of("nm", "-D", "-u", provider))
    by_version = collections.defaultdict(str)
    stubs = ""
    for function, version in wanted:
        # Those that the source does not define do nothing, and succeed.
        stubs += f"__attribute__((weak)) long {function}() {{ return 0; }}\n"
        if version:
            by_version[version] += f"{function}; "
    (folder / "stubs.c").write_text(stubs)
    versions = [f"{version} {{ {functions}}};" for version, functions in by_version.items()]
    (folder / "versions").write_text("\n".join(versions))

    library = folder / "stand_in.so"
    linking = ["-shared", "-fPIC", f"-Wl,--version-script={folder / 'versions'}"]
    _output_of("gcc", *linking, SOURCE, folder / "stubs.c", "-o", library)
    for name in re.findall(r"\[(libcu.*)\]", _output_of("readelf", "-d", provider)):
        (folder / name).symlink_to(library)


def _output_of(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


@functools.cache
def library():
    """The stand-in, inside a test that `on_stand_in` has started."""
    loaded = ctypes.CDLL("libcuda.so.1")
    loaded.stand_in_log.restype = ctypes.c_char_p
    return loaded


def set_switch(name, value):
    ctypes.c_int.in_dll(library(), f"stand_in_{name}").value = value


def new_stream():
    stream = ctypes.c_size_t()
    library().cudaStreamCreateWithFlags(ctypes.byref(stream), 1)
    return stream.value


def _log():
    return library().stand_in_log().decode().splitlines()


@contextlib.contextmanager
def cuda_calls():
    """Yields a dict that afterwards has the calls made inside: by name, a list of their details."""
    calls = collections.defaultdict(list)
    start = len(_log())
    yield calls
    for line in _log()[start:]:
        details = {key: int(value) for key, value in re.findall(r"(\w+)=(\d+)", line)}
        calls[line.split()[0]].append(details)
