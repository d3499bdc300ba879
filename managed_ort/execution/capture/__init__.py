"""Graph capture: a device records the kernels of one run, and later launches them all at once.

A session with `graph_capture` hands every run to `GraphCapture.execute`. Runs with equal `RunKey`s
do equal work, and go through three stages:

1. The first few are ordinary runs, which are only counted.
2. Then a `CapturedGraph` is made. The caller still gets an ordinary run's result, and a replay is
   compared with it. That happens once more, for the first run that brings other data.
3. Later runs copy their inputs into the graph's own buffers, replay it, and copy the outputs out.

A graph never touches the caller's memory. So its warm-up runs cannot advance the caller's state,
and no replay can change an earlier result. `loading/capturing.py` decides which models may capture.
"""

import collections
from collections.abc import Callable

from managed_ort._native.handles import DeviceLock, Handle, holding
from managed_ort._untyped import Array
from managed_ort.environment import device_lock, process
from managed_ort.environment.devices import CUDA_PROVIDER, Device
from managed_ort.environment.logs import logger
from managed_ort.environment.os_threads import new_reentrant_lock
from managed_ort.errors import InvalidArgumentError, OnnxRuntimeError, clear_our_frames
from managed_ort.execution.capture.captured_graph import CapturedGraph, host_copies
from managed_ort.execution.capture.keys import Keys, RunKey
from managed_ort.execution.capture.threads import CudaThreads
from managed_ort.execution.control import RunControl
from managed_ort.execution.failures import run_error
from managed_ort.execution.interrupts import run_interruptibly
from managed_ort.execution.request import Request
from managed_ort.loading import config_keys
from managed_ort.loading.native_session import NativeSession
from managed_ort.values.kinds import device_memory
from managed_ort.values.kinds.payload import Payload, device_of

MOST_GRAPHS = 16  # the runtime keeps each until the session is released
_RUNS_BEFORE_CAPTURE = 3
_MOST_COUNTED = 4096
_WAIT_FOR_OTHER_THREADS = 0.1  # in seconds
_BACK_OFF = 256  # in runs, after other threads were busy for longer than that

Outcome = list[Payload] | int  # the outputs, or the OrtStatus of a failure


class GraphCapture:
    """The captured graphs of one session. Its runs take turns, since they share one stream."""

    def __init__(self, session: NativeSession, device: Device) -> None:
        self._session = session
        self._device = device
        self._keys = Keys(session, device)
        self._threads = CudaThreads() if device.provider == CUDA_PROVIDER else None
        self._turn = new_reentrant_lock()
        self._graphs: dict[RunKey, CapturedGraph] = {}
        self._ordinary_runs = collections.Counter[RunKey]()
        self._attempts = 0
        self._has_failed = False
        self._logged: set[str] = set()

    def execute(
        self, request: Request, control: RunControl | None, *, capture_now: bool = False
    ) -> list[Payload]:
        """What `execute.execute` does for other sessions."""
        control = control or RunControl()
        _check_raw_settings(control)
        control.add_setting(config_keys.GRAPH_ID, config_keys.NO_GRAPH)
        # A replay would skip the adapters, and would leave no log or profile.
        may_replay = not (control.adapters or control.has_settings)

        def run(options: Handle) -> Outcome:
            if may_replay:
                return self._run(request, options, capture_now)
            return self._run_ordinarily(request, options)

        turn = _Turn(self._turn, self._threads, run)
        if status := run_interruptibly(turn, request, control):
            raise run_error(status, request)
        return turn.outputs

    def trim(self) -> None:
        """Shrink the GPU's arena, unless a graph has its scratch memory there."""
        with self._turn:
            if self._threads and not self._attempts:
                self._threads.call(self._session.trim_device)

    def _run(self, request: Request, options: Handle, capture_now: bool) -> Outcome:
        key = self._keys.key_of(request)
        # The graph is taken out while in use, because a signal handler may run the session too.
        graph = self._graphs.pop(key, None)
        try:
            if graph and graph.fits(request):
                with holding(self._session.handle.lock):
                    if graph.is_trusted_with(request):
                        return graph.replay(request)
            elif graph or not self._is_time_to_capture(key, request, capture_now):
                return self._run_ordinarily(request, options)

            inputs = host_copies(request.inputs)  # before a cache is updated in place
            outcome = self._run_ordinarily(request, options)
            if isinstance(outcome, int):
                return outcome
            try:
                graph = graph or self._capture(key, request, inputs, outcome)
                if graph:
                    with holding(self._session.handle.lock):
                        graph.check(inputs, outcome)
            except OnnxRuntimeError as error:
                graph = None
                self._has_failed = True
                self._log_once(str(error))
                clear_our_frames(error)
            return outcome
        finally:
            if graph:
                self._graphs[key] = graph

    def _run_ordinarily(self, request: Request, options: Handle) -> Outcome:
        call = request.fill_call()
        with holding(self._session.handle.lock):
            if status := call.run(options):
                return status
        outputs = list(request.take_outputs(call))
        if self._threads and self._attempts and request.targets:
            # These lie in CUDA's arena, which a replay uses as scratch memory without asking.
            for slot in request.targets.device_outputs:
                position = slot - len(request.inputs)
                output = outputs[position]
                outputs[position] = device_memory.copy_to(output, device_of(output))
        return outputs

    def _is_time_to_capture(self, key: RunKey, request: Request, capture_now: bool) -> bool:
        if self._has_failed:
            return False
        if len(self._ordinary_runs) >= _MOST_COUNTED:
            self._ordinary_runs.clear()
        self._ordinary_runs[key] += 1
        if self._ordinary_runs[key] < _RUNS_BEFORE_CAPTURE and not capture_now:
            return False
        obstacle = self._keys.obstacle(request)
        if self._attempts >= MOST_GRAPHS:
            obstacle = f"the session has its {MOST_GRAPHS} graphs already"
        if obstacle:
            self._log_once(obstacle)
        return obstacle is None

    def _capture(
        self, key: RunKey, request: Request, inputs: list[Array], outputs: list[Payload]
    ) -> CapturedGraph | None:
        """A new graph, or None if other threads keep CUDA busy."""
        if self._threads is None:
            with holding(self._session.handle.lock):
                return self._new_graph(key, request, inputs, outputs)
        with process.native_work(), device_lock.CUDA.alone(_WAIT_FOR_OTHER_THREADS) as is_alone:
            if is_alone:
                return self._new_graph(key, request, inputs, outputs)
        self._ordinary_runs[key] = -_BACK_OFF
        return None

    def _new_graph(
        self, key: RunKey, request: Request, inputs: list[Array], outputs: list[Payload]
    ) -> CapturedGraph:
        self._attempts += 1  # a failed attempt spoils its id, so none is used twice
        places = self._keys.places_of(request)
        return CapturedGraph(self._attempts, request.signature, key, places, inputs, outputs)

    def _log_once(self, reason: str) -> None:
        if reason not in self._logged:
            self._logged.add(reason)
            logger().warning("a run is not captured: %s", reason)


class _Turn:
    """Stands in for the native call of one run, so that it can be cancelled like any other."""

    def __init__(
        self, lock: DeviceLock, threads: CudaThreads | None, run: Callable[[Handle], Outcome]
    ) -> None:
        self.lock: DeviceLock | None = lock
        self.outputs: list[Payload] = []
        self._threads = threads
        self._run = run

    def run(self, options: Handle) -> int | None:
        if self._threads:
            outcome = self._threads.call(lambda: self._run(options))
        else:
            outcome = self._run(options)
        if isinstance(outcome, int):
            return outcome
        self.outputs = outcome
        return None


def _check_raw_settings(control: RunControl) -> None:
    settings = control.raw_settings
    if config_keys.GRAPH_ID in settings:
        raise InvalidArgumentError(f"graph_capture sets {config_keys.GRAPH_ID!r} by itself")
    if "gpu" in str(settings.get(config_keys.SHRINK_ARENAS)):
        raise InvalidArgumentError(
            "with graph_capture, shrinking the GPU's arena could free memory that a graph uses. "
            "Call session.trim(), which does it where that is safe"
        )
