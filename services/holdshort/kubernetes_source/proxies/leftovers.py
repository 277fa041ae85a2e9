"""Removes what was made for a Gateway that is gone, or has moved to another's class."""

import msgspec

from holdshort.contracts.keys import Key
from holdshort.contracts.kinds.gateway_api.gateway import GROUP
from holdshort.kube.client import KubeClient
from holdshort.kube.objects import Object, dig
from holdshort.kube.scopes import ApiResource
from holdshort.kubernetes_source.core import manifests
from holdshort.kubernetes_source.proxies.owned import OwnedObjects

_GATEWAY = ApiResource(f"{GROUP}/v1", "Gateway", "gateways")
_CLASS = ApiResource(f"{GROUP}/v1", "GatewayClass", "gatewayclasses", namespaced=False)


async def remove(client: KubeClient, owned: OwnedObjects, key: Key, but: str = "") -> None:
    """`but` is the uid of a Gateway that is known to be ours.

    Only the API server's answer condemns an object, as a cache may have yet to load its Gateway.
    """
    made = [pair for pair in owned.made_for(key) if dig(manifests.owner(pair[1]), "uid") != but]
    if not made:
        return
    gateway = await _find(client, _GATEWAY, key.namespace, key.name)
    of_class = gateway and await _find(client, _CLASS, "", gateway["spec"]["gatewayClassName"])
    for resource, found in made:
        if manifests.is_left_over(found, gateway, of_class):
            await owned.delete(resource, found)


async def _find(
    client: KubeClient, resource: ApiResource, namespace: str, name: str
) -> Object | None:
    """A list, as a GET would also say 404 on a server that has yet to load its CRDs."""
    data = await client.get(resource.path(namespace), fieldSelector=f"metadata.name={name}")
    return next(iter(msgspec.json.decode(data)["items"]), None)
