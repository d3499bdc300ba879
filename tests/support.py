"""What tests share, apart from models."""

import asyncio
import contextlib
import functools
import gc
import importlib
import inspect
import os
import pickle
import subprocess
import sys
import sysconfig
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import pytest

from managed_ort import live_handles
from managed_ort._native.memory import trim_heap

ROOT = Path(__file__).parent.parent
WARM = 6  # runs after which a call is on the fast path, if it can be
SEEDED = {"derandomize": True, "deadline": None, "database": None}  # for hypothesis.settings


def python(*arguments, env=None, timeout=120, cwd=ROOT, stdin=b"", code=0):
    """Run Python, which must end in time with this exit code and, if that is 0, print no error."""
    done = subprocess.run(
        [sys.executable, "-X", "faulthandler", *map(str, arguments)],
        input=stdin,
        capture_output=True,
        cwd=cwd,
        env=os.environ | (env or {}),
        timeout=timeout,
    )
    out, errors = (text.decode().replace(os.linesep, "\n") for text in (done.stdout, done.stderr))
    assert done.returncode == code, errors
    assert code or not errors, errors
    return errors if code else out


def in_subprocess(function, *arguments, env=None, timeout=120, **keywords):
    """Call a module-level function in a fresh interpreter, which then exits in the normal way."""
    call = pickle.dumps((function.__module__, function.__name__, arguments, keywords))
    return python(
        "-c", "import tests.support as s; s.serve()", stdin=call, env=env, timeout=timeout
    )


def serve():
    """The other end of `in_subprocess`. A coroutine gets a loop, and must leak nothing."""
    module, name, arguments, keywords = pickle.load(sys.stdin.buffer)
    result = inspect.unwrap(getattr(importlib.import_module(module), name))(*arguments, **keywords)
    if inspect.iscoroutine(result):
        with nothing_left():
            asyncio.run(result)


def isolated(test):
    """For a test that could crash or hang, or that needs a runtime which has not started."""

    @functools.wraps(test)
    def launch(**fixtures):
        in_subprocess(test, **fixtures)

    return pytest.mark.isolated(launch)


def in_a_loop(test):
    """For an asynchronous test that is cheap enough not to need an interpreter of its own."""

    @functools.wraps(test)
    def launch(**fixtures):
        asyncio.run(asyncio.wait_for(test(**fixtures), 60))

    return launch


def needs_path(variable, what):
    """A path from the environment, which `.ci/run` sets."""
    if not os.environ.get(variable):
        pytest.skip(f"set {variable} to {what}")
    return Path(os.environ[variable])


@contextlib.contextmanager
def nothing_left():
    """Fails unless the handles made inside are released by its end, without the collector."""
    before = handles_now()
    yield
    assert (now := handles_after(before)) == before, f"{before} became {now}"


def handles_after(before):
    """`handles_now`, with time for a thread that stopped a run or a load to drop its options.

    Without the GIL anything may be late, since what one collection frees may hold more of what a
    sleeping thread owns.
    """
    for _ in range(500):
        now = handles_now()
        more = {kind for kind in now if now[kind] > before[kind]}
        if not (more & {"run_options", "session_options"} if has_gil() else more):
            break
        time.sleep(0.01)
    return now


def handles_now():
    """`live_handles()`. Without the GIL, what a worker made may last until the worker ends."""
    if not has_gil():
        from managed_ort.execution.workers import pool

        if pool.threads:
            wait_until(lambda: not pool.threads)
            time.sleep(0.05)
        if any(live_handles().values()):
            gc.collect()  # for what the timer's thread, or one of the test's own, has made
    return live_handles()


def has_gil():
    return not sysconfig.get_config_var("Py_GIL_DISABLED")


def warm_up(session, feed):
    for _ in range(WARM):
        session.run(feed)


def official(model, **settings):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    for name, value in ({"intra_op_num_threads": 1, "log_severity_level": 4} | settings).items():
        setattr(options, name, value)
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def address(array):
    return array.__array_interface__["data"][0]


def same(got, wanted):
    """Equal in type, shape and bits."""
    assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
    if wanted.dtype == object:
        assert got.tolist() == wanted.tolist()
    else:
        assert np.ascontiguousarray(got).tobytes() == np.ascontiguousarray(wanted).tobytes()


def wait_until(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


async def until_running():
    """Until a run is inside the runtime, without blocking the event loop."""
    from managed_ort.environment import process

    while not process.in_flight:
        await asyncio.sleep(0.001)


def wait_for_runs(count=1):
    """Until that many other threads are inside the runtime."""
    from managed_ort.environment import process

    wait_until(lambda: len(process.in_flight.keys() - {threading.get_ident()}) >= count)


def memory():
    """The process's resident bytes, less those of mapped files."""
    import psutil

    info = psutil.Process().memory_info()
    return info.rss - getattr(info, "shared", 0)


def memory_in_use():
    """For a leak check: `memory`, less the freed blocks that glibc happens to be keeping."""
    trim_heap()
    return memory()


def makes_symlinks():
    """Windows asks for a privilege, and Wine reports success and makes nothing."""
    with tempfile.TemporaryDirectory() as folder, contextlib.suppress(OSError):
        Path(folder, "link").symlink_to("target")
        return Path(folder, "link").is_symlink()
    return False


linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
needs_symlinks = pytest.mark.skipif(
    sys.platform == "win32" and not makes_symlinks(), reason="needs symbolic links"
)
