"""The view as metrics. No label names a resource."""

from collections import OrderedDict

from holdshort.contracts.health import Readiness, State
from holdshort.contracts.keys import Key, ReportKey
from holdshort.health_aggregator.core.resources import Transition
from holdshort.health_aggregator.core.view import View
from holdshort.runtime import telemetry

_MOST_TIMED = 20_000

_propagation = telemetry.meter.create_histogram(
    "holdshort.propagation",
    unit="s",
    description="From a revision's acceptance until its owner has it in effect and ready",
    explicit_bucket_boundaries_advisory=(0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60),
)


def expose(view: View) -> None:
    states = [state for state in State if state is not State.GONE]
    telemetry.gauge(
        "holdshort.health.resources",
        "Resources, by the state of their verdict",
        "state",
        lambda: {state.value: view.resources.states[state] for state in states},
    )
    telemetry.gauge(
        "holdshort.health.component.ready",
        "1 while the component is ready",
        "component",
        lambda: {name: int(member.status.ready) for name, member in view.roster.members.items()},
    )


class PropagationTimer:
    def __init__(self, view: View) -> None:
        self._records = view.resources.records
        self._under_way: OrderedDict[Key, tuple[int, str, float]] = OrderedDict()

    def note(self, claim: ReportKey, said: Readiness, at: float) -> None:
        """Starts timing when a registration hands its owner a revision that is not in effect."""
        accepted, owner = said.active_revision, said.owner
        if not (accepted and owner) or owner == claim.instance.component:
            return
        record = self._records.get(claim.resource)
        in_effect = record and record.judgement and record.judgement.active_revision
        if accepted > (in_effect or 0) and accepted == said.revision:
            self._under_way[claim.resource] = accepted, owner, at
            if len(self._under_way) > _MOST_TIMED:
                self._under_way.popitem(last=False)

    def observe(self, transition: Transition) -> None:
        key, judgement, at = transition
        if (timed := self._under_way.get(key)) is None:
            return
        accepted, owner, since = timed
        if judgement.status.ready and (judgement.active_revision or 0) >= accepted:
            _propagation.record(max(at - since, 0), {"owner": owner})
            del self._under_way[key]
        elif judgement.status.state is State.GONE:
            del self._under_way[key]
