import gc

import pytest

from managed_ort import InferenceSession, SessionOptions, live_handles


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail a test that would be skipped")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--no-skips"):
        report.outcome = "failed"
    return report


@pytest.fixture(autouse=True)
def no_leak():
    """Every test must give back every native handle."""
    before = live_handles()
    yield
    if live_handles() != before:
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
