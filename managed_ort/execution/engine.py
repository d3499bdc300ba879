"""The engine of one open session: it sends each run down a plan or the general path."""

from collections.abc import Mapping

import attrs

from managed_ort._untyped import UserData
from managed_ort.errors import InvalidArgumentError, InvalidTypeError, unknown_name
from managed_ort.execution import naming
from managed_ort.execution.footprint import Footprint
from managed_ort.execution.limits import Limits, limits_of
from managed_ort.execution.naming import Names, Target
from managed_ort.execution.plan import Plan
from managed_ort.execution.plan_cache import PlanCache
from managed_ort.execution.route import Route
from managed_ort.loading.loader import Model
from managed_ort.metadata.node import OnnxValueType
from managed_ort.options.run import RunOptions
from managed_ort.values.base import ValueOwner
from managed_ort.values.payload import Payload
from managed_ort.values.results import RunResults, results_of

_MOST_ROUTES = 64
# A wrong prediction costs a second run, so a slow model is planned only if it is steady.
_CHEAP_NANOSECONDS = 1_000_000

# A checked request. It keeps its inputs and `out` buffers alive, whatever is closed meanwhile.
Job = tuple[Route, list[Payload], dict[int, Target] | None]


class Engine:
    """Whoever refers to this keeps the native session alive. It is safe for many threads."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self._optional = [
            name
            for name, node in model.description.inputs.items()
            if node.value_type is OnnxValueType.OPTIONAL
        ]
        self._routes: dict[tuple[Names, Names], Route] = {}
        self._plans = PlanCache()
        # Most calls repeat the last one, which its plan can confirm without any lookup key.
        self.recent: Plan | None = None

    def run(
        self,
        inputs: UserData,
        output_names: UserData,
        out: UserData,
        options: object,
        timeout: object,
    ) -> RunResults:
        names = naming.names_of(output_names)
        feed = inputs if type(inputs) is dict else naming.feed_of(inputs)
        limits = None if options is None and timeout is None else self.limits(options, timeout)
        if out is None and (plan := self.recent_for(names)):
            results = plan.run(feed, limits)
            if results is not None:
                return results
        return self.execute(self.accept(feed, names, out), limits)

    def recent_for(self, names: Names) -> Plan | None:
        plan = self.recent
        return plan if plan and plan.route.asked == names and not plan.failed else None

    def limits(self, options: object, timeout: object) -> Limits | None:
        if isinstance(options, RunOptions) and options.shrink_arena:
            self._plans.drop_heavy()
            self.recent = None
            options = attrs.evolve(options, shrink_arena=self.model.options.cpu_arena)
        return limits_of(options, timeout)

    def accept(self, feed: dict[str, UserData], names: Names, out: UserData = None) -> Job:
        if self._optional:  # the C API's way to pass an empty optional is to leave it out
            empty = [name for name in self._optional if name in feed and _is_empty(feed[name])]
            feed = {name: data for name, data in feed.items() if name not in empty}
        key = (tuple(feed), names)
        route = self._routes.get(key)
        if route is None:
            route = Route(self.model, *key)
            if len(self._routes) >= _MOST_ROUTES:
                self._routes.clear()
            self._routes[key] = route
        return route, route.convert(feed), None if out is None else _targets(route, out)

    def execute(self, job: Job, limits: Limits | None) -> RunResults:
        route, payloads, targets = job
        signature, plan = (None, None) if targets else self._plans.find(route, payloads)
        if plan and not plan.failed:
            self.recent = plan
            results = plan.run(dict(zip(route.input_names, payloads, strict=True)), limits)
            if results is not None:
                return results
        self.recent = None
        if signature and plan and plan.failed:
            self._plans.drop(signature)
        outputs, elapsed = route.run(payloads, limits, targets)
        if plan and plan.failed:  # only the prediction was at fault
            route.predictable = False
        elif signature and not plan and (elapsed < _CHEAP_NANOSECONDS or self.model.steady):
            self._plans.consider(signature, payloads, outputs)
        return results_of(route.positions, outputs)


def _is_empty(data: object) -> bool:
    return data is None or (
        isinstance(data, ValueOwner) and not data.closed and data._use() is None
    )


def _targets(route: Route, out: object) -> dict[int, Target]:
    if not isinstance(out, Mapping):
        raise InvalidTypeError(
            f"out: expected a mapping by output name, got a {type(out).__name__}"
        )
    targets: dict[int, Target] = {}
    for name, data in out.items():
        if name not in route.positions:
            raise InvalidArgumentError(f"out: {unknown_name('output', name, route.positions)}")
        position = route.positions[name]
        targets[position] = naming.convert_target(data, route.outputs[position])
    if clash := Footprint(targets.values()).clash():
        names = " and ".join(repr(list(out)[index]) for index in clash)
        raise InvalidArgumentError(f"the buffers for outputs {names} overlap")
    return targets
