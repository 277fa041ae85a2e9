"""Picks the address at which Envoy reaches a container."""

from typing import NamedTuple

from holdshort.docker_source.core.containers import Container


class Reach(NamedTuple):
    """Where Envoy is."""

    networks: tuple[str, ...] = ()  # of its container, best first. With none it is on the host
    host_address: str = ""

    def address_of(self, container: Container) -> str | None:
        if container.is_on_host:
            return self.host_address or (None if self.networks else "127.0.0.1")
        addresses = {one.network: one.address for one in container.attachments}
        # The host has no way into a macvlan, an ipvlan or an overlay network.
        bridges = sorted(one.network for one in container.attachments if one.is_bridge)
        return next((addresses[n] for n in self.networks or bridges if n in addresses), None)

    def why_no_address(self, container: Container) -> str:
        if container.is_on_host:
            return "is on the host's network, and Envoy is not; set --host-address"
        its = ", ".join(one.network for one in container.attachments)
        has = f"has an IPv4 address only on {its}" if its else "has no IPv4 address"
        needed = " or ".join(self.networks) or "a bridge network"
        return f"{has}; connect it to {needed}, where Envoy can reach it"
