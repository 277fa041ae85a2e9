"""A small client for the public subjects: report health, apply documents, follow verdicts."""

from holdshort.client.client import Client, NotReadyError, key_of
from holdshort.client.plugin import Plugin
from holdshort.client.verdicts import Verdict
from holdshort.contracts.health import (
    ComponentVerdict,
    GroupVerdict,
    OverallVerdict,
    ResourceVerdict,
    State,
)
from holdshort.contracts.keys import Key
from holdshort.runtime.errors import BusError, DeniedError

__all__ = [
    "BusError",
    "Client",
    "ComponentVerdict",
    "DeniedError",
    "GroupVerdict",
    "Key",
    "NotReadyError",
    "OverallVerdict",
    "Plugin",
    "ResourceVerdict",
    "State",
    "Verdict",
    "key_of",
]
