"""Reconciles each Gateway's proxies, and says what that has come to."""

import asyncio
import logging
from collections.abc import Callable, Sequence

import msgspec

from holdshort.contracts.keys import Key
from holdshort.contracts.kinds.gateway_api.gateway import GROUP
from holdshort.kube.cache import InformerCache, WatchLimits
from holdshort.kube.client import KubeClient
from holdshort.kube.errors import ApiUnavailableError, NotSyncedError, StatusError, WatchLimitError
from holdshort.kube.objects import Object, dig
from holdshort.kube.scopes import ApiResource, Scope
from holdshort.kubernetes_source.core import addresses, infrastructure, manifests
from holdshort.kubernetes_source.core.infrastructure import Infrastructure
from holdshort.kubernetes_source.core.manifests import BUDGET, DEPLOYMENT, SECRET, SERVICE
from holdshort.kubernetes_source.core.pods import PodSettings
from holdshort.kubernetes_source.core.provision import Address, Fault, FaultError, Provision
from holdshort.kubernetes_source.proxies.certificates import Issuer
from holdshort.kubernetes_source.proxies.owned import OwnedObjects
from holdshort.kubernetes_source.proxies.settings import ProxySettings
from holdshort.runtime.errors import StartupError
from holdshort.runtime.queues import KeyQueue
from holdshort.runtime.service import Runtime

log = logging.getLogger(__name__)

_CONFIG_MAP = ApiResource("v1", "ConfigMap", "configmaps")
_GATEWAY = ApiResource(f"{GROUP}/v1", "Gateway", "gateways")
_CLASS = ApiResource(f"{GROUP}/v1", "GatewayClass", "gatewayclasses", namespaced=False)

_CONFLICT_SECONDS = 0.2
_RETRY_SECONDS = 5  # no watch tells of a quota that was raised, or another's object that has gone
_RENEWAL_CHECK_SECONDS = 3600


class Provisioner:
    def __init__(
        self,
        runtime: Runtime,
        client: KubeClient,
        settings: ProxySettings,
        on_change: Callable[[Key], object],
    ) -> None:
        if settings.proxy_image and not settings.bootstrap_image:
            raise StartupError("--proxy-image needs --bootstrap-image")
        if settings.proxy_image and settings.credentials and not settings.authority:
            raise StartupError("with --credentials, xds takes no proxy unless --authority signs it")
        self._client = client
        self._settings = settings
        self._on_change = on_change
        self._issuer = Issuer(settings.authority) if settings.authority else None
        self._gateways: dict[Key, Object] = {}
        self._provisions: dict[Key, Provision] = {}
        self._queue = runtime.queue(KeyQueue("proxies", self._reconcile, workers=4))
        limits = WatchLimits(settings.max_watches, True, settings.watch_seconds)
        self._config_maps: InformerCache[Key] = InformerCache(client, limits, self._queue.add)
        self._owned = OwnedObjects(
            client,
            settings.controller_name,
            settings.watch_seconds,
            self._queue.add,
            lambda: self._queue.add_all(self._gateways),
        )

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._config_maps.run())
            if self._settings.proxy_image:
                tasks.create_task(self._owned.run())

    def set(self, key: Key, gateway: Object | None) -> None:
        """Takes the cluster's Gateway, or None when it is deleted or no longer of our class."""
        before = self._gateways.pop(key, None)
        if gateway:
            self._gateways[key] = gateway
        if _uid(before) != _uid(gateway):
            self._provisions.pop(key, None)
        self._queue.add(key)

    def provision(self, key: Key) -> Provision | None:
        """None until it is known, and on a replica that does not lead."""
        return self._provisions.get(key)

    async def _reconcile(self, key: Key) -> None:
        gateway = self._gateways.get(key)
        try:
            if gateway is None:
                self._config_maps.retain(key, ())
                await self._remove_leftovers(key)
            # The garbage collector is at work on a Gateway that is being deleted.
            elif "deletionTimestamp" not in gateway["metadata"]:
                self._report(key, gateway, await self._provide(key, gateway))
        except NotSyncedError:
            pass  # the informer brings the key back
        except FaultError as error:
            self._queue.add_later(key, _RETRY_SECONDS)
            if gateway:
                self._report(key, gateway, self._unfinished(key, gateway, None, error.fault))
            else:
                log.warning("cannot remove the proxies of %s: %s", key.path, error)
        except StatusError as error:
            changed = error.code in (404, 409)
            self._queue.add_later(key, _CONFLICT_SECONDS if changed else _RETRY_SECONDS)
            if not changed:
                log.warning("cannot read the objects of the Gateway %s: %s", key.path, error)
        except ApiUnavailableError as error:
            self._queue.add_later(key, max(error.retry_after, _RETRY_SECONDS))

    def _report(self, key: Key, gateway: Object, provision: Provision) -> None:
        is_current = _uid(self._gateways.get(key)) == _uid(gateway)
        if is_current and self._provisions.get(key) != provision:
            self._provisions[key] = provision
            self._on_change(key)

    async def _provide(self, key: Key, gateway: Object) -> Provision:
        settings, generation = self._settings, gateway["metadata"]["generation"]
        given = "" if settings.proxy_image else settings.gateway_address
        fixed = (addresses.parse(given),) if given else ()
        try:
            chosen = await self._infrastructure(key, gateway)
            wanted = addresses.requested(gateway, fixed)
        except FaultError as error:
            return await self._keep(key, gateway, error.fault, Fault("Invalid", str(error)))
        if not settings.proxy_image:
            return Provision(generation, fixed, None, addresses.fixed_fault(wanted, fixed))
        if not manifests.ports(gateway):
            fault = Fault("Invalid", "no listener has the protocol HTTP or HTTPS")
            return await self._keep(key, gateway, None, fault)
        self._owned.check_synced()
        await self._remove_leftovers(key, but=_uid(gateway))
        deployment, service = await self._make(key, gateway, chosen, wanted)
        faults = addresses.service_fault(wanted, service), manifests.deployment_fault(deployment)
        return Provision(generation, addresses.of_service(service), None, faults[0] or faults[1])

    async def _infrastructure(self, key: Key, gateway: Object) -> Infrastructure:
        name = infrastructure.config_map_name(gateway)
        scopes = [Scope(_CONFIG_MAP, key.namespace, name)] if name else []
        self._config_maps.retain(key, scopes)
        found = None
        for scope in scopes:
            self._config_maps.hold(key, scope)
            try:
                found = (await self._config_maps.read(scope)).get(scope.name)
            except (StatusError, WatchLimitError) as error:
                why = error if isinstance(error, StatusError) else "--max-watches is reached"
                message = f"the ConfigMap {name} cannot be read: {why}"
                raise FaultError("InvalidParameters", message) from None
        settings = self._settings
        return infrastructure.read(
            gateway, found, settings.proxy_service_type, settings.proxy_refused_keys
        )

    async def _make(
        self, key: Key, gateway: Object, chosen: Infrastructure, wanted: Sequence[Address]
    ) -> tuple[Object, Object]:
        """Returns the Deployment and the Service."""
        settings, owned, uid = self._settings, self._owned, _uid(gateway)
        build = manifests.Manifests(gateway, chosen, settings.controller_name)
        how = PodSettings(
            settings.proxy_image,
            settings.bootstrap_image,
            settings.proxy_xds,
            settings.proxy_millicores,
            settings.proxy_memory_mib,
        )
        secret = None
        if issuer := self._issuer:
            secret = await owned.ensure(
                SECRET, key, uid, lambda live: build.secret(issuer.files(key, live))
            )
            self._queue.add_later(key, _RENEWAL_CHECK_SECONDS)

        def deployment_for(live: Object | None) -> Object:
            manifest = build.deployment(how, secret)
            if live is None:
                manifest["spec"].setdefault("replicas", settings.proxy_replicas)
            return manifest

        deployment = await owned.ensure(DEPLOYMENT, key, uid, deployment_for)
        address = addresses.for_load_balancer(wanted)
        service = await owned.ensure(SERVICE, key, uid, lambda _: build.service(address))
        if deployment["spec"]["replicas"] > 1:
            await owned.ensure(BUDGET, key, uid, lambda _: build.budget())
        elif budget := owned.get(BUDGET, key, uid):
            await owned.delete(BUDGET, budget)
        if not secret and (unused := owned.get(SECRET, key, uid)):
            await owned.delete(SECRET, unused)
        return deployment, service

    async def _keep(
        self, key: Key, gateway: Object, not_accepted: Fault | None, not_programmed: Fault
    ) -> Provision:
        """A bad edit leaves the proxies as they are, but their certificate must not run out."""
        secret = self._owned.get(SECRET, key, _uid(gateway))
        deployment = self._owned.get(DEPLOYMENT, key, _uid(gateway))
        if self._issuer and secret and deployment:
            data = manifests.secret_data(self._issuer.files(key, secret))
            if not data["data"].items() <= secret["data"].items():
                secret = await self._owned.patch(SECRET, secret, data)
            mark = manifests.certificate_mark(secret)
            annotations = dig(deployment, "spec", "template", "metadata", "annotations") or {}
            if not mark.items() <= annotations.items():
                roll = {"spec": {"template": {"metadata": {"annotations": mark}}}}
                await self._owned.patch(DEPLOYMENT, deployment, roll)
            self._queue.add_later(key, _RENEWAL_CHECK_SECONDS)
        return self._unfinished(key, gateway, not_accepted, not_programmed)

    def _unfinished(
        self, key: Key, gateway: Object, not_accepted: Fault | None, not_programmed: Fault
    ) -> Provision:
        held = addresses.of_service(self._owned.get(SERVICE, key, _uid(gateway)))
        return Provision(gateway["metadata"]["generation"], held, not_accepted, not_programmed)

    async def _remove_leftovers(self, key: Key, but: str = "") -> None:
        """Removes what was made for a Gateway that is gone, or is no longer ours.

        It asks the API server first, as a Gateway that `set` has not named may be yet to come.
        """
        made = [
            (resource, found, uid)
            for resource, found in self._owned.made_for(key)
            if (uid := dig(manifests.owner(found), "uid")) != but
        ]
        if not made:
            return
        gateway = await self._find(_GATEWAY, key.namespace, key.name)
        if gateway is None:
            # Raises 404 if the kind is missing, as on an API server that has only just started.
            await self._client.get(_GATEWAY.path(key.namespace), limit="1")
        elif "deletionTimestamp" in gateway["metadata"]:
            return  # its objects may be meant to stay, as orphans
        of_class = gateway and await self._find(_CLASS, "", gateway["spec"]["gatewayClassName"])
        is_ours = dig(of_class, "spec", "controllerName") == self._settings.controller_name
        for resource, found, uid in made:
            if not (is_ours and uid == _uid(gateway)):
                await self._owned.delete(resource, found)

    async def _find(self, resource: ApiResource, namespace: str, name: str) -> Object | None:
        data = await self._client.find(resource.path(namespace, name))
        return msgspec.json.decode(data, type=Object) if data else None


def _uid(found: Object | None) -> str:
    return dig(found, "metadata", "uid") or ""
