"""Reads one namespace straight from the API server, for one admission.

A standby has no cache of what bindings name, and the leader's may be a moment behind.
"""

import asyncio
import contextlib

import msgspec

from holdshort.binder.core.objects import CrdReference, ObjectReference
from holdshort.binder.kubernetes.reader import CRDS, forbidden, namespaced, no_such_kind
from holdshort.contracts.kinds.operator_binding import Referent
from holdshort.kube.client import JSON, METADATA, METADATA_LIST, KubeClient
from holdshort.kube.discovery import Discovery
from holdshort.kube.errors import StatusError
from holdshort.kube.objects import Object, dig, objects_at
from holdshort.kube.scopes import ApiResource

_ACCESS_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"


class DirectReader:
    def __init__(
        self, client: KubeClient, discovery: Discovery, namespace: str, slots: asyncio.Semaphore
    ) -> None:
        """The namespace's readers share `slots`, so that its flood leaves others a connection."""
        self.namespace = namespace
        self._client = client
        self._discovery = discovery
        self._slots = slots
        self._allowed: dict[str, bool] = {}

    async def count(self, resource: ApiResource) -> int:
        page = await self._find(resource.path(self.namespace), METADATA_LIST, limit="1")
        return len(objects_at(page, "items")) + (dig(page, "metadata", "remainingItemCount") or 0)

    async def find(self, resource: ApiResource, name: str) -> Object | None:
        try:
            return await self._find(resource.path(self.namespace, name))
        except StatusError as error:
            raise forbidden(resource, error) from None

    async def get(self, wanted: ObjectReference) -> Object | None:
        resource = await self.resource(wanted.api_version, wanted.kind)
        if isinstance(wanted, CrdReference):
            with contextlib.suppress(StatusError):
                return await self._find(CRDS.path(name=resource.full_name), METADATA)
            return None  # if RBAC hides the CRD, the service's own annotations still count
        return await self.find(resource, wanted.name)

    async def kind_of(self, referent: Referent, plural: str) -> str:
        return (await self.resource(referent.api_version, plural, plural=True)).kind

    async def resource(self, api_version: str, kind: str, *, plural: bool = False) -> ApiResource:
        async with self._slots:
            found = await self._discovery.find(api_version, kind, plural=plural)
        if found is None:
            raise no_such_kind(api_version, kind)
        return namespaced(found)

    async def may(self, verb: str, resource: ApiResource, name: str) -> bool:
        path = f"{verb} {resource.path(self.namespace, name)}"
        if path not in self._allowed:
            self._allowed[path] = await self._review(verb, resource, name)
        return self._allowed[path]

    async def _review(self, verb: str, resource: ApiResource, name: str) -> bool:
        asked = {
            "verb": verb,
            "group": resource.api_version.rpartition("/")[0],
            "resource": resource.plural,
            "namespace": self.namespace,
            "name": name,
        }
        async with self._slots:
            review = {"spec": {"resourceAttributes": asked}}
            answer = await self._client.write("POST", _ACCESS_REVIEWS, review)
        return bool(dig(msgspec.json.decode(answer), "status", "allowed"))

    async def _find(self, path: str, accept: str = JSON, **query: str) -> Object | None:
        async with self._slots:
            found = await self._client.find(path, accept, **query)
        return msgspec.json.decode(found, type=Object) if found else None
