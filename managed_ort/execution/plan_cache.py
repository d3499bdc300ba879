"""Which shapes get a plan, within bounds."""

import numpy as np

from managed_ort._untyped import UserData
from managed_ort.execution.plan import Plan
from managed_ort.execution.route import Route
from managed_ort.values.payload import Payload

_MOST_PLANS = 32
_MOST_SIGNATURES = 256
# A plan costs about five runs to make, so one that may displace another must earn its place.
_SIGHTINGS, _SIGHTINGS_WHEN_CROWDED = 2, 16

Signature = tuple[UserData, ...]  # a route, then the shape of each input


class PlanCache:
    """Safe for many threads: the worst that a race can do is to lose a plan."""

    def __init__(self) -> None:
        self._plans: dict[Signature, Plan] = {}
        self._sightings: dict[Signature, int] = {}

    def find(self, route: Route, payloads: list[Payload]) -> tuple[Signature | None, Plan | None]:
        """An idle plan for these inputs, and their signature, which only arrays have."""
        parts: list[object] = [route]
        for payload in payloads:
            if type(payload) is not np.ndarray:
                return None, None
            parts.append(payload.shape)
        signature = tuple(parts)
        while (plan := self._plans.get(signature)) and plan.busy:
            signature += (None,)  # threads that run side by side get one each
        return signature, plan

    def consider(
        self, signature: Signature, inputs: list[UserData], outputs: list[Payload]
    ) -> None:
        """Note a run that had no plan, and make one if it keeps coming."""
        if len(self._sightings) >= _MOST_SIGNATURES:
            self._sightings.clear()
        seen = self._sightings[signature] = self._sightings.get(signature, 0) + 1
        if seen < _SIGHTINGS or (seen < _SIGHTINGS_WHEN_CROWDED and self._crowded()):
            return
        self._sightings.pop(signature, None)
        plan = Plan(signature[0], inputs, outputs)
        if plan.heavy:  # only one at a time may hold large outputs
            self.drop_heavy()
        for oldest in list(self._plans)[: 1 - _MOST_PLANS]:
            self.drop(oldest)
        self._plans[signature] = plan

    def drop(self, signature: Signature) -> None:
        self._plans.pop(signature, None)

    def drop_heavy(self) -> None:
        for signature, plan in self._plans.copy().items():
            if plan.heavy:
                self.drop(signature)

    def _crowded(self) -> bool:
        plans = list(self._plans.values())
        return len(plans) >= _MOST_PLANS or any(plan.heavy for plan in plans)
