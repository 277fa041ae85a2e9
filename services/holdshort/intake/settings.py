"""The settings of intake."""

from typing import Annotated

from holdshort.runtime.settings import HttpAddress, ServiceSettings, doc, loopback


class Settings(ServiceSettings, frozen=True, kw_only=True):
    http: HttpAddress = loopback(7071)
    batch_seconds: Annotated[float, doc("how long a batch may wait for its commit", gt=0)] = 60
    notice_seconds: Annotated[
        float,
        doc("how long a malformed subject, a failed batch or a refused user is reported", gt=0),
    ] = 600
