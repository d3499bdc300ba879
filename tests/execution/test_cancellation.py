"""Timeouts, tokens, Ctrl-C and closing, against a run that would never end."""

import _thread
import asyncio
import concurrent.futures
import contextlib
import itertools
import os
import queue
import random
import signal
import socket
import sys
import threading
import time

import numpy as np
import pytest

from managed_ort import (
    CancellationToken,
    InferenceSession,
    InvalidArgumentError,
    RunCancelledError,
    RunOptions,
    RunTimeoutError,
    SessionOptions,
    live_handles,
)
from managed_ort.execution import workers
from tests import models
from tests.models import FOREVER
from tests.runtime_calls import recording
from tests.support import WARM, has_gil, isolated, nothing_left, python, wait_for_runs, wait_until

needs_posix_signals = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")


def counts(session, steps=3, **limits):
    return session.run({"steps": np.array(steps)}, **limits)[0].numpy() == steps


def when_running(action):
    threading.Thread(target=lambda: (wait_for_runs(), action())).start()


def press_ctrl_c():
    if sys.platform == "win32":  # where `kill` ends the process, and a console calls from a thread
        signal.raise_signal(signal.SIGINT)
    else:
        os.kill(os.getpid(), signal.SIGINT)


def press_ctrl_c_after(seconds):
    """Not a `Timer`, whose `start` raises RuntimeError if it is interrupted at the wrong moment."""
    _thread.start_new_thread(lambda: (time.sleep(seconds), press_ctrl_c()), ())


@isolated
def test_a_timeout_stops_a_cold_warm_prepared_or_bound_run():
    with nothing_left(), InferenceSession(models.counter()) as session:
        with session.prepare({"steps": 1}) as step, session.create_io_binding() as binding:
            step.inputs["steps"] = 2**62
            binding.bind_input("steps", 2**62)
            for run in [lambda **limits: session.run(FOREVER, **limits), step.run, binding.run] * 2:
                with pytest.raises(RunTimeoutError):
                    run(timeout=0.02)
                assert all(counts(session, timeout=1e9) for _ in range(WARM))
        assert issubclass(RunTimeoutError, TimeoutError)


@pytest.mark.parametrize("timeout", [-1, float("nan"), "1", 10**400])
def test_a_bad_timeout_is_refused(open_model, timeout):
    with pytest.raises(InvalidArgumentError, match="timeout"):
        counts(open_model(models.counter()), timeout=timeout)


@isolated
def test_a_token_stops_its_own_runs_only():
    mine, other = (RunOptions(cancellation=CancellationToken()) for _ in range(2))
    with (
        InferenceSession(models.counter()) as session,
        concurrent.futures.ThreadPoolExecutor() as pool,
    ):
        runs = [pool.submit(session.run, FOREVER, options=each) for each in (mine, mine, other)]
        wait_for_runs(3)
        mine.cancellation.cancel()
        assert [type(run.exception()) for run in runs[:2]] == [RunCancelledError] * 2
        with pytest.raises(RunCancelledError):
            counts(session, options=mine)
        assert counts(session, options=other)
        assert not runs[2].done()
        other.cancellation.cancel()


@isolated
def test_close_lets_runs_finish_and_then_releases():
    session = InferenceSession(models.counter())
    with concurrent.futures.ThreadPoolExecutor() as pool:
        runs = [pool.submit(counts, session, 500_000) for _ in range(2)]
        wait_for_runs(2)
        session.close()
        assert live_handles()["session"] == 1
        assert all(run.result() for run in runs)
    assert live_handles()["session"] == 0


@pytest.mark.parametrize("press", [press_ctrl_c, _thread.interrupt_main])  # Jupyter's, on Windows
@isolated
def test_ctrl_c_stops_the_first_run_and_a_warm_one(press):
    handler = signal.getsignal(signal.SIGINT)
    with nothing_left(), InferenceSession(models.counter()) as session:
        for limits in {}, {}, {"timeout": 1e6}:
            when_running(press)
            with pytest.raises(KeyboardInterrupt):
                session.run(FOREVER, **limits)
            assert all(counts(session) for _ in range(WARM))
    assert (signal.getsignal(signal.SIGINT), signal.set_wakeup_fd(-1)) == (handler, -1)


@pytest.mark.parametrize("moment", ["before", "at the start", "during"])
@isolated
def test_ctrl_c_stops_a_blocking_run_inside_asyncio(moment):
    async def main():
        if moment == "before":
            press_ctrl_c()  # asyncio cancels this task, which would learn of it at an `await`
        elif moment == "during":
            when_running(press_ctrl_c)
        else:
            press_ctrl_c_after(chance.random() / 4000)
        session.run(FOREVER)

    chance = random.Random(0)
    with InferenceSession(models.counter()) as session:
        for _ in range(10):
            with pytest.raises(KeyboardInterrupt):
                asyncio.run(main())


@isolated
def test_a_task_that_ctrl_c_cancelled_can_still_run_a_model():
    async def main():
        try:
            press_ctrl_c()
            await asyncio.sleep(60)
        finally:
            cleaned_up.append(counts(session, 200_000))

    cleaned_up = []
    with InferenceSession(models.counter()) as session, pytest.raises(KeyboardInterrupt):
        asyncio.run(main())
    assert cleaned_up == [True]


@isolated
def test_ctrl_c_near_either_end_of_a_run_is_raised_exactly_once():
    chance = random.Random(0)
    with InferenceSession(models.counter()) as session:
        for turn in range(300):
            with pytest.raises(KeyboardInterrupt):  # noqa: PT012
                press_ctrl_c_after(chance.random() / 2000)
                while True:
                    counts(session, 2**62 if turn % 2 else 1)
            assert counts(session, 500)  # which a late watcher would stop


@isolated
def test_a_handler_that_returns_runs_at_once_and_the_run_goes_on():
    handled, (reader, writer) = [], socket.socketpair()
    writer.setblocking(False)
    signal.signal(signal.SIGINT, lambda *_: handled.append(len(calls)))
    signal.set_wakeup_fd(writer.fileno())
    with recording() as calls, InferenceSession(models.counter()) as session:
        assert all(counts(session) for _ in range(WARM))
        when_running(press_ctrl_c)
        assert counts(session, 500_000)
        assert (handled, len(calls)) == ([WARM], WARM + 1)
    assert (reader.recv(9), signal.set_wakeup_fd(-1)) == (bytes([signal.SIGINT]), writer.fileno())


@isolated
def test_a_handler_may_stop_the_run_or_make_another():
    options = RunOptions(cancellation=CancellationToken())
    with nothing_left(), InferenceSession(models.counter()) as session:
        for handler, error in (
            (lambda *_: sys.exit(3), SystemExit),
            (lambda *_: counts(session) and options.cancellation.cancel(), RunCancelledError),
        ):
            signal.signal(signal.SIGINT, handler)
            assert all(counts(session) for _ in range(WARM))
            when_running(press_ctrl_c)
            with pytest.raises(error):
                session.run(FOREVER, options=options)


@isolated
def test_under_a_handler_only_a_run_that_may_be_long_leaves_the_main_thread():
    def on_main(size):
        session.run({"x": np.ones(size, "f")})
        return calls[-1].thread == threading.get_ident()

    signal.signal(signal.SIGINT, lambda *_: None)
    with recording() as calls, InferenceSession(models.unary("Shrink")) as session:
        assert not on_main(10)
        assert any(on_main(10) for _ in range(50))
        assert not on_main(1000)


@needs_posix_signals
@isolated
def test_the_applications_wakeup_fd_gets_its_signals_and_stays_quiet():
    reader, writer = socket.socketpair()
    writer.setblocking(False)
    signal.signal(signal.SIGUSR1, lambda *_: None)
    signal.set_wakeup_fd(writer.fileno(), warn_on_full_buffer=False)
    with InferenceSession(models.counter()) as session:
        when_running(lambda: (os.kill(os.getpid(), signal.SIGUSR1), press_ctrl_c()))
        with pytest.raises(KeyboardInterrupt):
            session.run(FOREVER)
    assert {*reader.recv(1), *reader.recv(1)} == {signal.SIGUSR1, signal.SIGINT}
    for _ in range(2000):  # which fills the socket. A warning would go to stderr, and fail this.
        signal.raise_signal(signal.SIGUSR1)


@isolated
def test_a_run_needs_no_socket():
    socket.socket = socket.socketpair = None
    with InferenceSession(models.counter()) as session:
        assert counts(session)
        with pytest.raises(RunTimeoutError):
            session.run(FOREVER, timeout=0.01)


UNDER_GEVENT = """
import os, signal, sys, subprocess
if sys.argv[1] == "after":
    import managed_ort
from gevent import monkey, spawn
monkey.patch_all()
import managed_ort

session = managed_ort.InferenceSession(sys.stdin.buffer.read())

def forever(**limits):
    try:
        session.run({"steps": 2**62}, **limits)
    except BaseException as error:
        print(type(error).__name__)

forever(timeout=0.05)
spawn(forever, timeout=0.05).join()
with subprocess.Popen(f"sleep 0.5; kill -INT {os.getpid()}", shell=True):
    spawn(forever).join()
"""


@pytest.mark.isolated
@pytest.mark.extra_packages
@needs_posix_signals
@pytest.mark.parametrize("patched", ["before", "after"])
def test_timeouts_and_ctrl_c_work_under_gevent(patched):
    pytest.importorskip("gevent", reason="needs gevent")
    printed = python("-c", UNDER_GEVENT, patched, stdin=models.counter(), timeout=30)
    assert printed.split() == ["RunTimeoutError", "RunTimeoutError", "KeyboardInterrupt"]


@isolated
def test_a_stale_wakeup_fd_does_not_fail_a_run():
    with InferenceSession(models.counter()) as session:
        assert counts(session)
        reader, writer = socket.socketpair()
        with reader, writer:
            writer.setblocking(False)
            signal.set_wakeup_fd(writer.fileno())
        assert counts(session)
    assert signal.set_wakeup_fd(-1) == -1


@needs_posix_signals
@isolated
def test_an_interrupt_at_any_point_corrupts_nothing():
    def interrupt(_, frame):
        if armed and "managed_ort" in frame.f_globals.get("__name__", ""):
            raise KeyboardInterrupt

    def reopened():
        return InferenceSession(models.classifier(), SessionOptions(intra_op_threads=1))

    sys.unraisablehook = lambda _: None  # an interrupt inside any `__del__` is reported here
    signal.signal(signal.SIGALRM, interrupt)
    chance, armed, interrupts = random.Random(0), False, 0
    feeds = [{"x": np.full((rows, 4), rows, np.float32)} for rows in (1, 2, 3, 20_000)]
    session = reopened()
    wanted = [session.run(feed)["probabilities"].as_sequence()[0].as_map() for feed in feeds]
    signal.setitimer(signal.ITIMER_REAL, 1e-4, 1.37e-4)
    while interrupts < 3000:
        at = chance.choices(range(4), [100, 100, 100, 0.2])[0]
        try:
            armed = True
            with session.run(feeds[at]) as results:
                labels, first = results[0].numpy(), results[1].as_sequence()[0].as_map()
            assert first == wanted[at]
            assert set(labels) == {max(first, key=first.get)}
            if chance.random() < 0.002:
                session.close()
                time.sleep(0)  # an interrupt during the release is raised at the next call
        except KeyboardInterrupt:
            interrupts += 1
        armed = False
        session = reopened() if session.closed else session
    signal.setitimer(signal.ITIMER_REAL, 0)
    session.close()
    assert signal.set_wakeup_fd(-1) == -1


@pytest.mark.slow
@needs_posix_signals
# Without the GIL, so many signals crash 3.14.3 when threads wait on a queue (CPython gh-148820).
@pytest.mark.parametrize("own_handler", [False, True] if has_gil() else [False])
@pytest.mark.parametrize("model", ["neg", "counter"])
@isolated
def test_interrupts_leak_nothing_and_raise_nothing_else(model, own_handler):
    def interrupt(_, frame):
        if frame.f_globals["__name__"].startswith("managed_ort.") and armed:
            raise KeyboardInterrupt

    signal.signal(signal.SIGALRM, interrupt)
    if own_handler:
        signal.signal(signal.SIGINT, lambda *_: None)
    feeds = [{"x": np.ones(size, "f")} for size in (1, 1, 2, 9000, 9001)]
    feeds = itertools.cycle(feeds if model == "neg" else [{"steps": np.array(2)}])
    options, armed, interrupts = RunOptions(cancellation=CancellationToken()), False, 0
    with nothing_left(), InferenceSession(getattr(models, model)()) as session:
        signal.setitimer(signal.ITIMER_REAL, 1e-4, 1.37e-4)
        while interrupts < 5000:
            try:
                armed = True
                assert session.run(next(feeds), options=options, timeout=60)[0].numpy().flat[0] in (
                    -1,
                    2,
                )
            except KeyboardInterrupt:
                interrupts += 1
            armed = False
        signal.setitimer(signal.ITIMER_REAL, 0)
        wait_until(lambda: not workers.pool.unfinished)  # a job that was withdrawn holds its call
    assert signal.set_wakeup_fd(-1) == -1


@needs_posix_signals
@isolated
def test_an_interrupt_never_leaves_a_lock_held():
    from managed_ort.environment.os_threads import new_lock, new_reentrant_lock

    def interrupt(_, frame):
        if frame.f_code is hold.__code__ or frame.f_globals["__name__"].startswith("managed_ort."):
            raise KeyboardInterrupt

    def hold(lock):
        with lock:
            pass

    locks = [make() for make in [new_lock, new_reentrant_lock] * 200]
    signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, 1e-4, 1.37e-4)
    for lock in locks:
        with contextlib.suppress(KeyboardInterrupt):
            while True:
                hold(lock)
        with pytest.raises(RuntimeError):
            lock.release()
    signal.setitimer(signal.ITIMER_REAL, 0)


@isolated
def test_the_timer_outlives_waits_of_a_microsecond():
    from managed_ort.environment import deadlines

    class Work:
        def cancel(self, _):
            stopped.put(self)

    deadlines._LONGEST_SLEEP = 1e-6
    stopped, end = queue.Queue(), time.monotonic() + 4
    for microseconds in itertools.cycle(range(60)):
        deadlines.cancel_at(time.monotonic() + microseconds / 1e6, work := Work())
        while stopped.get(timeout=30) is not work:
            pass
        if time.monotonic() > end:
            break
