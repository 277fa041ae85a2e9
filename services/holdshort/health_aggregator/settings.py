"""The health aggregator's settings."""

from pathlib import Path
from typing import Annotated

from msgspec import Meta

from holdshort.contracts.components import Component
from holdshort.health_aggregator.core.declarations import (
    COMPONENT_PATTERN,
    GROUP_PATTERN,
    Declarations,
)
from holdshort.runtime.settings import HttpAddress, ServiceSettings, doc, loopback

_Components = tuple[Annotated[str, Meta(pattern=COMPONENT_PATTERN)], ...]
_Groups = tuple[Annotated[str, Meta(pattern=GROUP_PATTERN)], ...]


class Settings(ServiceSettings, frozen=True, kw_only=True):
    http: HttpAddress = loopback(7070)
    require: Annotated[
        _Components, doc("components required beside our own, each NAME or NAME:MIN_READY")
    ] = ()
    optional: Annotated[
        _Components, doc("components that are expected but not required, in the same form")
    ] = ()
    groups: Annotated[
        _Groups, doc("groups of components, each NAME=MEMBER+MEMBER; MEMBER? is optional")
    ] = ()
    recovery_hold: Annotated[
        float, doc("seconds that a failed component must stay ready to count again", ge=0)
    ] = 1
    forget_after: Annotated[
        float, doc("seconds until an instance that has stopped or been replaced is dropped", ge=1)
    ] = 60
    token_file: Annotated[
        Path | None, doc("a file with the token that the dashboard and /health then ask for")
    ] = None
    opa_token: Annotated[str, doc("the bearer token of OPA's Status API; without it, off")] = ""
    opa_ttl: Annotated[
        float, doc("seconds without a status update until an OPA is stale; 0 is never", ge=0)
    ] = 300

    @property
    def declarations(self) -> Declarations:
        ours = (component.value for component in Component)
        return Declarations.parse((*ours, *self.require), self.optional, self.groups)
