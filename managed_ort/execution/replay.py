"""The one shortcut, for small graphs whose output shapes and cost follow from the input shapes.

Making and releasing a result's tensor takes longer than such a run does. So once a run has shown
what some input shapes give, the engine writes into tensors that earlier results have let go of.
Turning this off changes nothing but the time.

`repeat` and `wrap_and_run` are the hot path, where each function call would add 2% to a run. Both
give None, with nothing run, for a call that they cannot serve.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from sys import getrefcount

from numpy import may_share_memory, ndarray

from managed_ort._native.call import Layouts, layouts_of
from managed_ort._native.functions import error_of
from managed_ort._untyped import Array, DType, UserData
from managed_ort.environment.os_threads import HAS_GIL
from managed_ort.errors import OnnxRuntimeError
from managed_ort.execution.control import RunControl
from managed_ort.execution.leases import FREE, MOST_LENT, Blocks, Frame
from managed_ort.execution.request import BRIEF_NANOSECONDS, UNKNOWN, Request
from managed_ort.execution.runner import execute, explain
from managed_ort.execution.signature import Signature
from managed_ort.metadata.element_types import element_type_of
from managed_ort.values.base import ValueOwner
from managed_ort.values.conversion import lists
from managed_ort.values.kinds.payload import Payload, Present, Tensor
from managed_ort.values.kinds.score_table import ScoreTable
from managed_ort.values.kinds.strings import StringTensor
from managed_ort.values.named import DisposableNamedOnnxValue
from managed_ort.values.results import RunResults, results_of

_MOST_SHAPES, _MOST_IN_TURN, _MOST_WITH_FRAMES = 4096, 256, 64  # for one signature
_FRAME_BYTES, _BLOCK_BYTES = 32 * 1024, 1 << 20  # of all that a frame copies, and of all outputs
_MOST_STRINGS, _MOST_STEERING_ELEMENTS = 64, 8  # in one tensor
_MOST_COMPARED = 8  # arrays, for `out=`, where each pair is checked for overlap
_LONGEST_WAIT = 256
_LONGEST_NANOSECONDS = 1_000_000  # a frame would save a longer run under 1%
_new = object.__new__


class Shapes:
    """What earlier runs have shown about one set of input shapes."""

    __slots__ = ("countdown", "fastest", "frame_cycle", "frames", "layouts", "outputs", "wait")

    def __init__(self) -> None:
        self.fastest = UNKNOWN  # as on a `Request`
        self.outputs: list[tuple[str, tuple[int, ...], DType, Blocks]] = []  # for `wrap_and_run`
        self.layouts: Layouts = []
        self.frames: list[Frame] = []  # for `repeat`
        self.frame_cycle: Iterator[Frame] | None = None  # goes round them for ever
        # The runs without a frame until the next frame or block is made, and the wait after that.
        # Making one costs many runs, so the wait doubles in case results are keeping them all.
        self.countdown = self.wait = 2


class Replay:
    """The shortcut for one signature. The worst that a race can do is to lose what it has kept."""

    def __init__(self, signature: Signature) -> None:
        self.signature, self.output_names, self._positions = (
            signature,
            signature.output_names,
            signature.positions,
        )
        self.frame_cycle: Iterator[Frame] | None = None  # those of the last call's shapes
        self._last: Shapes | None = None
        self._known: dict[tuple[object, ...], Shapes] = {}
        self._with_frames: list[Shapes] = []
        self._blocks: dict[tuple[int, int], Blocks] = {}  # by output, and size as a power of two

    def repeat(
        self, frames: Iterator[Frame], feed: dict[str, UserData], control: RunControl | None
    ) -> RunResults | None:
        """For the shapes of the last call: copy the inputs into a frame, and run that."""
        frame = next(frames)
        if len(feed) != frame.input_count:
            return None
        results = _new(RunResults)
        results._positions = self._positions
        results._held = outputs = []
        for name, tensor in frame.outputs:
            if getrefcount(tensor) != FREE:  # which also locks the frame; see leases.py
                return None
            output = _new(DisposableNamedOnnxValue)
            output._name = name
            output._held = tensor
            outputs.append(output)
        for name, dtype, shape, tiny, buffer, steering in frame.arrays:
            array: UserData = feed.get(name)
            if type(array) is not ndarray and (array := _array_in(array, dtype, shape)) is None:
                return None
            if array.shape != shape or (array.dtype is not dtype and array.dtype != dtype):
                self.frame_cycle = None
                return None
            if tiny is not None:
                tiny.raw = array.tobytes()
            elif steering is None:
                buffer[...] = array
            elif steering != array.tobytes():
                self.frame_cycle = None
                return None
        if frame.texts and not frame.fill_texts(feed):
            return None
        if (ready := frame.ready) is None or (control and not control.allows_a_brief_run()):
            made = execute(frame, control)
            if len(made) == len(outputs):
                return results
            made = list(made)  # with the outputs that the engine allocated
            for position, output in zip(frame.positions, outputs, strict=True):
                made[position] = output._held
            return results_of(self._positions, made)
        function, arguments = ready  # what `execute` would do
        if status := function(*arguments):
            raise explain(error_of(status), frame)
        return results

    def wrap_and_run(
        self, feed: dict[str, UserData], out: UserData, control: RunControl | None
    ) -> RunResults | None:
        """For any shapes that have run briefly: wrap the inputs and some free blocks, and run."""
        signature = self.signature
        arrays: list[UserData] = []
        key: tuple[object, ...] = ()
        for name, dtype in signature.input_types:
            array: UserData = feed.get(name)
            if type(array) is not ndarray or array.dtype is not dtype or not array.flags.carray:
                return None
            arrays.append(array)
            key += (array.shape,)
        shapes = self._known.get(self._key(arrays) if signature.steering else key)
        if shapes is None or not shapes.outputs or len(feed) != len(arrays):
            return None
        if (frames := shapes.frame_cycle) is not None and out is None:
            self.frame_cycle, self._last = frames if shapes is self._last else None, shapes
            return self.repeat(frames, feed, control)
        if shapes is self._last and out is None:
            if shapes.countdown <= 1:
                return None  # for `learn` to make a frame
            shapes.countdown -= 1
        self._last = shapes
        results = _new(RunResults)
        results._positions = self._positions
        results._held = outputs = []
        for name, shape, dtype, blocks in shapes.outputs:
            if out is None:
                for block in blocks.all:
                    if getrefcount(block) == FREE:
                        break
                else:
                    return None
                array = ndarray(shape, dtype, block)  # type: ignore[arg-type]
                arrays.append(block)
            elif (
                array := _buffer_in(out, len(shapes.outputs), name, shape, dtype, arrays)
            ) is None:
                return None
            else:
                arrays.append(array)
            output = _new(DisposableNamedOnnxValue)
            output._name = name
            output._held = array
            outputs.append(output)
        try:
            if control and not control.allows_a_brief_run():
                return None
            call = signature.idle_calls.pop()
        except IndexError:
            return None
        if status := call.run_briefly(shapes.layouts, arrays):
            raise error_of(status)
        signature.idle_calls.append(call)
        return results

    def find(self, request: Request) -> Shapes | None:
        if (key := self._key(request.inputs)) and key not in self._known:
            if len(self._known) >= _MOST_SHAPES:
                self._known = {}
            return self._known.setdefault(key, Shapes())
        return self._known.get(key)

    def _key(self, inputs: Sequence[Present]) -> tuple[object, ...]:
        """The shapes, and the values that steer. It is empty if those are too many."""
        key: tuple[object, ...] = ()
        for value in inputs:
            key += (value.shape,)
        for slot in self.signature.steering:
            if (
                not isinstance(value := inputs[slot], ndarray)
                or value.size > _MOST_STEERING_ELEMENTS
            ):
                return ()
            key += (value.tobytes(),)
        return key

    def learn(self, shapes: Shapes, request: Request, outputs: list[Payload]) -> None:
        """After a run on the general path, prepare to serve the next with these shapes."""
        repeated, self._last, shapes.fastest = shapes is self._last, shapes, request.fastest
        shapes.countdown -= 1
        # Without the GIL, a reference count that other threads are changing cannot be read.
        if shapes.countdown <= 0 and HAS_GIL:
            shapes.countdown, shapes.wait = shapes.wait, min(2 * shapes.wait, _LONGEST_WAIT)
            lendable: dict[int, Tensor] = {
                position: output
                for position, output in enumerate(outputs)
                if isinstance(output, ndarray | StringTensor)
                and self.signature.can_fill(position, output)
            }
            if shapes.fastest < BRIEF_NANOSECONDS and len(lendable) == len(outputs):
                self._add_blocks(shapes, request, lendable)
            # Shapes that come in turn get frames too, unless they are too many to stay in cache.
            few = len(self._known) <= _MOST_IN_TURN and len(self._with_frames) < _MOST_WITH_FRAMES
            in_turn = few and shapes.outputs
            if (repeated or in_turn) and not request.targets:
                self._add_frame(shapes, request, lendable)
        self.frame_cycle = shapes.frame_cycle if repeated else None

    def _add_blocks(self, shapes: Shapes, request: Request, outputs: dict[int, Tensor]) -> None:
        arrays = [each for each in outputs.values() if isinstance(each, ndarray)]
        if len(arrays) < len(outputs) or sum(each.nbytes for each in arrays) > _BLOCK_BYTES:
            return
        described = []
        for (name, position), array in zip(self._positions.items(), arrays, strict=True):
            size = 1 << (array.nbytes - 1).bit_length()  # so a result holds at most twice its own
            blocks = self._blocks.setdefault((position, size), Blocks(size))
            blocks.add()
            described.append((name, array.shape, array.dtype, blocks))
        slots = [each for each in (*request.inputs, *arrays) if isinstance(each, ndarray)]
        shapes.layouts = layouts_of((each.shape, element_type_of(each.dtype)) for each in slots)
        shapes.outputs = described

    def _add_frame(self, shapes: Shapes, request: Request, outputs: dict[int, Tensor]) -> None:
        values = [*request.inputs, *outputs.values()]
        size = sum(each.nbytes for each in values if isinstance(each, ndarray))
        slow = request.fixed_cost and request.fastest > _LONGEST_NANOSECONDS
        texts = [math.prod(each.shape) for each in values if isinstance(each, StringTensor)]
        if slow or not outputs or size > _FRAME_BYTES or max(texts, default=0) > _MOST_STRINGS:
            return
        if not shapes.frames:
            self._with_frames.append(shapes)
            if len(self._with_frames) > _MOST_WITH_FRAMES:
                oldest = self._with_frames.pop(0)
                oldest.frame_cycle, oldest.frames = None, []
        shapes.frames = kept = [*shapes.frames[1 - MOST_LENT :], Frame(request, outputs)]
        shapes.frame_cycle = itertools.cycle(kept[::-1])


class LiftingReplay(Replay):
    """For a signature with a lifted ZipMap. It lends the scores, and gives them as a table."""

    def wrap_and_run(
        self, feed: dict[str, UserData], out: UserData, control: RunControl | None
    ) -> RunResults | None:
        # A sequence has no buffer, so the general path refuses `out` or fills only the others.
        if out is not None or (results := Replay.wrap_and_run(self, feed, None, control)) is None:
            return None
        for position, zip_map in self.signature.lifted.items():
            output = results._held[position]
            if type(output._held) is ndarray:  # a frame has a table ready
                output._held = zip_map.table_of(output._held)
        return results

    def learn(self, shapes: Shapes, request: Request, outputs: list[Payload]) -> None:
        tensors = [each.tensor() if isinstance(each, ScoreTable) else each for each in outputs]
        super().learn(shapes, request, tensors)


def new_replay(signature: Signature) -> Replay:
    return (LiftingReplay if signature.lifted else Replay)(signature)


def _array_in(given: object, dtype: DType, shape: tuple[int, ...]) -> Array | None:
    """The array of a value or of a list. The general path words any error."""
    if type(given) is list and (len(given),) == shape[:1]:
        try:
            return lists.to_array(given, element_type_of(dtype))
        except OnnxRuntimeError:
            return None
    return given._held if isinstance(given, ValueOwner) and type(given._held) is ndarray else None


def _buffer_in(
    out: UserData, count: int, name: str, shape: object, dtype: DType, others: list[Array]
) -> Array | None:
    """An output's buffer, if `out` has a plain one for each output, apart from everything else."""
    array = out.get(name) if type(out) is dict and len(out) == count else None
    if type(array) is not ndarray or array.shape != shape or array.dtype is not dtype:
        return None
    for other in others:
        if len(others) >= _MOST_COMPARED or may_share_memory(array, other):
            return None
    return array.view() if array.flags.carray else None
