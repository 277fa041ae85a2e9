"""The addresses that a Gateway asks for, and those that it has.

An address is only ever requested, of the load balancer or the API server, which may refuse it.
A Service's `externalIPs` would let any tenant take the traffic of any address (CVE-2020-8554).
"""

import ipaddress
from collections.abc import Sequence

from holdshort.kube.objects import Object, dig
from holdshort.kubernetes_source.core.provision import Address, Fault, FaultError

_IP, _HOSTNAME = "IPAddress", "Hostname"
NOT_USABLE, _NOT_ASSIGNED = "AddressNotUsable", "AddressNotAssigned"


def parse(text: str) -> Address:
    try:
        return Address(_IP, str(ipaddress.ip_address(text)))
    except ValueError:
        return Address(_HOSTNAME, text)


def requested(gateway: Object, fixed: Sequence[Address] = ()) -> list[Address]:
    """An empty value asks for any address. A type other than IPAddress must be among `fixed`."""
    supported = sorted({_IP, *(address.type for address in fixed)})
    found = []
    for entry in gateway["spec"].get("addresses", ()):
        kind, value = entry.get("type", _IP), entry.get("value", "")
        if kind not in supported:
            message = f"spec.addresses has the type {kind}; use {' or '.join(supported)}"
            raise FaultError("UnsupportedAddress", message)
        found.append(Address(kind, parse(value).value))
    return found


def for_service(wanted: Sequence[Address]) -> str | None:
    """A Service can ask for only one."""
    return next((address.value for address in wanted if _is_routable(address.value)), None)


def of_service(service: Object | None) -> tuple[Address, ...]:
    if dig(service, "spec", "type") == "LoadBalancer":
        entries = dig(service, "status", "loadBalancer", "ingress") or ()
        texts = [entry.get(field) for entry in entries for field in ("ip", "hostname")]
    else:
        texts = dig(service, "spec", "clusterIPs") or []
    return tuple(dict.fromkeys(parse(text) for text in texts if text))[:16]  # all that status takes


def service_fault(wanted: Sequence[Address], service: Object) -> Fault | None:
    name, assigned = service["metadata"]["name"], of_service(service)
    asked = for_service(wanted)
    for address in wanted:
        if not address.value or address in assigned:
            continue
        if not _is_routable(address.value):
            why = "no Service can have it"
        elif address.value != asked:
            why = f"the Service {name} can ask for only one address, and asks for {asked}"
        elif service["spec"]["type"] != "LoadBalancer":
            why = f"a cluster IP cannot change; delete the Service {name} to have it made anew"
        elif assigned:
            why = f"the load balancer of the Service {name} has {assigned[0].value} instead"
        else:
            continue
        return Fault(NOT_USABLE, f"{address.value} cannot be used: {why}")
    if assigned:
        return None
    message = (
        f"no load balancer has given the Service {name} {asked or 'an address'}; "
        "in a cluster that has none, set serviceType to NodePort or ClusterIP"
    )
    return Fault(_NOT_ASSIGNED, message)


def fixed_fault(wanted: Sequence[Address], fixed: Sequence[Address]) -> Fault | None:
    """For proxies that somebody else runs, at the `fixed` addresses."""
    why = "this installation makes no proxies, and its --gateway-address"
    for address in wanted:
        if address.value and address not in fixed:
            return Fault(NOT_USABLE, f"{address.value} cannot be used: {why} is not that")
    return Fault(_NOT_ASSIGNED, f"{why} is not set") if wanted and not fixed else None


def _is_routable(text: str) -> bool:
    try:
        ip = ipaddress.ip_address(text)
    except ValueError:
        return False
    return not (ip.is_loopback or ip.is_unspecified or ip.is_multicast or ip.is_link_local)
