"""Reads the objects that one binding names, and notes the watches that this took."""

import contextlib
from collections.abc import Iterator

from holdshort.binder.cluster import api
from holdshort.binder.cluster.api import DeniedError
from holdshort.binder.cluster.cache import Cache
from holdshort.binder.cluster.discovery import Discovery
from holdshort.binder.core.objects import Definition, Object, Wanted
from holdshort.binder.core.outcome import BindingError
from holdshort.binder.core.scopes import Resource, Scope
from holdshort.contracts.keys import Key
from holdshort.contracts.reasons.binder import BinderReason

SECRETS = Resource("v1", "Secret", "secrets")
DEFINITIONS = Resource(
    "apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions", False
)


class Reader:
    """Raises NotLoadedError while a watch is opening; the binding is woken when it has."""

    def __init__(self, key: Key, cache: Cache, discovery: Discovery) -> None:
        self.used: set[Scope] = set()
        self.must_retry = False  # it waits for something of which no watch will tell
        self._key = key
        self._cache = cache
        self._discovery = discovery

    async def get(self, wanted: Wanted) -> Object | None:
        resource = await self.resource(wanted.api_version, wanted.kind)
        if isinstance(wanted, Definition):
            return await self._definition(resource)
        found = await self.read(Scope(resource, self._key.namespace, wanted.name))
        return found.get(wanted.name)

    async def read(self, scope: Scope) -> dict[str, Object]:
        with self._explained(scope.resource):
            return await self._cache.read(self._hold(scope))

    async def resource(self, api_version: str, kind: str) -> Resource:
        discovery = self._discovery
        try:
            found = discovery.known(api_version, kind)
            if found is None and not discovery.has_asked(api_version):
                found = await discovery.find(api_version, kind)
            if found is None and self._may_have_come(api_version):
                found = await discovery.find(api_version, kind)
                self.must_retry |= found is None
        except DeniedError as error:
            self.must_retry = True
            message = f"the API server does not describe {api_version}: {error}"
            raise BindingError(BinderReason.FORBIDDEN, message) from None
        if found is None:
            self.used.add(Scope(DEFINITIONS))
            raise _no_such_kind(api_version, kind)
        if not found.namespaced:
            message = f"a {kind} has no namespace, and a binding stays in its own"
            raise BindingError(BinderReason.NOT_ALLOWED, message)
        return found

    def _may_have_come(self, api_version: str) -> bool:
        """Watches all definitions, since only the plural would tell the name of this kind's."""
        suffix = "." + api_version.rpartition("/")[0]
        self._cache.hold(self._key, Scope(DEFINITIONS))
        try:
            versions = self._cache.versions(Scope(DEFINITIONS))
        except (DeniedError, BindingError):
            return True
        in_group = {name: version for name, version in versions.items() if name.endswith(suffix)}
        return bool(in_group) and self._discovery.is_settling(api_version, in_group)

    async def _definition(self, resource: Resource) -> Object | None:
        if "." not in resource.api_version:
            return None  # a custom kind's group has a dot
        scope = self._hold(Scope(DEFINITIONS, name=resource.full_name))
        try:
            return (await self._cache.read(scope, api.METADATA)).get(scope.name)
        except DeniedError:
            return None  # without that right, a service's own annotations still count

    def _hold(self, scope: Scope) -> Scope:
        self._cache.hold(self._key, scope)
        self.used.add(scope)
        return scope

    @contextlib.contextmanager
    def _explained(self, resource: Resource) -> Iterator[None]:
        try:
            yield
        except DeniedError as error:
            self.must_retry = True
            if error.code == 404:
                self._discovery.forget(resource.api_version)
                raise _no_such_kind(resource.api_version, resource.kind) from None
            message = (
                f"the binder may not get, list and watch {resource.full_name} here ({error}); "
                "grant that in a ClusterRole labelled servicebinding.io/controller=true"
            )
            raise BindingError(BinderReason.FORBIDDEN, message) from None


def _no_such_kind(api_version: str, kind: str) -> BindingError:
    message = f"the cluster has no kind {kind} in {api_version}; install its definition"
    return BindingError(BinderReason.KIND_NOT_FOUND, message)
