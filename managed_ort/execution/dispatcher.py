"""From the arguments of a call to a request, and from there to the replay or the general path."""

from managed_ort._untyped import UserData
from managed_ort.execution import naming
from managed_ort.execution.adapter_replays import AdapterReplays
from managed_ort.execution.control import RunControl
from managed_ort.execution.naming import Names
from managed_ort.execution.replay import Replay, new_replay
from managed_ort.execution.request import BRIEF_NANOSECONDS, Request
from managed_ort.execution.runner import execute
from managed_ort.execution.signature import Signature
from managed_ort.execution.targets import Targets
from managed_ort.loading.native_session import NativeSession
from managed_ort.metadata.node import OnnxValueType
from managed_ort.values.base import ValueOwner
from managed_ort.values.results import RunResults, results_of

_MOST_SIGNATURES = 64


class Dispatcher:
    """What an open session holds. Whoever refers to it keeps the native session alive.

    It is safe for many threads.
    """

    names_of = staticmethod(naming.names_of)

    def __init__(self, model: NativeSession) -> None:
        self.model = model
        self._optional = [
            name
            for name, node in model.description.inputs.items()
            if node.value_type is OnnxValueType.OPTIONAL
        ]
        self._signatures: dict[tuple[object, ...], Signature] = {}
        self._replays: dict[Signature, Replay] = {}
        self.recent: Replay | None = None
        self.adapter_replays = AdapterReplays()

    def control(self, options: object, timeout: object) -> RunControl:
        return RunControl(options, timeout, self.model.options.cpu_arena)

    def feed_of(self, inputs: object) -> dict[str, UserData]:
        """Inputs as a dict by name, from a mapping, named values or a table."""
        return naming.feed_of(inputs, self.model.description.inputs)

    def accept(self, inputs: UserData, names: Names, out: object = None) -> Request:
        """Check the names, and convert the values."""
        feed = inputs if type(inputs) is dict else self.feed_of(inputs)
        if self._optional:  # the C API's way to pass an empty optional is to leave it out
            empty = [name for name in self._optional if name in feed and _is_empty(feed[name])]
            feed = {name: data for name, data in feed.items() if name not in empty}
        key = (names, *feed)
        if (signature := self._signatures.get(key)) is None:
            signature = Signature(self.model, list(feed), names)
            if len(self._signatures) >= _MOST_SIGNATURES:
                self._signatures, self._replays = {}, {}
            self._signatures[key] = signature
            if signature.replayable:
                self._replays[signature] = new_replay(signature)
        targets = None if out is None else Targets.named(signature, out)
        return Request(signature, signature.convert(feed), targets)

    def is_brief(self, request: Request) -> bool:
        """Whether the graph and an earlier run show that this one takes microseconds."""
        replay = self._replays.get(request.signature)
        shapes = replay.find(request) if replay else None
        return shapes is not None and shapes.fastest < BRIEF_NANOSECONDS

    def serve_briefly(self, request: Request, control: RunControl | None) -> RunResults:
        """`serve`, for a request that `is_brief`, and that has not tried the replay yet."""
        replay = self.recent
        if replay and replay.signature is request.signature and not request.targets:
            results = replay.wrap_and_run(request.feed(), None, control)
            if results is not None:
                return results
        return self.serve(request, control)

    def serve(self, request: Request, control: RunControl | None) -> RunResults:
        """The general path, from which a replay learns."""
        if control and control.serials:
            if replay := self.adapter_replays.find(request.signature, control):
                request = Request(replay.signature, request.inputs, request.targets)
        else:
            self.recent = replay = self._replays.get(request.signature)
        shapes = replay.find(request) if replay else None
        if replay and shapes:
            request.fastest, frames = shapes.fastest, shapes.frame_cycle
            # A run that is not brief may have come to a worker thread without trying its frames.
            if frames and shapes.fastest >= BRIEF_NANOSECONDS and not request.targets:
                results = replay.repeat(frames, request.feed(), control)
                if results is not None:
                    return results
        outputs = execute(request, control)
        if replay and shapes:
            replay.learn(shapes, request, outputs)
        return results_of(request.signature.positions, outputs)


def _is_empty(data: object) -> bool:
    return data is None or (
        isinstance(data, ValueOwner) and not data.closed and data._use() is None
    )
