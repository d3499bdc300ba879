"""What the graph proves about a request: where its rows lie, and how much work they are."""

import math
from collections.abc import Collection, Sequence

import attrs

from managed_ort.batching.settings import Settings
from managed_ort.graph.feeds import Feed, Place
from managed_ort.graph.proof import Layout, Proof, Prover, Refusal, prover_for
from managed_ort.loading.native_session import NativeSession

# A batch's rows may be this many times the fixed work of a run. That leaves 4% to gain from a
# larger batch, which would only take more memory and fall out of the processor's caches.
_MOST_WORK_FOR_FIXED = 24
# An accelerator does the rows' work far sooner than a CPU, but takes as long to start a run.
_DEVICE_SPEED = 64
_CUSTOM_OPERATORS = Refusal("a custom operator may be random, or mix rows")


@attrs.frozen
class Part:
    """One request's part of one output."""

    axis: int | None
    """The batch axis. None if the output has no rows, and is the same for every request."""
    shape: tuple[int | None, ...]
    """The shape that a run of the request alone gives, with None for a size that is not known."""


@attrs.frozen
class Plan:
    """How requests of one shape take part in a batch. Work is in the units of `graph.work`."""

    parts: tuple[Part, ...]
    """One for each output that the request asks for."""
    is_proved: bool
    """False if its rows are independent only on the user's word."""
    can_be_padded: bool
    fixed_work: float
    """What any run costs, and so what merging the request saves."""
    work: float
    """What the request's rows add to a run."""

    @property
    def most_work(self) -> float:
        """The most that the rows of a batch are worth letting grow to."""
        return _MOST_WORK_FOR_FIXED * self.fixed_work


class Planner:
    """Makes plans for one model. The first can take a tenth of a second, and later ones 0.1 ms."""

    def __init__(self, session: NativeSession, settings: Settings) -> None:
        self._settings = settings
        self._outline = session.outline
        self._description = session.description
        self._shared_initializers = frozenset(session.options.shared_initializers)
        self._has_custom_operators = bool(session.options.custom_op_libraries)
        self._speed = 1 if session.is_cpu_only else _DEVICE_SPEED
        self._prover: Prover | None = None  # made on first use, because that reads the graph
        self._padded_places = frozenset(
            Place(name, axis) for name, padding in settings.padding.items() for axis in padding.axes
        )

    def plan(self, feed: Feed, outputs: Sequence[str], adapted: Collection[str]) -> Plan | Refusal:
        prover = self._prover or prover_for(self._outline, self._description)
        self._prover = prover
        replaceable = self._shared_initializers.union(adapted)
        verdict: Proof | Refusal = _CUSTOM_OPERATORS
        if not self._has_custom_operators:
            verdict = prover.prove(feed, outputs, replaceable=replaceable)
        is_proved = isinstance(verdict, Proof)
        if not is_proved and self._settings.assume_independent:
            verdict = prover.prove(feed, outputs, replaceable=replaceable, assume_independent=True)
        if isinstance(verdict, Refusal):
            return verdict

        layouts = [verdict.outputs[name] for name in outputs]
        copied = sum(math.prod(feed.shapes[name]) for name in feed.axes)
        return Plan(
            parts=tuple(Part(layout.axis, layout.shape(feed)) for layout in layouts),
            is_proved=is_proved,
            can_be_padded=self._has_lengths(feed) and all(map(self._can_drop_padding, layouts)),
            fixed_work=verdict.work.fixed,
            work=(verdict.work.of_rows(feed) + copied) / self._speed,
        )

    def _has_lengths(self, feed: Feed) -> bool:
        """Whether the feed has axes to pad, and none is empty as a decoder's first cache is."""
        places = [place for place in self._padded_places if place.input in feed.shapes]
        return bool(places) and all(feed.shapes[name][axis] for name, axis in places)

    def _can_drop_padding(self, layout: Layout) -> bool:
        """Whether a request's part of this output can be cut from that of a padded batch."""
        if None in layout.sizes:
            return False
        return layout.axis is None or not layout.follows(layout.axis) & self._padded_places
