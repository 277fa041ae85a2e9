"""Undoes what a binding's inventory lists and the binding no longer wants."""

from dataclasses import dataclass

import msgspec

from holdshort.binder.core import layout, stored, templates
from holdshort.binder.core.status import Inventory, Selection
from holdshort.binder.kubernetes.failures import Failures, trying_to
from holdshort.binder.kubernetes.reader import SECRETS
from holdshort.contracts.kinds.binding import Reference, WorkloadPaths
from holdshort.kube.client import METADATA_LIST, KubeClient
from holdshort.kube.discovery import Discovery
from holdshort.kube.objects import Object, objects_at


@dataclass(frozen=True)
class Pruner:
    client: KubeClient
    discovery: Discovery
    binding: Object
    failures: Failures

    async def prune(self, before: Inventory, kept: Inventory) -> Inventory:
        """Returns what remains: what was to be kept, and what could not be undone."""
        selections, left = set(before.selections), set(before.workloads)
        for selection in sorted(before.selections - kept.selections):
            with self.failures.collecting(), trying_to("list", f"the kind {selection.kind}"):
                left |= await self._selected(selection)
                selections.remove(selection)
        staying = {_unversioned(workload): workload for workload in kept.workloads}
        for workload in sorted(left - kept.workloads):
            with self.failures.collecting(), trying_to("unbind", str(workload)):
                if renamed := staying.get(_unversioned(workload)):
                    left.add(renamed)
                else:
                    await self._unbind(workload)
                left.remove(workload)
        secret = before.secret
        if secret and not kept.secret and left <= kept.workloads and selections <= kept.selections:
            name = layout.own_name(stored.id_of(self.binding))
            with self.failures.collecting(), trying_to("delete", f"Secret {name}"):
                await self._delete_secret(name)
                secret = False
        return Inventory(frozenset(left), secret, frozenset(selections))

    @property
    def _namespace(self) -> str:
        return str(self.binding["metadata"]["namespace"])

    async def _path(self, kind: Reference | Selection, name: str = "") -> str | None:
        resource = await self.discovery.find(kind.api_version, kind.kind)
        return resource.path(self._namespace, name) if resource and resource.namespaced else None

    async def _selected(self, selection: Selection) -> set[Reference]:
        if not (path := await self._path(selection)):
            return set()
        listed = await self.client.find(path, METADATA_LIST, labelSelector=selection.selector)
        return {
            Reference(selection.api_version, selection.kind, item["metadata"]["name"])
            for item in objects_at(msgspec.json.decode(listed or b"{}"), "items")
        }

    async def _unbind(self, workload: Reference) -> None:
        path = await self._path(workload, workload.name)
        if path and (found := await self.client.find(path)):
            seen = msgspec.json.decode(found)
            unbound = templates.bind(seen, stored.id_of(self.binding), None, WorkloadPaths("*"))
            if patch := templates.merge_patch(seen, unbound):
                await self.client.patch(path, seen, patch)

    async def _delete_secret(self, name: str) -> None:
        path = SECRETS.path(self._namespace, name)
        found = await self.client.find(path)
        if found and stored.owns(self.binding, secret := msgspec.json.decode(found)):
            guard = {"preconditions": {"uid": secret["metadata"]["uid"]}}
            await self.client.write("DELETE", path, guard)


def _unversioned(workload: Reference) -> tuple[str, str, str]:
    """Identifies a workload by group, kind and name, whatever its API version."""
    return workload.api_version.rpartition("/")[0], workload.kind, workload.name
