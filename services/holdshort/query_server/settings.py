"""The query-server's settings."""

from typing import Annotated

from holdshort.runtime.settings import HttpAddress, ServiceSettings, doc, loopback


class Settings(ServiceSettings, frozen=True, kw_only=True):
    http: HttpAddress = loopback(7078)
    workers: Annotated[
        int, doc("how many plans run at once, and how many other queries beside them", ge=1)
    ] = 2
    query_seconds: Annotated[int, doc("how long one query may run", ge=1)] = 120
    query_mib: Annotated[int, doc("how much memory one query may use", ge=128)] = 1024
