"""Turns an update of OPA's Status API into a heartbeat and readiness reports."""

import re
from typing import Annotated
from urllib.parse import quote

from msgspec import Meta, Struct

from holdshort.contracts.health import (
    BUNDLES_TAG,
    MAX_MESSAGE_LENGTH,
    SEVERITY,
    Readiness,
    Report,
    State,
    clip,
)
from holdshort.contracts.keys import Key
from holdshort.contracts.reasons.health import HealthReason

MAX_PARTS = 256

_Name = Annotated[str, Meta(min_length=1, max_length=200)]


class _Labels(Struct):
    id: Annotated[str, Meta(pattern=r"^[-A-Za-z0-9_]{1,63}\Z")]


class _Plugin(Struct):
    state: State
    message: str | None = None


class _Bundle(Struct):
    active_revision: str = ""
    last_successful_activation: str = ""
    code: str = ""
    message: str = ""

    @property
    def has_activated(self) -> bool:
        # Go writes a time that was never set as the year 1.
        return self.last_successful_activation[:4] not in ("", "0001")


class Update(Struct):
    labels: _Labels
    plugins: Annotated[dict[_Name, _Plugin | None], Meta(max_length=MAX_PARTS)] | None = None
    bundles: Annotated[dict[_Name, _Bundle], Meta(max_length=MAX_PARTS)] | None = None


def readiness_by_key(update: Update, component: str) -> dict[Key, Readiness]:
    parts = {
        _key("plugin", component, name): _plugin(plugin or _Plugin(State.NOT_READY))
        for name, plugin in (update.plugins or {}).items()
    }
    for name, bundle in (update.bundles or {}).items():
        parts[_key("bundle", component, name)] = _bundle(bundle)
    return parts


def report(parts: dict[Key, Readiness], ttl: float) -> Report:
    """An OPA is as ready as its worst part. On a tie a bundle wins: it explains more."""
    unhealthy = [
        (key, readiness) for key, readiness in parts.items() if readiness.state is not State.OK
    ]
    if not unhealthy:
        return Report(State.OK, ttl=ttl)
    key, worst = max(reversed(unhealthy), key=lambda part: SEVERITY[part[1].state])
    message = f"{worst.kind} {key.name}: {worst.message or worst.state}"
    return Report(worst.state, worst.reason, message, ttl)


def _plugin(plugin: _Plugin) -> Readiness:
    return Readiness(
        plugin.state, message=clip(plugin.message, MAX_MESSAGE_LENGTH), kind="OpaPlugin"
    )


def _bundle(bundle: _Bundle) -> Readiness:
    reason: str | None
    if bundle.code:
        state = State.WARN if bundle.has_activated else State.NOT_READY
        reason, message = HealthReason.BUNDLE_FAILED, bundle.message or bundle.code
    elif bundle.has_activated:
        state, reason = State.OK, None
        message = f"revision {bundle.active_revision}" if bundle.active_revision else "active"
    else:
        state, reason, message = State.NOT_READY, HealthReason.PENDING, "OPA has not loaded it yet"
    return Readiness(
        state, reason, clip(message, MAX_MESSAGE_LENGTH), kind="OpaBundle", tags=(BUNDLES_TAG,)
    )


def _key(kind: str, component: str, name: str) -> Key:
    """OPA's names are free text. Percent-encoding makes them fit a subject and keeps them apart."""
    tokens = re.sub(r"^\.|\.(?=\.|$)", "%2E", quote(name, safe=""))
    return Key.parse(f"{kind}_openpolicyagent_org.{component}.{tokens}")
