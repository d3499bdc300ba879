"""Giving a checked request to the runtime."""

from time import perf_counter_ns

from managed_ort._native.call import Call
from managed_ort.execution import interrupts
from managed_ort.execution.control import RunControl
from managed_ort.execution.failures import run_error
from managed_ort.execution.request import Request
from managed_ort.values.kinds.payload import Payload
from managed_ort.values.results import RunResults, results_of


def execute(request: Request, control: RunControl | None) -> list[Payload]:
    """Run the model once. Each numeric output views the memory that the runtime wrote.

    If anything fails, the native call is dropped and releases what it holds. An exception or a
    Ctrl-C at any point therefore leaves nothing to clean up.
    """
    if control is not None:
        control.raise_if_cancelled()
    if request.signature.capture is not None:
        return request.signature.capture.execute(request, control)
    call = request.fill_call()  # a `Binding` overrides this and `take_outputs`, to keep its call
    if request.is_brief and not (control and control.has_settings):
        # A brief run skips `RunControl.run` and the Ctrl-C watcher. That is safe, because no signal
        # handler, fork or exit can begin while this thread has the GIL.
        status = call.run_keeping_gil()
    else:
        status = _run_and_time(call, request, control)
    if status:
        raise run_error(status, request)
    return request.take_outputs(call)


def execute_to_results(request: Request, control: RunControl | None) -> RunResults:
    """The whole of a checked request's run, as one function for a worker thread to call."""
    return results_of(request.signature.positions, execute(request, control))


def _run_and_time(call: Call, request: Request, control: RunControl | None) -> int | None:
    """Run without the GIL, so that other threads go on and the run can be cancelled."""
    started = perf_counter_ns()
    status = interrupts.run_interruptibly(call, request, control)
    if not status:
        request.note_duration(perf_counter_ns() - started)
    return status
