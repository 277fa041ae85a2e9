"""The snapshot: the resources that the proxies of one Gateway or Dataplane should hold."""

from collections.abc import Hashable, Iterable

from holdshort.xds.core.envoy.resources import Resource, ResourceId

Diff = dict[ResourceId, Resource | None]  # None removes it


class Snapshot:
    """Changes are staged and then committed together, so no proxy sees half of one."""

    def __init__(self) -> None:
        self.resources: dict[ResourceId, Resource] = {}
        self.generation = 1
        self._staged: Diff = {}
        self._groups: dict[Hashable, set[ResourceId]] = {}

    def stage(self, group: Hashable, resources: Iterable[Resource]) -> None:
        """Replaces all that was last staged under this group's name."""
        wanted = {resource.id: resource for resource in resources}
        self._staged |= dict.fromkeys(self._groups.pop(group, ())) | wanted
        if wanted:
            self._groups[group] = set(wanted)

    def commit(self) -> Diff:
        changes = {key: new for key, new in self._staged.items() if self.resources.get(key) != new}
        self._staged = {}
        for key, resource in changes.items():
            if resource is None:
                del self.resources[key]
            else:
                self.resources[key] = resource
        self.generation += bool(changes)
        return changes
