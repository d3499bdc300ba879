"""What a batcher's worker runs: a batch, or one request alone."""

import collections
from collections.abc import Sequence
from time import perf_counter

import attrs

from managed_ort._untyped import Array
from managed_ort.batching.deadlines import RunTimes
from managed_ort.batching.jobs import BatchJob
from managed_ort.batching.merge import merged_inputs
from managed_ort.batching.padding_check import PaddingCheck
from managed_ort.batching.plans import Plan, Planner
from managed_ort.batching.settings import Settings
from managed_ort.batching.split import split
from managed_ort.batching.statistics import Counts
from managed_ort.errors import OnnxRuntimeError, RunCancelledError
from managed_ort.execution.control import Reason, RunControl, error_for
from managed_ort.execution.execute import execute
from managed_ort.execution.job_queue import AnyJob, SingleJob, detached
from managed_ort.execution.request import Request
from managed_ort.graph.feeds import Feed
from managed_ort.graph.proof import Refusal
from managed_ort.values.kinds.payload import Payload
from managed_ort.values.results import RunResults, results_of

Outcome = RunResults | BaseException

_FAILS_MERGED = "a batch failed where each of its requests succeeded alone"
_BAD_COMPANION = "a request of their batch failed, or was cancelled"


@attrs.frozen
class Context:
    """What all the batches of one batcher share. It holds nothing native."""

    settings: Settings
    planner: Planner
    padding_check: PaddingCheck
    run_times: RunTimes
    counts: Counts
    has_loops: bool


class Alone(SingleJob):
    """One request, which runs just as its caller gave it."""

    def __init__(self, job: BatchJob, context: Context) -> None:
        super().__init__(job)
        self._job = job
        self._context = context
        self._started = perf_counter()

    def end(self) -> None:
        super().end()
        job = self._job
        context = self._context
        seconds = perf_counter() - self._started
        context.counts.add_single_run(job.key, seconds)
        context.counts.wait_seconds += self._started - job.accepted_at
        if not isinstance(job.outcome, BaseException):
            context.run_times.note(job.key, seconds)


class Batch:
    """Several requests in one run. If that fails they run in halves, until the bad one is alone.

    A request that is cancelled leaves at once, and the others get their answers all the same. The
    *members* of a run are the positions of its requests among the jobs.
    """

    def __init__(self, jobs: list[BatchJob], context: Context) -> None:
        self.jobs: list[AnyJob] = list(jobs)
        self._context = context
        self._requests = [job.argument for job in jobs]
        self._keys = [job.key for job in jobs]
        self._adapters = jobs[0].control.adapters if jobs[0].control else ()
        assert jobs[0].key.family
        self._family = jobs[0].key.family
        self._running: tuple[RunControl, range] | None = None
        self._cancelled: dict[int, Reason] = {}

        # What `end` reports.
        self._started = perf_counter()
        self._wait_seconds = sum([self._started - job.accepted_at for job in jobs])
        self._runs = 0
        self._merged_work: list[float] = []  # of each merged run whose answers stood
        self._padding_elements = 0
        self._ran_alone: dict[int, str] = {}  # with the reason
        self._failure: BaseException | None = None  # of a merged run, where no request was bad

    def cancel(self, job: AnyJob, reason: Reason) -> bool:
        # This comes first, so that a run which starts now sees it.
        self._cancelled.setdefault(self.jobs.index(job), reason)
        if running := self._running:
            control, members = running
            if self._is_unwanted(members):
                control.cancel(RunCancelledError)
        # The last caller waits, so that no run outlives all its callers.
        return len(self._cancelled) < len(self.jobs)

    def run(self) -> Sequence[Outcome]:
        outcomes = self._answer(range(len(self.jobs)))
        if self._failure and not all(isinstance(outcome, RunResults) for outcome in outcomes):
            self._failure = None
        for member, reason in self._cancelled.copy().items():
            outcomes[member] = error_for(reason)
        return outcomes

    def end(self) -> None:
        self._running = None
        seconds = perf_counter() - self._started
        if self._runs == 1 and self._merged_work:
            self._context.run_times.note(self._keys[0], seconds, self._merged_work[0])
        if self._failure:
            self._family.back_off.start(max(self._merged_work, default=0))

        counts = self._context.counts
        batches = len(self._merged_work) + len(self._ran_alone)
        counts.requests += len(self._keys)
        counts.batches += batches
        counts.checks += max(self._runs - batches, 0)
        for key, count in collections.Counter(self._keys).items():
            counts.rows += count * key.rows
            counts.given_elements += count * key.elements
        counts.padding_elements += self._padding_elements
        counts.wait_seconds += self._wait_seconds
        counts.run_seconds += seconds
        for reason in self._ran_alone.values():
            if self._failure:
                counts.add_reason(_FAILS_MERGED, is_warning=True, cause=self._failure)
            else:
                counts.add_reason(reason, is_warning=reason != _BAD_COMPANION)

    def _answer(self, members: range) -> list[Outcome]:
        if len(members) == 1:
            return self._answer_singly(members, _BAD_COMPANION)
        try:
            return self._answer_together(members)
        except RunCancelledError:
            pass
        except BaseException as error:  # such as a bad request, or no memory for the batch
            self._failure = detached(error)
            self._failure.__traceback__ = None  # which would lead back to this batch
        half = len(members) // 2
        return self._answer(members[:half]) + self._answer(members[half:])

    def _answer_singly(self, members: range, reason: str) -> list[Outcome]:
        self._ran_alone |= dict.fromkeys(members, reason)
        return [self._single_outcome(member) for member in members]

    def _answer_together(self, members: range) -> list[Outcome]:
        settings = self._context.settings
        keys = self._keys[members.start : members.stop]
        requests = self._requests[members.start : members.stop]
        signature = requests[0].signature
        # Most requests of a batch share their keys, so we look at each key only once.
        plans = {key: key.plan for key in set(keys) if key.plan}
        is_padded = len({key.lengths for key in plans}) > 1

        inputs = merged_inputs(requests, self._family, settings, is_padded=is_padded)
        whole = self._plan_for_padded(inputs) if is_padded else None
        outputs = self._execute(Request(signature, signature.convert(inputs), None), members)
        columns = []
        for name, position in signature.positions.items():
            part_by_key = {key: plan.parts[position] for key, plan in plans.items()}
            parts = list(map(part_by_key.__getitem__, keys))
            output = outputs[position]
            columns.append(
                split(name, output, parts, is_padded=is_padded, pads_left=settings.pads_left)
            )
        answers = [results_of(signature.positions, row) for row in zip(*columns, strict=True)]

        if whole is None:
            self._merged_work.append(
                sum(plan.work * keys.count(key) for key, plan in plans.items())
            )
            return list(answers)
        elements = sum(array.size for name, array in inputs.items() if name in settings.batch_axes)
        shared = sum(array.size for array in self._family.shared_inputs.values())
        self._padding_elements += elements - sum(key.elements - shared for key in keys)
        return self._checked(members, answers, whole)

    def _plan_for_padded(self, inputs: dict[str, Array]) -> Plan:
        """A padded batch can have a shape that no request has, so it needs a proof of its own."""
        first = self._keys[0].feed
        assert first
        shapes = {name: array.shape for name, array in inputs.items()}
        feed = Feed(shapes, first.axes, first.values)
        plan = self._context.planner.plan(feed, self._family.outputs, self._family.adapted)
        if isinstance(plan, Refusal):
            raise OnnxRuntimeError(plan.reason)
        return plan

    def _checked(self, members: range, answers: list[RunResults], whole: Plan) -> list[Outcome]:
        """A padded batch's outcomes, which single runs give until the check has passed.

        So no caller gets an unchecked answer, and a batch whose callers leave counts for nothing.
        """
        check = self._context.padding_check
        if not (check.failure or check.is_due(self._family.outputs)):
            self._merged_work.append(whole.work)
            return list(answers)
        singles = [self._single_outcome(member) for member in members]
        succeeded = {at: each for at, each in enumerate(singles) if isinstance(each, RunResults)}
        # Among requests of different lengths, at least one has been padded.
        if len({self._keys[members[at]].lengths for at in succeeded}) > 1:
            padded = [answers[at] for at in succeeded]
            check.compare(padded, list(succeeded.values()), is_proved=whole.is_proved)
        if check.failure:
            self._ran_alone |= dict.fromkeys(members, check.failure)
        else:
            self._merged_work.append(whole.work)
        return singles

    def _single_outcome(self, member: int) -> Outcome:
        request = self._requests[member]
        try:
            outputs = self._execute(request, range(member, member + 1))
            return results_of(request.signature.positions, outputs)
        except BaseException as error:
            return detached(error)

    def _execute(self, request: Request, members: range) -> list[Payload]:
        control = RunControl()
        if self._adapters:
            control.adapters = self._adapters
            request = request.with_adapters(self._adapters)
        self._running = control, members
        if self._cancelled and self._is_unwanted(members):
            raise error_for(RunCancelledError)
        self._runs += 1
        return execute(request, control)

    def _is_unwanted(self, members: range) -> bool:
        """Whether a run should end, because its callers have left.

        With a proof, no row decides how often a loop repeats. Without one, a single caller that has
        left may be what keeps the run going, so the others start again without it.
        """
        have_left = [member in self._cancelled for member in members]
        plan = self._keys[members.start].plan
        if self._context.has_loops and not (plan and plan.is_proved):
            return any(have_left)
        return all(have_left)
