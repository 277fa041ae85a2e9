"""Reads a binding's service, Secret and workloads through the informer cache."""

import contextlib
from collections.abc import Iterator

from holdshort.binder.core.objects import CrdReference, ObjectReference
from holdshort.binder.core.problems import BindingError
from holdshort.contracts.keys import Key
from holdshort.contracts.kinds.operator_binding import Referent
from holdshort.contracts.reasons.binder import BinderReason
from holdshort.kube.cache import InformerCache
from holdshort.kube.client import METADATA
from holdshort.kube.discovery import Discovery
from holdshort.kube.errors import StatusError, WatchLimitError
from holdshort.kube.objects import Object
from holdshort.kube.scopes import ApiResource, Scope

SECRETS = ApiResource("v1", "Secret", "secrets")
CRDS = ApiResource(
    "apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions", False
)


class DependencyReader:
    """Raises NotSyncedError until an informer has synced, which then requeues the binding."""

    def __init__(self, key: Key, cache: InformerCache[Key], discovery: Discovery) -> None:
        self.used: set[Scope] = set()  # the scopes that the binding must go on holding
        self.must_retry = False  # the binding waits for something that causes no watch event
        self._key = key
        self._cache = cache
        self._discovery = discovery

    async def get(self, wanted: ObjectReference) -> Object | None:
        resource = await self.resource(wanted.api_version, wanted.kind)
        if isinstance(wanted, CrdReference):
            return await self._crd(resource)
        found = await self.read(Scope(resource, self._key.namespace, wanted.name))
        return found.get(wanted.name)

    async def read(self, scope: Scope) -> dict[str, Object]:
        with self._as_binding_error(scope.resource):
            return await self._cache.read(self._hold(scope))

    async def kind_of(self, referent: Referent, plural: str) -> str:
        return (await self.resource(referent.api_version, plural, plural=True)).kind

    async def resource(self, api_version: str, kind: str, *, plural: bool = False) -> ApiResource:
        discovery = self._discovery
        try:
            found = discovery.known(api_version, kind, plural=plural)
            if found is None and not discovery.has_fetched(api_version):
                found = await discovery.find(api_version, kind, plural=plural)
            if found is None and self._may_be_installed(api_version):
                found = await discovery.find(api_version, kind, plural=plural)
                self.must_retry |= found is None
        except StatusError as error:
            self.must_retry = True
            message = f"the API server does not describe {api_version}: {error}"
            raise BindingError(BinderReason.FORBIDDEN, message) from None
        if found is None:
            self.used.add(Scope(CRDS))
            raise no_such_kind(api_version, kind)
        return namespaced(found)

    def _may_be_installed(self, api_version: str) -> bool:
        """Watches all CRDs, because a CRD is named for its plural, which a binding omits."""
        suffix = "." + api_version.rpartition("/")[0]
        self._cache.hold(self._key, Scope(CRDS))
        try:
            versions = self._cache.versions(Scope(CRDS))
        except (StatusError, WatchLimitError):
            return True
        in_group = {name: version for name, version in versions.items() if name.endswith(suffix)}
        return bool(in_group) and self._discovery.is_settling(api_version, in_group)

    async def _crd(self, resource: ApiResource) -> Object | None:
        if "." not in resource.api_version:
            return None  # a custom kind's group has a dot
        scope = self._hold(Scope(CRDS, name=resource.full_name))
        try:
            return (await self._cache.read(scope, METADATA)).get(scope.name)
        except WatchLimitError:
            raise _too_many_watches() from None
        except StatusError:
            return None  # if RBAC hides the CRD, the service's own annotations still count

    def _hold(self, scope: Scope) -> Scope:
        self._cache.hold(self._key, scope)
        self.used.add(scope)
        return scope

    @contextlib.contextmanager
    def _as_binding_error(self, resource: ApiResource) -> Iterator[None]:
        try:
            yield
        except WatchLimitError:
            raise _too_many_watches() from None
        except StatusError as error:
            self.must_retry = True
            if error.code == 404:
                self._discovery.invalidate(resource.api_version)
                raise no_such_kind(resource.api_version, resource.kind) from None
            raise forbidden(resource, error) from None


def namespaced(resource: ApiResource) -> ApiResource:
    if not resource.namespaced:
        message = f"a {resource.kind} has no namespace, and a binding stays in its own"
        raise BindingError(BinderReason.NOT_ALLOWED, message)
    return resource


def forbidden(resource: ApiResource, error: StatusError) -> BindingError:
    message = (
        f"the binder may not get, list and watch {resource.full_name} here ({error}); "
        "grant that in a ClusterRole labelled servicebinding.io/controller=true"
    )
    return BindingError(BinderReason.FORBIDDEN, message)


def no_such_kind(api_version: str, kind: str) -> BindingError:
    message = f"the cluster has no kind {kind} in {api_version}; install its definition"
    return BindingError(BinderReason.KIND_NOT_FOUND, message)


def _too_many_watches() -> BindingError:
    message = "the binder has all the watches that it may have; raise --max-watches"
    return BindingError(BinderReason.TOO_MANY_WATCHES, f"{message} or set --cluster-wide-watches")
