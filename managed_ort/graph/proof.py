"""Proves that each row of a run is independent of the other rows and of their number.

    prover = prover_for(native_session.outline, native_session.description)
    feed = Feed(shapes={"x": (3, 17), "sr": ()}, axes={"x": 0}, values={"sr": np.array(16000)})
    verdict = prover.prove(feed, ["y"])
    if isinstance(verdict, Proof):
        layout = verdict.outputs["y"]
        print(layout.axis, layout.shape(feed))

The free sizes of the inputs are symbols, so one proof serves every request that takes the same way
through the graph. A `Prover` keeps its verdicts, and analyses the graph again only for a request
that none of them covers.

A proof does not say that padding is harmless. It does say how to cut a padded batch's outputs: to
the `Layout.shape` of each request's own feed, under the proof that this feed itself gets. Another
feed's proof may have put a plain number where this one differs.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import attrs

from managed_ort.errors import InvalidModelError, printable
from managed_ort.graph.analysis import Analysis, declared_value
from managed_ort.graph.feeds import Feed, Place, Symbols
from managed_ort.graph.model import Graph, Model
from managed_ort.graph.reading import read_model
from managed_ort.graph.sizes import (
    Size,
    has_rows,
    per_row,
    symbols_in,
)
from managed_ort.graph.solver import Question, Solver
from managed_ort.graph.values import Problem, Value
from managed_ort.graph.work import Work
from managed_ort.metadata.model import Description

_MOST_VERDICTS = 64


@attrs.frozen
class Layout:
    """Where the rows lie in one output, and how its sizes follow from those of the inputs."""

    axis: int | None
    """The batch axis, along which the rows follow each other.

    None if the output is the same for every request, and has no rows.
    """
    sizes: tuple[Size | None, ...]
    """The formula of each size, or None where it is not known. That of `axis` always is."""
    _symbols: Symbols = attrs.field(repr=False)

    def shape(self, feed: Feed) -> tuple[int | None, ...]:
        """The output's shape in a run of this feed, which may be one request or a whole batch.

        So `shape(feed)[axis]` is how much of the batch axis a request takes: its rows, times any
        multiple. The feed needs only the inputs that the sizes follow, and one that has rows.
        """
        return tuple(
            None if size is None else self._symbols.size_in(feed, size) for size in self.sizes
        )

    def follows(self, axis: int) -> frozenset[Place]:
        """The inputs' sizes, other than their rows, on which the size of an axis depends."""
        return self._symbols.places_of(symbols_in(self.sizes[axis] or 0))


@attrs.frozen
class Proof:
    outputs: Mapping[str, Layout]
    work: Work


@attrs.frozen
class Refusal:
    reason: str
    """Such as "Softmax node 'head' works along the batch axis". It is safe to print."""


class _Task(NamedTuple):
    """The arguments of `Prover.prove`, other than the feed."""

    outputs: tuple[str, ...]
    replaceable: frozenset[str]
    assume_independent: bool


@attrs.frozen
class _Verdict:
    """A proof or a refusal, with the requests that it covers."""

    task: _Task
    symbols: Symbols
    conditions: Mapping[Question, bool]
    result: Proof | Refusal
    wants_numbers: bool = False

    def covers(self, feed: Feed) -> bool:
        numbers = self.symbols.numbers_in(feed)
        return numbers is not None and all(
            question.answer(numbers) == answer for question, answer in self.conditions.items()
        )


class Prover:
    """Gives verdicts on one model. Any thread may call it, if the model was read from bytes."""

    def __init__(self, model: Model, refusal: Refusal | None = None) -> None:
        """With a `refusal`, it proves nothing, and can only find where the rows lie."""
        self._model = model
        self._refusal = refusal
        self._verdicts: tuple[_Verdict, ...] = ()
        self.analyses = 0
        """How often it has gone through the graph."""

    def prove(
        self,
        feed: Feed,
        outputs: Sequence[str],
        *,
        replaceable: Collection[str] = (),
        assume_independent: bool = False,
    ) -> Proof | Refusal:
        """Whether runs like `feed`, with 1 to `MOST_ROWS` rows, keep their rows independent.

        Requests that get the same `Proof`, and have equal sizes and shared inputs, may be joined
        along their batch axes. The first call takes up to about 0.1 ms for each node. A later one
        that an earlier verdict covers takes a few microseconds for each input.

        Args:
            feed: One request, or a batch.
            outputs: The tensors of the main graph that are wanted.
            replaceable: Initializers that a LoRA adapter or `shared_initializers` may replace.
            assume_independent: Only find where the rows lie. If the graph does not show that, the
                output's declared shape is believed.
        """
        if self._refusal and not assume_independent:
            return self._refusal
        task = _Task(tuple(outputs), frozenset(replaceable), assume_independent)
        for verdict in self._verdicts:
            if verdict.task == task and verdict.covers(feed):
                return verdict.result
        try:
            verdict = self._analyse(feed, task, as_numbers=False)
            if verdict.wants_numbers:
                exact = self._analyse(feed, task, as_numbers=True)
                verdict = exact if isinstance(exact.result, Proof) else verdict
        except InvalidModelError as error:
            return Refusal(str(error))
        self._verdicts = (verdict, *self._verdicts[: _MOST_VERDICTS - 1])
        return verdict.result

    def _analyse(self, feed: Feed, task: _Task, *, as_numbers: bool) -> _Verdict:
        self.analyses += 1
        symbols = Symbols(self._model.graph, feed, as_numbers=as_numbers)
        solver = Solver(symbols.numbers_in(feed))
        inputs = dict(symbols.inputs)
        for declared in self._model.graph.inputs:
            # An adapter's tensor may have any shape that the input allows.
            if declared.name in task.replaceable and declared.name not in inputs:
                inputs[declared.name] = declared_value(declared)
        analysis = Analysis(self._model, solver, task.replaceable)
        values = analysis.run(inputs)
        layouts = {}
        for name in task.outputs:
            value = values.get(name, Value())
            problem = value.problem or _problem_as_output(name, value, symbols, solver)
            if problem and task.assume_independent:
                if not _has_rows_in_order(value, symbols, solver):
                    value = symbols.as_declared(name)
                if _has_rows_in_order(value, symbols, solver):
                    problem = None
            if problem:
                refusal = Refusal(problem.reason)
                return _Verdict(task, symbols, solver.conditions, refusal, problem.wants_numbers)
            sizes = tuple(size if symbols.determine(size) else None for size in value.sizes)
            layouts[name] = Layout(value.axis, sizes, symbols)
        proof = Proof(layouts, Work(analysis.values, symbols))
        return _Verdict(task, symbols, solver.conditions, proof)


def prover_for(outline: bytes | None, description: Description) -> Prover:
    """The prover of a session, from its `NativeSession.outline` and `description`."""
    if outline is not None:
        return Prover(read_model(outline))
    inputs = (*description.inputs.values(), *description.initializers.values())
    graph = Graph((), inputs, tuple(description.outputs.values()), initializers={})
    model = Model(graph, opsets={}, functions={}, ir_version=0, source=b"")
    return Prover(model, Refusal("the graph of a .ort file cannot be read"))


def _problem_as_output(name: str, value: Value, symbols: Symbols, solver: Solver) -> Problem | None:
    if value.shape is None:
        fault = "has a shape that is not known"
    elif value.counts_rows:
        fault = "tells the number of rows"
    elif value.tie is not None:
        fault = "depends on the other rows, or on a row's place among them"
    elif value.axis is not None and not _has_rows_in_order(value, symbols, solver):
        fault = "has its rows interleaved, or at places that are not known"
    else:
        return None
    return Problem(printable(f"the output {name!r} {fault}"))


def _has_rows_in_order(value: Value, symbols: Symbols, solver: Solver) -> bool:
    """Whether the output can be cut into rows, whatever their values depend on."""
    if value.axis is None or sum(map(has_rows, value.sizes)) > 1:
        return False
    multiple = per_row(value.sizes[value.axis])
    return (
        multiple is not None and symbols.determine(multiple) and bool(solver.equal(value.outer, 1))
    )
