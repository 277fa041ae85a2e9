"""Stands in for the controller that gives a Service of the type LoadBalancer its address.

kube-proxy carries the traffic. The addresses are low in the node's range for Services, which the
API server hands out last.
"""

import asyncio

_POOL = [f"10.96.0.{number}" for number in range(100, 200)]
RESERVED = "10.96.0.200"  # only for a Service that asks for it
FOREIGN = "192.0.2.1"  # never given


async def run(cluster, namespaces):
    while True:
        services = [one for name in namespaces for one in await cluster.every("Service", name)]
        taken = set(map(_address, services))
        free = (address for address in _POOL if address not in taken)
        for service in services:
            if service["spec"]["type"] == "LoadBalancer":
                address = service["spec"].get("loadBalancerIP") or _address(service) or next(free)
                if address in (*_POOL, RESERVED) and address != _address(service):
                    await _assign(cluster, service, address)
        await asyncio.sleep(0.5)


def _address(service):
    return next((one["ip"] for one in service["status"]["loadBalancer"].get("ingress", [])), None)


async def _assign(cluster, service, address):
    patch = {"status": {"loadBalancer": {"ingress": [{"ip": address}]}}}
    path = f"{cluster.path(service)}/status"
    status, answer = await cluster.call("PATCH", path, patch, "application/merge-patch+json")
    assert status in (200, 404), answer
