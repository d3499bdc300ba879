"""Opening can be stopped."""

import asyncio
import functools
import os
import signal
import threading
import time

import pytest

from managed_ort import (
    InferenceSession,
    InvalidArgumentError,
    ModelNotFoundError,
    RunTimeoutError,
    SessionOptions,
)
from managed_ort._native import api
from tests import models, real_models
from tests.support import in_a_loop, isolated, linux_only, nothing_left, wait_until


def while_loading(action):
    """Act on another thread as the runtime's next load begins. Returns that load's outcomes."""
    codes = []

    def act_once_inside(started):
        # By the processor's time, since a stalled thread may take any time to get there.
        wait_until(lambda: time.process_time() > started + 0.03)
        action()

    def create(real, *arguments, **keywords):
        threading.Thread(target=act_once_inside, args=[time.process_time()]).start()
        try:
            session = real(*arguments, **keywords)
        except Exception as error:
            codes.append(error.code)
            raise
        codes.append("loaded")
        return session

    api.CreateSession = functools.partial(create, api.CreateSession)
    api.CreateSessionFromArray = functools.partial(create, api.CreateSessionFromArray)
    return codes


CANCELLED = [12]  # ORT_MODEL_LOAD_CANCELED


@pytest.mark.network
def test_a_timeout_stops_the_runtime_and_leaves_no_cache_entry(tmp_path):
    time_out(model=real_models.piper(), folder=tmp_path)


@isolated
def time_out(model, folder):
    from managed_ort.environment import deadlines

    # The deadline passes when the load has begun, however slow the machine is.
    watched = []
    deadlines.cancel_at = lambda _, work: watched.append(work)
    codes = while_loading(lambda: watched[0].cancel(RunTimeoutError))
    with nothing_left(), pytest.raises(RunTimeoutError, match="opening the model took longer"):
        InferenceSession(model, SessionOptions(cache_dir=folder), timeout=600)
    assert (codes, list(folder.iterdir())) == (CANCELLED, [])


@pytest.mark.network
def test_a_real_deadline(open_model):
    for seconds in 0, 0.02:
        with pytest.raises(RunTimeoutError):
            InferenceSession(real_models.piper(), timeout=seconds)
    InferenceSession(models.neg(), timeout=60).close()
    with pytest.raises(InvalidArgumentError, match="timeout: expected seconds"):
        InferenceSession(models.neg(), timeout=-1)


@pytest.mark.network
@linux_only
@pytest.mark.parametrize("handler", ["Python's", "raises", "returns"])
def test_ctrl_c(handler):
    press(model=real_models.piper(), handler=handler)


@isolated
def press(model, handler):
    def raises(*_):
        raise KeyboardInterrupt

    if handler != "Python's":
        signal.signal(signal.SIGINT, raises if handler == "raises" else lambda *_: None)
    # Python's handler raises before the runtime's status is read, so the flag is watched too.
    cancelled, real = [], api.SessionOptionsSetLoadCancellationFlag
    api.SessionOptionsSetLoadCancellationFlag = lambda *given: cancelled.append(
        real(*given) is None
    )
    codes = while_loading(lambda: os.kill(os.getpid(), signal.SIGINT))
    with nothing_left():
        try:
            InferenceSession(model).close()
        except KeyboardInterrupt:
            codes.append("interrupted")
    assert codes[-1] == ("loaded" if handler == "returns" else "interrupted")
    assert codes[0] in ("loaded" if handler == "returns" else 12, "interrupted")
    assert any(cancelled) == (handler != "returns")


@pytest.mark.network
def test_cancelling_the_task():
    cancel(model=real_models.piper())


@isolated
async def cancel(model):
    loop = asyncio.get_running_loop()
    codes = while_loading(lambda: loop.call_soon_threadsafe(task.cancel))
    task = asyncio.create_task(InferenceSession.open_async(model))
    await asyncio.wait([task])
    assert (task.cancelled(), codes) == (True, CANCELLED)


@in_a_loop
async def test_open_async_opens_a_subclass_and_raises_what_the_constructor_does(tmp_path):
    class Mine(InferenceSession):
        def __init__(self, model, options):
            super().__init__(model, options)
            self.thread = threading.get_ident()
            with pytest.raises(RunTimeoutError):
                InferenceSession(model, timeout=0)

    async with await Mine.open_async(models.neg(), timeout=60) as session:
        assert session.thread != threading.get_ident()
        assert session.run({"x": [1]})[0].numpy() == -1
    with pytest.raises(ModelNotFoundError):
        await Mine.open_async(tmp_path / "absent.onnx")
    with pytest.raises(RunTimeoutError):
        await Mine.open_async(models.neg(), timeout=0)


@in_a_loop
async def test_the_timeout_of_open_async_holds_beside_a_subclasss_own():
    class Patient(InferenceSession):
        def __init__(self, model, options):
            super().__init__(model, options, timeout=600)

    with pytest.raises(RunTimeoutError):
        await Patient.open_async(models.neg(), timeout=0)
