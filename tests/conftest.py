import gc
import signal

import pytest

from managed_ort import InferenceSession, SessionOptions, live_handles
from tests import real_models
from tests.runtime_calls import recording
from tests.support import handles_after, handles_now, has_gil


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail a test that would be skipped")


def pytest_configure(config):
    # A shell's background job ignores Ctrl-C, and so would each interpreter that a test starts.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "fast_path" in item.fixturenames:
            item.add_marker("fast_path")
            item.add_marker("needs_gil")
        if item.get_closest_marker("needs_gil") and not has_gil():
            item.add_marker(pytest.mark.skip(reason="needs the GIL, for exact reference counts"))


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    real_models.may_download = item.get_closest_marker("network") is not None


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--no-skips"):
        report.outcome = "failed"
    return report


@pytest.fixture(autouse=True)
def no_leak():
    """Every test must give back every native handle."""
    before = handles_now()
    yield
    if handles_after(before) != before:
        gc.collect()  # pytest keeps tracebacks, and so the test's own variables, in cycles
    assert live_handles() == before


@pytest.fixture
def open_model(no_leak):
    """Opens sessions, with one thread unless told otherwise, and closes them afterwards."""
    sessions = []

    def opener(model, **options):
        sessions.append(
            InferenceSession(model, SessionOptions(**{"intra_op_threads": 1} | options))
        )
        return sessions[-1]

    yield opener
    for session in sessions:
        session.close()


@pytest.fixture
def runtime_calls():
    with recording() as calls:
        yield calls


@pytest.fixture
def brief_runs(monkeypatch):
    """Every run counts as brief, so that its path does not depend on how busy the machine is."""
    monkeypatch.setattr("managed_ort.execution.execute.perf_counter_ns", lambda: 0)
    monkeypatch.delenv("MANAGED_ORT_NO_SHORTCUT", raising=False)


@pytest.fixture
def fast_path(brief_runs):
    """For a test of the fast path itself, even when the rest of the suite runs without it."""
