"""Opening a session from asyncio."""

import asyncio
import contextlib
import contextvars
import functools
from collections.abc import Callable
from typing import TypeVar

from managed_ort.environment.workers import Job, pool
from managed_ort.errors import RunCancelledError
from managed_ort.execution import load_control
from managed_ort.execution.doorbell import doorbell_of
from managed_ort.execution.runnable import Runnable

Session = TypeVar("Session", bound=Runnable)


async def open_async(construct: Callable[[], Session], timeout: object) -> Session:
    loop, control = asyncio.get_running_loop(), load_control.LoadControl(timeout)
    done, context = loop.create_future(), contextvars.copy_context()
    context.run(load_control.offered.set, control)
    job = Job(
        functools.partial(context.run, construct), functools.partial(doorbell_of(loop).ring, [done])
    )
    pool.submit(job.work)
    try:
        await done
    except asyncio.CancelledError:
        control.stop(RunCancelledError)
        while not job.finished:  # or the caller would go on while the load still takes its memory
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.sleep(0.005)
        with contextlib.suppress(Exception):
            job.result().close()  # it came too late to be stopped
        raise
    return job.result()
