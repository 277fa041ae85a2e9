"""Follows the Secrets that Gateways name, and no others, for SDS."""

from collections.abc import Callable, Iterable

from holdshort.contracts.keys import Key
from holdshort.contracts.kinds.core import Secret
from holdshort.runtime.service import Runtime
from holdshort.runtime.watches import Watches
from holdshort.xds.core.resolve.inputs import Inputs


class CertificateWatch:
    def __init__(self, runtime: Runtime, inputs: Inputs, on_change: Callable[[Key], None]) -> None:
        """`on_change` is called with each Gateway that names a changed Secret."""
        self._watches: Watches[Secret, Key] = Watches(runtime, Secret, on_change)
        self._inputs = inputs

    async def load(self, gateways: Iterable[Key]) -> None:
        """Brings these Gateways' Secrets into the inputs: an unread one would close a listener."""
        for key in gateways:
            gateway = self._inputs.gateway(key)
            self._watches.hold(key, gateway.secrets() if gateway else ())
        self._inputs.certificates = {}
        for target in self._watches.holders():
            await self._watches.loaded(target)
            for key, record in self._watches.records(target).items():
                self._inputs.certificates[key] = record.document
