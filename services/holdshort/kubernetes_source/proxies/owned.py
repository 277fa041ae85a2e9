"""Watches the objects that are labelled as ours, and writes only those that a Gateway owns."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator

import msgspec

from holdshort.contracts.keys import Key
from holdshort.contracts.kinds.base import Requirement
from holdshort.contracts.kinds.gateway_api.gateway import GATEWAY
from holdshort.kube.client import KubeClient
from holdshort.kube.errors import NotSyncedError, StatusError
from holdshort.kube.informer import CachedObject, Informer
from holdshort.kube.objects import Object, dig
from holdshort.kube.scopes import ApiResource, Scope
from holdshort.kubernetes_source.core import addresses, manifests, patches
from holdshort.kubernetes_source.core.infrastructure import MANAGED_BY
from holdshort.kubernetes_source.core.provision import FaultError

CHANGED_MEANWHILE = (404, 409)

_OURS = (Requirement(MANAGED_BY, "In", (manifests.MANAGER,)),)


class OwnedObjects:
    """Each write names the version that it replaces, so a race cannot touch another's object."""

    def __init__(
        self,
        client: KubeClient,
        controller: str,
        watch_seconds: int,
        on_change: Callable[[Key], object],
        on_state: Callable[[], object],
    ) -> None:
        self._client = client
        self._controller = controller
        self._on_change = on_change
        self._informers = {
            resource: Informer(
                client,
                Scope(resource, labels=_OURS),
                watch_seconds,
                self._changed,
                on_state,
                full_objects=True,
            )
            for resource in manifests.RESOURCES
        }

    async def run(self) -> None:
        await asyncio.gather(*(informer.run() for informer in self._informers.values()))

    @property
    def refusal(self) -> str | None:
        """Why the API server does not let a kind be watched."""
        return next((one.problem for one in self._informers.values() if one.error_code), None)

    def check_synced(self) -> None:
        """After the first list the cache will do, as a server that restarts refuses for a while."""
        for informer in self._informers.values():
            if informer.synced:
                continue
            if informer.error_code:
                raise FaultError("Pending", f"no proxies can be made: {informer.problem}")
            raise NotSyncedError(informer.scope)

    def get(self, key: Key, uid: str, resource: ApiResource) -> Object | None:
        """From the cache, if the Gateway with that uid owns it."""
        found = self._cached(resource, key)
        return found if dig(manifests.owner(found), "uid") == uid else None

    def made_for(self, key: Key) -> Iterator[tuple[ApiResource, Object]]:
        """What this installation has made for any Gateway of that name."""
        for resource in manifests.RESOURCES:
            found = self._cached(resource, key)
            controller = dig(found, "metadata", "annotations", manifests.CONTROLLER)
            is_its = dig(manifests.owner(found), "name") == key.name
            if found and is_its and controller == self._controller:
                yield resource, found

    async def ensure(
        self, key: Key, uid: str, resource: ApiResource, build: Callable[[Object | None], Object]
    ) -> Object:
        """`build` gives the manifest, from the live object. Returns the object as it then is."""
        cached = self.get(key, uid, resource)
        if cached and patches.patch(cached, build(cached)) is None:
            return cached
        # The cache may lag behind our own write, and lacks an object that has lost the label.
        name = manifests.name_for(key.name)
        data = await self._client.find(resource.path(key.namespace, name))
        live = msgspec.json.decode(data) if data else None
        if live is None:
            path, manifest = resource.path(key.namespace), patches.recorded(build(None))
            return await _written(resource, self._client.write("POST", path, manifest))
        if "deletionTimestamp" in live["metadata"]:
            raise FaultError("Pending", f"the {resource.kind} {name} is being deleted")
        if dig(manifests.owner(live), "uid") != uid:
            message = f"the {resource.kind} {name} is not this Gateway's; remove or rename either"
            raise FaultError("NoResources", message)
        changes = patches.patch(live, build(live))
        return await self.patch(resource, live, changes) if changes else dict(live)

    async def patch(self, resource: ApiResource, live: Object, changes: Object) -> Object:
        return await _written(resource, self._client.patch(_path(resource, live), live, changes))

    async def delete(self, resource: ApiResource, live: Object) -> None:
        if "deletionTimestamp" not in live["metadata"]:
            seen = {field: live["metadata"][field] for field in ("uid", "resourceVersion")}
            await self._client.write("DELETE", _path(resource, live), {"preconditions": seen})

    def _cached(self, resource: ApiResource, key: Key) -> Object | None:
        held = self._informers[resource].in_namespace(key.namespace)
        if cached := held.get(manifests.name_for(key.name)):
            # The items of a list come without these two.
            kind = {"apiVersion": resource.api_version, "kind": resource.kind}
            return {**kind, **msgspec.json.decode(cached.body)}
        return None

    def _changed(self, namespace: str, _: str, *versions: CachedObject | None) -> None:
        for cached in filter(None, versions):
            if reference := manifests.owner(msgspec.json.decode(cached.body)):
                self._on_change(GATEWAY.key(namespace, reference["name"]))


def _path(resource: ApiResource, found: Object) -> str:
    return resource.path(found["metadata"]["namespace"], found["metadata"]["name"])


async def _written(resource: ApiResource, request: Awaitable[bytes]) -> Object:
    """Raises StatusError if the object has changed meanwhile, and FaultError if it is refused."""
    try:
        return msgspec.json.decode(await request, type=Object)
    except StatusError as error:
        if error.code in CHANGED_MEANWHILE:
            raise
        message = f"the API server refuses the proxies' {resource.kind} with {error}"
        if "spec.clusterIP" in message:
            hint = "the address is taken, or is outside the cluster's range for Services"
            raise FaultError(addresses.NOT_USABLE, f"{message}: {hint}") from None
        reason = "NoResources" if error.code == 403 else "Invalid"
        hint = "look at the namespace's quotas and admission policies"
        raise FaultError(reason, f"{message}; {hint}") from None
