"""Runner: from the arguments of `run` to its results."""

from managed_ort._untyped import UserData
from managed_ort.execution import naming
from managed_ort.execution.binding import Binding
from managed_ort.execution.control import RunControl
from managed_ort.execution.execute import execute
from managed_ort.execution.fast_path import FastPath
from managed_ort.execution.fixed_inputs import without_fixed_inputs
from managed_ort.execution.job_queue import JobQueue
from managed_ort.execution.naming import Inputs, Names, OutputNames
from managed_ort.execution.request import Request
from managed_ort.execution.signature import Signature
from managed_ort.execution.targets import Targets
from managed_ort.loading.native_session import NativeSession
from managed_ort.metadata.node import OnnxValueType
from managed_ort.options.run import RunOptions
from managed_ort.values.base import held_by
from managed_ort.values.conversion.tables import DictTables
from managed_ort.values.results import RunResults, results_of

_MOST_SIGNATURES = 64


class Runner:
    """Runs one native session, for any number of threads and tasks.

    An open `InferenceSession` holds a runner, and so do its bindings, streams and batchers. The
    native session is released when the last of them has let go.
    """

    def __init__(self, session: NativeSession) -> None:
        self.session = session
        self._fast_path = FastPath()
        self._capture = None
        if session.capture_device:
            from managed_ort.execution.capture import GraphCapture  # which few sessions need

            self._capture = GraphCapture(session, session.capture_device)
        self._queue = JobQueue()
        self._signatures: dict[tuple[object, ...], Signature] = {}
        self._dict_tables = DictTables.of(session.description)
        self._has_fixed_inputs = bool(session.fixed_inputs)
        self._optional_inputs = [
            name
            for name, node in session.description.inputs.items()
            if node.value_type is OnnxValueType.OPTIONAL
        ]

    def run(
        self,
        inputs: Inputs,
        output_names: OutputNames = None,
        out: object = None,
        options: RunOptions | None = None,
        timeout: float | None = None,
    ) -> RunResults:
        names = None if output_names is None else naming.names_of(output_names)
        if self._has_fixed_inputs and type(inputs) is dict:
            # The fast path knows a feed by the inputs that reach the runtime.
            inputs = without_fixed_inputs(self.session, inputs)
        results = self._fast_path.try_run(inputs, names, out, options, timeout)
        if results is not None:
            return results
        control = RunControl.of(self.session, options, timeout)
        request = self.check(inputs, names, out, control)
        outputs = execute(request, control)
        self._fast_path.observe(request, outputs)
        return results_of(request.signature.positions, outputs)

    async def run_async(
        self,
        inputs: Inputs,
        output_names: OutputNames = None,
        out: object = None,
        options: RunOptions | None = None,
        timeout: float | None = None,
    ) -> RunResults:
        """Check the request on the event loop, and let a worker thread run it."""
        from managed_ort.execution import async_jobs  # asyncio is slow to import

        control = RunControl.of(self.session, options, timeout)
        request = self.check(inputs, naming.names_of(output_names), out, control)
        return await async_jobs.run_request(self._queue, request, control)

    def check(
        self, inputs: UserData, names: Names, out: object = None, control: RunControl | None = None
    ) -> Request:
        """Match the names against the model, and convert the values for the runtime."""
        feed = inputs
        if type(feed) is not dict:
            feed = naming.feed_of(inputs, self.session.description.inputs)
        if self._dict_tables is not None:
            feed = self._dict_tables.feed_of(feed)
        if self._has_fixed_inputs:
            feed = without_fixed_inputs(self.session, feed)
        if self._optional_inputs:
            feed = self._without_empty_optionals(feed)
        signature = self._signatures.get((names, *feed)) or self._add_signature(feed, names)
        targets = None if out is None else Targets.named(signature, out)
        if targets is not None and targets.device_outputs:
            # Only a binding can ask the runtime to allocate an output on a device.
            request: Request = Binding(signature, signature.convert(feed), targets)
        else:
            request = Request(signature, signature.convert(feed), targets)
        if control is not None and control.adapters:
            return request.with_adapters(control.adapters)
        return request

    def trim(self) -> None:
        """Give unused memory back, on the host and on the device."""
        self.session.trim()
        if self._capture:
            self._capture.trim()
        else:
            self.session.trim_device()

    def _without_empty_optionals(self, feed: dict[str, UserData]) -> dict[str, UserData]:
        """The only way to give the C API an empty optional is to leave that input out."""
        return {
            name: data
            for name, data in feed.items()
            if name not in self._optional_inputs or held_by(data) is not None
        }

    def _add_signature(self, feed: dict[str, UserData], names: Names) -> Signature:
        signature = Signature(self.session, list(feed), names, self._capture)
        if len(self._signatures) >= _MOST_SIGNATURES:
            self._signatures = {}
        self._signatures[(names, *feed)] = signature
        return signature
