"""The request and replies of `query.rules`, which asks for merged Kuma policies."""

from typing import Any, Literal

from msgspec import Struct


class Target(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    kind: Literal[
        "Mesh", "MeshService", "MeshExternalService", "MeshMultiZoneService", "MeshHTTPRoute"
    ] = "MeshService"
    name: str | None = None
    namespace: str | None = None
    zone: str | None = None
    port: str | int | None = None


class Query(Struct, frozen=True, omit_defaults=True):
    """Proxies and policies go by their stored names. With no destination, the conf is the one
    for the whole proxy."""

    policy_type: str
    proxy: str | None = None
    destination: Target | None = None
    route: Target | None = None
    policy: str | None = None
    mesh: str | None = None  # needed only when several meshes have a proxy or policy of the name
    shadow: bool = False


class Answer(Struct, frozen=True, omit_defaults=True):
    conf: dict[str, Any] | list[dict[str, Any]] | None
    origins: list[tuple[str, int]]
    matched: list[str]
    set_by: dict[str, list[str]]
    selected: bool | None = None  # whether the query's policy selects its proxy
    note: str | None = None


class Selection(Struct, frozen=True):
    proxies: list[str]
    count: int
