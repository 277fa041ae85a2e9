"""Health and propagation metrics. No label names a resource."""

from collections import OrderedDict

from holdshort.contracts.health import Readiness, State
from holdshort.contracts.keys import Key, ReportKey
from holdshort.health_aggregator.core.resources import Transition
from holdshort.health_aggregator.core.view import View
from holdshort.runtime import telemetry

_MAX_TIMED = 20_000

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
        lambda: {
            name: int(component.status.ready)
            for name, component in view.registry.components.items()
        },
    )


class PropagationTimer:
    def __init__(self, view: View) -> None:
        self._records = view.resources.records
        self._in_flight: OrderedDict[Key, tuple[int, str, float]] = OrderedDict()

    def note(self, report_key: ReportKey, readiness: Readiness, at: float) -> None:
        """Starts timing when a registration hands its owner a revision that is not in effect."""
        accepted, owner = readiness.active_revision, readiness.owner
        if not (accepted and owner) or owner == report_key.instance.component:
            return
        record = self._records.get(report_key.resource)
        in_effect = record and record.evaluation and record.evaluation.active_revision
        if accepted > (in_effect or 0) and accepted == readiness.revision:
            self._in_flight[report_key.resource] = accepted, owner, at
            if len(self._in_flight) > _MAX_TIMED:
                self._in_flight.popitem(last=False)

    def observe(self, transition: Transition) -> None:
        key, evaluation, at = transition
        if (timed := self._in_flight.get(key)) is None:
            return
        accepted, owner, since = timed
        if evaluation.status.ready and (evaluation.active_revision or 0) >= accepted:
            _propagation.record(max(at - since, 0), {"owner": owner})
            del self._in_flight[key]
        elif evaluation.status.state is State.GONE:
            del self._in_flight[key]
