"""Watch scopes (a resource, a namespace, a name or label selector), and how they are coalesced."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping

from msgspec import Struct

from holdshort.contracts.kinds.base import LabelSelector, Requirement

# A namespace's watches on one kind merge above the first count, and split below the second.
MERGE_ABOVE = 16
SPLIT_BELOW = 8


class ApiResource(Struct, frozen=True, gc=False, cache_hash=True):
    """A kind and its REST resource, as discovery lists them."""

    api_version: str
    kind: str
    plural: str
    namespaced: bool = True

    @property
    def full_name(self) -> str:
        """The `<plural>.<group>` name, as in `deployments.apps`, which also names its CRD."""
        return f"{self.plural}.{self.api_version.rpartition('/')[0]}".removesuffix(".")

    def path(self, namespace: str = "", name: str = "") -> str:
        steps = (f"namespaces/{namespace}" if namespace else "", self.plural, name)
        return "/".join([api_path(self.api_version), *filter(None, steps)])


def api_path(api_version: str) -> str:
    return f"/apis/{api_version}" if "/" in api_version else f"/api/{api_version}"


class Scope(Struct, frozen=True, gc=False, cache_hash=True):
    """The objects that one list or watch selects. An empty field selects everything."""

    resource: ApiResource
    namespace: str = ""
    name: str = ""
    labels: tuple[Requirement, ...] = ()

    def selects(self, labels: Mapping[str, str]) -> bool:
        return all(requirement.holds(labels) for requirement in self.labels)

    @property
    def required_label(self) -> tuple[str, str] | None:
        """A label that every object in it has."""
        equal = (one for one in self.labels if one.operator == "In" and len(one.values) == 1)
        return next(((one.key, one.values[0]) for one in equal), None)

    @property
    def label_selector(self) -> str:
        return ",".join(map(_term, self.labels))


def requirements(selector: LabelSelector) -> tuple[Requirement, ...]:
    equal = (Requirement(key, "In", (text,)) for key, text in sorted(selector.match_labels.items()))
    return (*equal, *selector.match_expressions)


def _term(requirement: Requirement) -> str:
    key, operator, values = requirement.key, requirement.operator, requirement.values
    if not values:
        return key if operator == "Exists" else f"!{key}"
    if len(values) == 1:
        return f"{key}{'=' if operator == 'In' else '!='}{values[0]}"
    return f"{key} {operator.lower()} ({','.join(sorted(values))})"


def coalesce(
    wanted: Collection[Scope],
    previous: Mapping[Scope, Scope],
    forbidden: Collection[Scope],
    limit: int,
    cluster_wide: bool = False,
) -> dict[Scope, Scope]:
    """Maps each wanted scope to the watch that serves it, merging watches to stay within `limit`.

    RBAC does not allow the wide scopes in `forbidden`. A scope that does not fit is left out, and
    scopes that were served before have priority.
    """
    assignments = {scope: scope for scope in wanted}
    was_open = set(previous.values())

    def widen(wider: Callable[[Scope], Scope], crowded: bool) -> None:
        groups: defaultdict[Scope, set[Scope]] = defaultdict(set)
        for scope in set(assignments.values()):
            groups[wider(scope)].add(scope)
        count = sum(map(len, groups.values()))
        merged = {}

        def is_due(wide: Scope) -> bool:
            least = SPLIT_BELOW if wide in was_open else MERGE_ABOVE + 1
            return wide in groups[wide] or (crowded and len(groups[wide]) >= least)

        for wide in sorted(
            groups, key=lambda w: (not is_due(w), w not in was_open, -len(groups[w]))
        ):
            if wide not in forbidden and len(groups[wide]) > 1 and (is_due(wide) or count > limit):
                merged.update(dict.fromkeys(groups[wide], wide))
                count -= len(groups[wide]) - 1
        assignments.update(
            {scope: merged[watched] for scope, watched in assignments.items() if watched in merged}
        )

    widen(lambda scope: Scope(scope.resource, scope.namespace), crowded=True)
    if cluster_wide:
        widen(lambda scope: Scope(scope.resource), crowded=False)

    by_age = sorted(assignments, key=lambda scope: scope not in previous)
    admitted = set(list(dict.fromkeys(assignments[scope] for scope in by_age))[:limit])
    return {scope: watched for scope, watched in assignments.items() if watched in admitted}
