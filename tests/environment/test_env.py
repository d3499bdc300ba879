import atexit
import logging
import os
import threading
from unittest import mock

import numpy as np
import psutil
import pytest

from managed_ort import (
    DeviceType,
    InferenceSession,
    InvalidArgumentError,
    LogLevel,
    OnnxRuntimeError,
    OrtEnv,
    OrtValue,
    ProviderUnavailableError,
    SessionOptions,
    ThreadPoolOptions,
)
from managed_ort._native import api, library
from managed_ort.environment.threads import usable_cores
from tests import models
from tests.support import in_subprocess, isolated, linux_only, needs_symlinks, wait_until


def test_the_environment_reports_itself():
    env = OrtEnv.instance()
    assert env is OrtEnv.instance()
    assert env.version.startswith("1.")
    assert "CPUExecutionProvider" in env.providers
    assert env.built_in_providers[-1] == "CPUExecutionProvider"
    assert env.providers[: len(env.built_in_providers)] == env.built_in_providers
    assert OrtValue.empty(1, np.float32).device in env.devices
    assert env.devices[0].type is DeviceType.CPU


def test_configuring_late_is_an_error():
    OrtEnv.instance()
    with pytest.raises(OnnxRuntimeError, match="too late"):
        OrtEnv.configure(log_level="error")


def test_a_bad_plugin_is_refused(tmp_path):
    with pytest.raises(ProviderUnavailableError, match="absent"):
        OrtEnv.instance().register_provider_library(tmp_path / "absent")


def load_from(path):
    OrtEnv.configure(library_path=path)
    assert OrtEnv.instance().library_path == path


@pytest.mark.isolated
@needs_symlinks
def test_a_configured_library_wins_over_the_variable(tmp_path):
    (tmp_path / "mine").symlink_to(OrtEnv.instance().library_path)
    in_subprocess(load_from, tmp_path / "mine", env={"MANAGED_ORT_LIBRARY": "absent"})


@linux_only
@isolated
def test_sessions_share_one_pool():
    threads = psutil.Process().num_threads
    before = threads() + 1  # the first load starts the thread that watches for Ctrl-C
    OrtEnv.configure(thread_pool=ThreadPoolOptions(intra_op_threads=4, denormals_as_zero=True))
    add = models.sum_and_difference()
    with InferenceSession(add) as first, InferenceSession(add):
        assert threads() == before + 3
        with InferenceSession(add, SessionOptions(intra_op_threads=2)):
            assert threads() == before + 4
        denormal = np.ones(1_000_000, np.uint32).view(np.float32)
        sums = (first.run({"a": denormal, "b": denormal})[0].numpy() for _ in range(200))
        assert any((total.view(np.uint32) == 0).any() for total in sums)


@linux_only
@pytest.mark.parametrize("shared", [False, True])
@isolated
def test_each_pool_has_its_variable(shared):
    os.environ.update(ORT_INTRA_OP_NUM_THREADS="2", ORT_INTER_OP_NUM_THREADS="6")
    threads = psutil.Process().num_threads
    before = threads() + 1  # the first load starts the thread that watches for Ctrl-C
    OrtEnv.configure(thread_pool=ThreadPoolOptions() if shared else None)
    with InferenceSession(models.neg(), SessionOptions(execution_mode="parallel")):
        wait_until(lambda: threads() == before + 1 + 5, seconds=5)  # the caller is one of each


def levels_heard_while_opening(*levels):
    heard, least, logger = [], [], logging.getLogger("managed_ort")
    logger.setLevel(logging.DEBUG)
    logger.addFilter(lambda record: heard.append(record.levelno))
    unused = models.parse("(float[n] x) => (float[n] y) <float spare = {1}> {y = Neg(x)}")
    for level in levels:
        OrtEnv.instance().log_level = level
        assert OrtEnv.instance().log_level is LogLevel(level)
        heard.clear()
        InferenceSession(unused).close()
        least.append(min(heard, default=None))
    return least


@isolated
def test_the_log_level_changes_but_not_to_one_that_could_deadlock():
    OrtEnv.configure(log_level="error")
    assert levels_heard_while_opening("warning", LogLevel.FATAL) == [logging.WARNING, None]
    for level in "info", "verbose":
        with pytest.raises(
            InvalidArgumentError, match=rf"deadlock.*configure\(log_level='{level}'"
        ):
            OrtEnv.instance().log_level = level
    with pytest.raises(InvalidArgumentError, match="log_level: unknown value 'loud'"):
        OrtEnv.instance().log_level = "loud"
    assert OrtEnv.instance().log_level is LogLevel.FATAL


@isolated
def test_a_runtime_that_started_chatty_takes_any_level_until_the_exit():
    def too_late():
        with mock.patch.object(api, "UpdateEnvWithCustomLogLevel") as update:
            OrtEnv.instance().log_level = "verbose"
        update.assert_not_called()

    atexit.register(too_late)  # before the runtime's own handler, and so called after it
    OrtEnv.configure(log_level="info")
    heard = levels_heard_while_opening("error", "verbose", "info")
    assert heard == [None, logging.DEBUG, logging.INFO]


@isolated
def test_telemetry_can_be_turned_off_again():
    OrtEnv.configure(telemetry=True)
    OrtEnv.disable_telemetry()
    assert not library.Settings.telemetry
    OrtEnv.instance()
    with mock.patch.object(api, "DisableTelemetryEvents") as disable:
        OrtEnv.disable_telemetry()
    disable.assert_called_once()


@isolated
def test_a_verbose_log_neither_deadlocks_nor_outlives_the_interpreter():
    seen = []

    class Reentrant(logging.Handler):
        def emit(self, record):
            seen.append(OrtValue.empty(1, np.float32).shape)

    logging.getLogger("managed_ort").addHandler(Reentrant())
    logging.getLogger("managed_ort").setLevel(logging.DEBUG)
    OrtEnv.configure(log_level="verbose")
    session = InferenceSession(models.neg(), SessionOptions(execution_mode="parallel"))

    def grow_the_arena():
        kept = []
        while True:
            kept = [*kept[-20:], session.run({"x": np.ones(500_000, np.float32)})]

    for _ in range(4):
        threading.Thread(target=grow_the_arena, daemon=True).start()
    for _ in range(100):
        session.run({"x": np.ones(500_000, np.float32)}).close()
    assert len(seen) > 20


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, 8),
        ({"proc/self/cgroup": "0::/", "sys/fs/cgroup/cpu.max": "max 100000"}, 8),
        ({"proc/self/cgroup": "0::/a/b", "sys/fs/cgroup/a/cpu.max": "250000 100000"}, 2),
        ({"proc/self/cgroup": "0::/", "sys/fs/cgroup/cpu.max": "20000 100000"}, 1),
        (
            {
                "proc/self/cgroup": "3:cpuset:/\n2:cpu,cpuacct:/docker/1",
                "sys/fs/cgroup/cpu/cpu.cfs_quota_us": "300000",
                "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000",
            },
            3,
        ),
        (
            {
                f"sys/devices/system/cpu/cpu{n}/topology/thread_siblings_list": f"core {n % 4}"
                for n in range(8)
            },
            4,
        ),
    ],
)
def test_the_default_pool_fits_the_cores_and_the_quota(tmp_path, files, cores):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert usable_cores(set(range(8)), tmp_path) == cores
