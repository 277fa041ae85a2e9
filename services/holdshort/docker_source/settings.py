"""The docker-source's settings."""

from typing import Annotated

from holdshort.runtime.settings import HttpAddress, ServiceSettings, doc, loopback

_OCTET = r"(?:25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])"


class Settings(ServiceSettings, frozen=True, kw_only=True):
    http: HttpAddress = loopback(7077)
    projects: Annotated[tuple[str, ...], doc("follow only these compose projects")] = ()
    networks: Annotated[
        tuple[str, ...], doc("the networks of Envoy's container; with none, Envoy is on the host")
    ] = ()
    host_address: Annotated[
        str,
        doc(
            "the IPv4 address at which Envoy reaches containers on the host's network",
            pattern=rf"^{_OCTET}(?:\.{_OCTET}){{3}}\Z",
        ),
    ] = ""
    linger_seconds: Annotated[
        float, doc("how long a route and its Service outlast their last container", ge=0, le=10**7)
    ] = 300
    relist_seconds: Annotated[
        int, doc("how often all containers are read anew, in case an event was lost", ge=1)
    ] = 30
