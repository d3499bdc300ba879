"""Fork, pickle and the interpreter's exit."""

import asyncio
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import time
import warnings

import numpy as np
import pytest

from managed_ort import (
    ForkError,
    InferenceSession,
    InvalidTypeError,
    OrtEnv,
    RunTimeoutError,
    SessionOptions,
    ThreadPoolOptions,
)
from tests import models
from tests.models import FOREVER
from tests.support import WARM, isolated, linux_only, python, wait_for_runs

THREADED = SessionOptions(intra_op_threads=3)
ONES = {"x": np.ones((256, 256), np.float32)}
KEPT = []


@pytest.fixture
def path(tmp_path):
    (tmp_path / "m.onnx").write_bytes(models.linear(ONES["x"]).SerializeToString())
    return tmp_path / "m.onnx"


def score(session):
    return float(session.run(ONES)[0].numpy().mean())


def in_fork(child):
    """The child leaves through the interpreter's and the library's whole shutdown."""
    with warnings.catch_warnings(action="ignore"):  # Python's advice against threads with fork
        pid = os.fork()
    if pid == 0:
        signal.alarm(30)
        child()
        sys.exit(0)
    assert os.waitpid(pid, 0)[1] == 0


@linux_only
@pytest.mark.parametrize("shared_pool", [False, True])
@isolated
def test_a_child_reopens_a_path_and_is_told_about_the_rest(path, shared_pool):
    OrtEnv.configure(thread_pool=ThreadPoolOptions(intra_op_threads=3) if shared_pool else None)
    options = None if shared_pool else THREADED
    session, unused = InferenceSession(path, options), InferenceSession(path, options)
    from_bytes = InferenceSession(path.read_bytes(), options)
    step, binding, results = session.prepare(ONES), session.create_io_binding(), session.run(ONES)
    asyncio.run(session.run_async(ONES))
    time.sleep(0.05)  # the workers fall asleep

    def child():
        assert not session.closed
        assert score(session) == results[0].numpy().mean() == 256
        assert asyncio.run(session.run_async(ONES, timeout=20))[0].numpy().mean() == 256
        for use, cause in (
            (lambda: score(from_bytes), "from files"),
            (step.run, "make another"),
            (binding.run, "make another"),
        ):
            with pytest.raises(ForkError, match=cause):
                use()
        for owner in session, unused, from_bytes, step, binding, results:
            owner.close()

    in_fork(child)
    assert score(session) == score(from_bytes) == score(unused) == 256
    path.write_bytes(models.neg())

    def late_child():
        with pytest.raises(ForkError, match="has changed"):
            score(session)

    in_fork(late_child)


@linux_only
@isolated
def test_a_child_never_runs_other_weights_than_its_parent(tmp_path):
    def child():
        with pytest.raises(ForkError, match="has changed"):
            score(session)

    path = models.save_external(models.linear(ONES["x"]), tmp_path / "m.onnx")
    with InferenceSession(path) as session:
        in_fork(lambda: score(session))
        time.sleep(0.02)  # a tick of the file system's clock
        (tmp_path / "new").write_bytes((2 * ONES["x"]).tobytes())
        (tmp_path / "new").replace(tmp_path / "weights.bin")
        in_fork(child)


@linux_only
@pytest.mark.parametrize("cached", [False, True])
@isolated
def test_a_child_follows_its_parents_files_and_no_link_that_has_moved(tmp_path, cached):
    def same_answer():
        assert score(session) == 256

    def refused():
        with pytest.raises(ForkError, match=cause):
            score(session)

    for factor in 1, 2:
        (tmp_path / f"v{factor}").mkdir()
        models.save_external(models.linear(factor * ONES["x"]), tmp_path / f"v{factor}" / "m.onnx")
    os.link(tmp_path / "v1/m.onnx", tmp_path / "graph")
    (tmp_path / "graph").replace(tmp_path / "v2/m.onnx")  # one graph file, with other weights
    (current := tmp_path / "current").symlink_to("v1")
    time.sleep(0.03)
    options = SessionOptions(cache_dir=tmp_path / "cache" if cached else None)
    with InferenceSession(current / "m.onnx", options) as session:
        current.unlink()
        current.symlink_to("v2")
        in_fork(same_answer)
        (tmp_path / "v1/weights.bin").unlink()
        cause = "weights.bin' has gone"
        in_fork(refused)
        (tmp_path / "v1/weights.bin").symlink_to(tmp_path / "v2/weights.bin")
        cause = "weights.bin' has changed"
        in_fork(refused)
        (tmp_path / "v1/m.onnx").unlink()
        cause = "m.onnx' has gone"
        in_fork(refused)


@linux_only
@isolated
def test_a_child_does_not_release_the_session_of_a_thread_that_it_lacks(path):
    def own():
        local.session = InferenceSession(path, THREADED)
        score(local.session)
        opened.set()
        time.sleep(600)

    local, opened = threading.local(), threading.Event()
    threading.Thread(target=own, daemon=True).start()
    opened.wait()
    time.sleep(0.05)  # its workers fall asleep
    in_fork(lambda: None)


@linux_only
@isolated
def test_forking_while_another_thread_reads_a_models_graph(path):
    from managed_ort.loading import source

    def stall(model):
        if threading.current_thread() is reader:
            reading.set()
            time.sleep(600)
        return real(model)

    real, reading, source.facts_of = source.facts_of, threading.Event(), stall
    (reader := threading.Thread(target=InferenceSession, args=[path], daemon=True)).start()
    reading.wait()
    in_fork(lambda: InferenceSession(path).close())


@pytest.mark.isolated
def test_an_earlier_exit_handler_can_still_use_its_threads(path):
    script = f"""
import atexit, threading
atexit.register(lambda: (go.set(), worker.join()))
from tests.execution.test_processes import InferenceSession, score
session, go = InferenceSession({str(path)!r}), threading.Event()
worker = threading.Thread(target=lambda: (go.wait(), print(score(session))), daemon=True)
worker.start()
"""
    assert python("-c", script) == "256.0\n"


@linux_only
@isolated
def test_forking_while_other_threads_load_and_run(path):
    def churn():
        while True:
            with InferenceSession(path, THREADED) as other:
                score(other)

    def child():
        assert score(session) == 256
        with InferenceSession(models.counter()) as counter, pytest.raises(RunTimeoutError):
            counter.run(FOREVER, timeout=0.01)

    session = InferenceSession(path, THREADED)
    for _ in range(2):
        threading.Thread(target=churn, daemon=True).start()
    for _ in range(10):
        assert score(session) == 256
        in_fork(child)


@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
@isolated
def test_a_session_travels_to_a_pool(path, method):
    os.chdir(path.parent)
    warnings.simplefilter("ignore", DeprecationWarning)
    with InferenceSession(path.name, THREADED) as session:
        os.chdir(path.anchor)
        assert score(session) == 256
        with multiprocessing.get_context(method).Pool(2) as pool:
            assert pool.map(score, [session] * 4) == [256] * 4


def test_a_session_pickles_as_its_path_and_options(open_model, path):
    pickled = pickle.dumps(open_model(path, free_dimensions={"batch": 256}))
    with pickle.loads(pickled) as twin:
        assert (len(pickled) < 2000, twin.input_metadata["x"].shape) == (True, (256, 256))
    with pytest.raises(InvalidTypeError, match="opened from bytes"):
        pickle.dumps(open_model(path.read_bytes()))


def test_unpickling_does_not_write_the_optimised_model_again(open_model, path, tmp_path):
    saved = tmp_path / "optimised.onnx"
    pickled = pickle.dumps(open_model(path, optimized_model_path=saved, log_level="error"))
    saved.unlink()
    pickle.loads(pickled).close()
    assert not saved.exists()


@pytest.mark.parametrize("attempt", range(3))
@isolated
def test_exit_with_everything_open_and_runs_in_flight(path, attempt):
    counter, session = InferenceSession(models.counter()), InferenceSession(path, THREADED)
    tiny = InferenceSession(models.neg())
    KEPT.extend(
        [session, session.prepare(ONES), *(session.run(ONES)[0].numpy() for _ in range(WARM))]
    )

    def forever(action):
        def repeat():
            while True:
                action()

        threading.Thread(target=repeat, daemon=True).start()

    forever(lambda: counter.run(FOREVER))
    forever(lambda: counter.run(FOREVER, timeout=1e6))
    forever(lambda: score(session))
    forever(lambda: tiny.run({"x": ONES["x"][0]}))
    forever(lambda: InferenceSession(path, THREADED).close())
    loop = asyncio.new_event_loop()
    KEPT.append(loop.create_task(counter.run_async(FOREVER)))
    forever(loop.run_forever)
    wait_for_runs(3)
    time.sleep(0.01 * attempt)


@pytest.mark.isolated
@linux_only
def test_a_fork_waits_for_a_name_that_another_thread_is_importing():
    script = """
import os, signal, sys, threading, time, managed_ort
importing = threading.Event()

def slowly(event, arguments):
    if event == "exec" and getattr(arguments[0], "co_filename", "").endswith("model_info.py"):
        importing.set(), time.sleep(0.3)

sys.addaudithook(slowly)
threading.Thread(target=lambda: managed_ort.ModelInfo).start()
importing.wait()
if not (child := os.fork()):
    signal.alarm(20), managed_ort.ModelInfo, os._exit(0)
print(os.waitpid(child, 0)[1])
"""
    assert python("-W", "ignore", "-c", script) == "0\n"


@pytest.mark.isolated
def test_the_runtime_refuses_to_start_while_python_shuts_down():
    script = """
import os, managed_ort

class Late:
    def __del__(self, ort=managed_ort.OrtEnv, kind=managed_ort.OnnxRuntimeError, write=os.write):
        try:
            ort.instance()
        except kind as error:
            write(1, str(error).encode())

late = Late()
"""
    assert "shuts down" in python("-c", script, timeout=60)
