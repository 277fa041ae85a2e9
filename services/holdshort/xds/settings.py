"""The settings of xds."""

from typing import Annotated

from holdshort.contracts.kinds.base import Port
from holdshort.runtime.settings import Address, HttpAddress, ServiceSettings, doc, loopback


class Settings(ServiceSettings, frozen=True, kw_only=True):
    http: HttpAddress = loopback(7075)
    grpc: Annotated[Address, doc("where proxies fetch their configuration")] = loopback(18000)
    listener_address: Annotated[
        str, doc("the IP address that a Gateway's proxies listen on", pattern=r"^[0-9a-fA-F.:]+\Z")
    ] = "127.0.0.1"
    reserved_ports: Annotated[
        tuple[Port, ...], doc("ports that no route reaches on loopback, or by a host name")
    ] = (4222, 9901)
