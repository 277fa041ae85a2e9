"""The health view: builds the component, group, resource and overall verdicts."""

from collections.abc import Collection, Iterable, Mapping

from msgspec import Struct
from msgspec.structs import asdict

from holdshort.contracts.health import (
    BUNDLES_TAG,
    SEVERITY,
    TTL_SECONDS,
    ComponentSummary,
    ComponentVerdict,
    GroupVerdict,
    InstanceSummary,
    OverallVerdict,
    ResourceVerdict,
    RootCause,
    State,
    clip,
    component_key,
)
from holdshort.contracts.keys import Key
from holdshort.contracts.reasons.health import HealthReason
from holdshort.contracts.timestamps import timestamp
from holdshort.health_aggregator.core import conditions
from holdshort.health_aggregator.core.causes import group_of
from holdshort.health_aggregator.core.declarations import Declarations, Expectation
from holdshort.health_aggregator.core.registry import ComponentRecord, ComponentRegistry
from holdshort.health_aggregator.core.resources import Resources, Transition
from holdshort.health_aggregator.core.status import OK, Status

MAX_CAUSES = 20
_MOST_NAMED = 6
# The overall verdict names every component, and has to fit in one message.
_SUMMARY_LENGTH = 256
_COUNTED = (State.OK, State.WARN, State.NOT_READY, State.ERROR)


class HealthOptions(Struct, frozen=True):
    """What a caller requires beyond the required components, as with OPA's `/health`."""

    bundles: bool = False
    gateways: bool = False
    plugins: bool = False
    excluded: Collection[str] = ()


class View:
    def __init__(
        self, declarations: Declarations, recovery_hold: float = 0, forget_after: float = 60
    ) -> None:
        self.groups = declarations.groups
        self.changed_components: set[str] = set()
        self.registry = ComponentRegistry(
            declarations, recovery_hold, forget_after, self.changed_components.add, self._invalidate
        )
        self.resources = Resources(self.registry)

    def _invalidate(self, component: str) -> None:
        self.resources.mark_dirty(component_key(component))

    def component(self, name: str, now: float) -> ComponentVerdict:
        unknown = Status(State.GONE, HealthReason.NOT_FOUND, "nothing reports under this name")
        component = self.registry.components.get(name) or ComponentRecord(
            name, Expectation(), False, unknown
        )
        status = component.status
        instances = {
            instance: InstanceSummary(ready=replica.status.ready, **asdict(replica.status))
            for instance, replica in component.replicas.items()
        }
        return ComponentVerdict(
            name,
            status.state,
            status.ready,
            component.expected.required,
            status.reason,
            status.message,
            component.expected.min_ready,
            instances,
            timestamp(now),
            TTL_SECONDS,
        )

    def group(self, name: str, now: float, options: HealthOptions | None = None) -> GroupVerdict:
        components = self._summaries(self.groups.get(name, {}))
        if name in self.groups:
            status = self._status(components, options or HealthOptions(), unhealthy=0)
        else:
            status = Status(State.GONE, HealthReason.NOT_FOUND, "no such group is declared")
        return GroupVerdict(
            name,
            status.state,
            status.ready,
            status.reason,
            status.message,
            components,
            timestamp(now),
            TTL_SECONDS,
        )

    def overall(self, now: float, options: HealthOptions | None = None) -> OverallVerdict:
        return self.overall_with_roots(now, options)[0]

    def overall_with_roots(
        self, now: float, options: HealthOptions | None = None
    ) -> tuple[OverallVerdict, list[Key]]:
        """Also gives the key of each cause."""
        members = self.registry.components
        components = self._summaries({name: m.expected.required for name, m in members.items()})
        counts = {state.value: self.resources.states[state] for state in _COUNTED}
        unhealthy = sum(counts.values()) - counts[State.OK]
        status = self._status(components, options or HealthOptions(), unhealthy)
        causes = self._causes(name for name, one in components.items() if _is_unhealthy(one))
        verdict = OverallVerdict(
            status.state,
            status.ready,
            timestamp(now),
            TTL_SECONDS,
            components,
            counts,
            tuple(causes.values()),
            status.reason,
            status.message,
        )
        return verdict, list(causes)

    def _summaries(self, required: Mapping[str, bool]) -> dict[str, ComponentSummary]:
        statuses = ((name, self.registry.status(name)) for name in required)
        return {
            name: ComponentSummary(
                status.state,
                status.ready,
                required[name],
                status.reason,
                clip(status.message, _SUMMARY_LENGTH),
            )
            for name, status in statuses
        }

    def _status(
        self, components: Mapping[str, ComponentSummary], options: HealthOptions, unhealthy: int
    ) -> Status:
        included = {name: one for name, one in components.items() if name not in options.excluded}
        if failed := [name for name, one in included.items() if one.required and not one.ready]:
            state = max(
                State.NOT_READY, *(included[n].state for n in failed), key=SEVERITY.__getitem__
            )
            return Status(state, HealthReason.COMPONENT_NOT_READY, f"not ready: {_some(failed)}")
        if options.plugins and (failed := [name for name in included if self._fails_plugins(name)]):
            return Status(State.NOT_READY, HealthReason.PLUGINS_NOT_OK, f"not ok: {_some(failed)}")
        if options.bundles and (bundles := self.resources.unready_by_tag.get(BUNDLES_TAG)):
            message = f"not activated: {_some([key.path for key in bundles])}"
            return Status(State.NOT_READY, HealthReason.BUNDLES_NOT_READY, message)
        if options.gateways and (gateways := self.resources.without_proxy):
            message = f"no proxy is connected: {_some([key.path for key in gateways])}"
            return Status(State.NOT_READY, HealthReason.GATEWAYS_NOT_READY, message)
        names = [name for name, one in included.items() if _is_unhealthy(one)]
        if unhealthy:
            names.insert(0, f"{unhealthy} resource{'s' * (unhealthy > 1)}")
        return Status(State.WARN, HealthReason.DEGRADED, f"not ok: {_some(names)}") if names else OK

    def _fails_plugins(self, name: str) -> bool:
        component = self.registry.components[name]
        state = component.status.state
        return state is not State.OK and (component.declared or state is not State.GONE)

    def _causes(self, components: Iterable[str]) -> dict[Key, RootCause]:
        """Required components that are not ready come first, then whatever holds back most."""
        roots = self.resources.roots
        counts = dict(roots.most_common(MAX_CAUSES))
        urgent = set()
        for name in components:
            key, component = component_key(name), self.registry.components[name]
            counts[key] = roots[key] + 1
            if component.expected.required and not component.status.ready:
                urgent.add(key)
        first = sorted(counts, key=lambda key: (key not in urgent, -counts[key], key))[:MAX_CAUSES]
        find = self.resources.lookup()
        causes = ((key, self.resources.root_cause(key, find)) for key in first)
        return {key: RootCause(**asdict(cause), count=counts[key]) for key, cause in causes}


def resource_verdict(transition: Transition) -> ResourceVerdict:
    key, evaluation, at = transition
    status = evaluation.status
    return ResourceVerdict(
        evaluation.kind,
        key.namespace,
        key.name,
        status.state,
        status.ready,
        evaluation.revision,
        evaluation.active_revision,
        status.reason,
        status.message,
        evaluation.cause,
        timestamp(at),
        conditions.of_verdict(status, evaluation.conditions, evaluation.root),
        evaluation.source,
        group_of(key, evaluation.kind),
    )


def _is_unhealthy(component: ComponentSummary) -> bool:
    """An optional component that was stopped on purpose is not unhealthy."""
    stopped = component.state is State.GONE and not component.required
    return component.state is not State.OK and not stopped


def _some(names: list[str]) -> str:
    rest = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + rest
