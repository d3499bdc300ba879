"""Timeouts, tokens, Ctrl-C and closing, against a run that would never end."""

import asyncio
import concurrent.futures
import os
import random
import signal
import socket
import sys
import threading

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
from tests import models
from tests.models import FOREVER
from tests.support import WARM, isolated, linux_only, nothing_left, wait_for_runs


def counts(session, steps=3, **limits):
    return session.run({"steps": np.array(steps)}, **limits)[0].numpy() == steps


def when_running(action):
    threading.Thread(target=lambda: (wait_for_runs(), action())).start()


def press_ctrl_c():
    os.kill(os.getpid(), signal.SIGINT)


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


@pytest.mark.parametrize("timeout", [-1, float("nan"), "1"])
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


@linux_only
@isolated
def test_ctrl_c_stops_the_first_run_and_a_warm_one():
    handler = signal.getsignal(signal.SIGINT)
    with nothing_left(), InferenceSession(models.counter()) as session:
        for limits in {}, {}, {"timeout": 1e6}:
            when_running(press_ctrl_c)
            with pytest.raises(KeyboardInterrupt):
                session.run(FOREVER, **limits)
            assert all(counts(session) for _ in range(WARM))
    assert (signal.getsignal(signal.SIGINT), signal.set_wakeup_fd(-1)) == (handler, -1)


@linux_only
@isolated
def test_ctrl_c_stops_a_blocking_run_inside_asyncio():
    async def main():
        with InferenceSession(models.counter()) as session:
            when_running(press_ctrl_c)
            session.run(FOREVER)

    with pytest.raises(KeyboardInterrupt):
        asyncio.run(main())


@linux_only
@isolated
def test_the_applications_handler_and_wakeup_fd_still_get_the_signal():
    handled, (reader, writer) = [], socket.socketpair()
    writer.setblocking(False)
    signal.signal(signal.SIGINT, lambda *_: handled.append(True))
    signal.set_wakeup_fd(writer.fileno())
    with InferenceSession(models.counter()) as session:
        when_running(lambda: threading.Timer(0.02, press_ctrl_c).start())
        assert counts(session, 500_000)  # the handler did not raise, so the run completes
    assert (handled, reader.recv(9)) == ([True], bytes([signal.SIGINT]))
    assert signal.set_wakeup_fd(-1) == writer.fileno()


@linux_only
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


@linux_only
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
        except KeyboardInterrupt:
            interrupts += 1
        armed = False
        session = reopened() if session.closed else session
    signal.setitimer(signal.ITIMER_REAL, 0)
    session.close()
    assert signal.set_wakeup_fd(-1) == -1
