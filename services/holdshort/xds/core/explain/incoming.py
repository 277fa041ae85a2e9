"""A client's request, as Envoy has it by the time that it matches routes."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self
from urllib.parse import quote, unquote, urlsplit

from holdshort.contracts import escaped_slashes
from holdshort.contracts.authz import ESCAPES_HEADER, is_reserved
from holdshort.contracts.edge import Edge
from holdshort.xds.core.edge_headers import is_dropped
from holdshort.xds.core.matching import Request

_MAX_URL_LENGTH = 8192
_TOKEN = re.compile(r"[-A-Za-z0-9!#$%&'*+.^_`|~]+")
_ESCAPE = re.compile(r"%[0-9A-Fa-f]{2}")
_ESCAPED_SLASH = re.compile(r"%2f|%5c", re.IGNORECASE)
_NO_POLICY = Edge()
_PARAMETER_WITHOUT_NAME = re.compile(r"/\.?\.?;")  # as in envoy/http_filters/entry.py
# Envoy drops these since 1.39.1. Before, the Lua filter refuses them.
_DOT_SEGMENT_PARAMETERS = re.compile(r"(/\.\.?);[^/]*")
_SENT_AS_IS = "%/\\?:@!$&'()*+,;=[]"


@dataclass(frozen=True)
class Incoming:
    scheme: str
    host: str
    server_name: str  # the URL's own host, for which a client opens TLS
    port: int | None  # if the URL names one
    query: str
    request: Request
    refusal: str | None  # why it is answered with 400, before any route is tried
    decoded_path: str  # as some backends read it

    @classmethod
    def parse(
        cls, url: str, method: str = "GET", headers: Mapping[str, str] = {}, edge: Edge = _NO_POLICY
    ) -> Self:
        """Raises ValueError. As with curl, the scheme may be left out and a Host header wins."""
        if len(url) > _MAX_URL_LENGTH or not url.isprintable():
            raise ValueError(f"the URL must be at most {_MAX_URL_LENGTH} printable characters")
        parts = urlsplit(url if re.match(r"[A-Za-z]+://", url) else f"http://{url}")
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise ValueError("expected a URL such as http://shop.example/orders")
        if not _TOKEN.fullmatch(method):
            raise ValueError("expected a method such as GET or POST")
        sent = _merged(headers, edge)
        authority = sent.get("host") or parts.netloc.rpartition("@")[2]
        sent["host"] = re.sub(r"\.(?=(:[0-9]*)?\Z)", "", authority)
        sent["x-forwarded-proto"] = parts.scheme
        path, query = quote(parts.path, _SENT_AS_IS), quote(parts.query, _SENT_AS_IS)
        normal = normal_path(path)
        decoded = escaped_slashes.decoded(normal) if edge.escaped_slashes == "Keep" else normal
        if decoded != normal:
            sent[ESCAPES_HEADER] = "kept"
        return cls(
            parts.scheme,
            re.sub(r":[0-9]*\Z", "", sent["host"]).lower(),
            parts.hostname.removesuffix("."),
            parts.port,
            query,
            Request(normal, method, sent, _parameters(query)),
            _refusal(path, normal, decoded, headers, edge),
            decoded or normal,
        )

    def other_readings(self) -> list[Self]:
        """If one comes to a protected rule other than the request's own, the answer is 400."""
        sent = self.request
        twins = {name.replace("_", "-"): value for name, value in sent.headers.items()}
        readings = (
            replace(sent, path=path, headers=headers)
            for path in (sent.path, self.decoded_path)
            for headers in (sent.headers, {**sent.headers, **twins})
        )
        return [replace(self, request=reading) for reading in readings if reading != sent]

    @property
    def target(self) -> str:
        return self.request.path + (f"?{self.query}" if self.query else "")

    @property
    def all_headers(self) -> dict[str, str]:
        """With the pseudo-headers, as Envoy's matchers see them."""
        headers = self.request.headers
        pseudo = {":authority": headers["host"], ":method": self.request.method}
        return {**headers, **pseudo, ":path": self.target}

    @property
    def url(self) -> str:
        return f"{self.scheme}://{self.request.headers['host']}{self.target}"


def _refusal(
    path: str, normal: str, decoded: str | None, headers: Mapping[str, str], edge: Edge
) -> str | None:
    if edge.underscore_headers == "Reject" and any("_" in name for name in headers):
        return "a header with an underscore in its name is answered with 400; send it without"
    if "%00" in path or _PARAMETER_WITHOUT_NAME.search(normal):
        return (
            "a path with an escaped NUL, or with a parameter on a segment without a name, "
            "is answered with 400; send it without"
        )
    if edge.escaped_slashes == "Reject" and _ESCAPED_SLASH.search(path):
        return (
            "a path with an escaped slash is answered with 400; send it without, or give the "
            "Gateway an EdgePolicy with escapedSlashes: Keep"
        )
    if decoded is None:
        return (
            "a path that escapes slashes in two ways, in a parameter or beside a dot segment "
            "is answered with 400; send it without"
        )
    return None


def normal_path(path: str) -> str:
    """Decodes what needs no escape, resolves dot segments, and then merges slashes."""
    kept: list[str] = []
    path = _DOT_SEGMENT_PARAMETERS.sub(r"\1", path)
    segments = _ESCAPE.sub(_unescaped, path).replace("\\", "/").split("/")[1:]
    for segment in segments:
        if segment == "..":
            del kept[-1:]
        elif segment != ".":
            kept.append(segment)
    if segments and segments[-1] in (".", ".."):
        kept.append("")
    return re.sub("//+", "/", "/" + "/".join(kept))


def _unescaped(escape: re.Match[str]) -> str:
    character = unquote(escape[0])
    return character if re.fullmatch(r"[-A-Za-z0-9._~]", character) else escape[0]


def _parameters(query: str) -> dict[str, str]:
    """Envoy matches the first value of each, and decodes nothing."""
    pairs = (pair.partition("=") for pair in reversed(query.split("&")) if pair)
    return {name: value for name, _, value in pairs}


def _merged(headers: Mapping[str, str], edge: Edge) -> dict[str, str]:
    merged: dict[str, str] = {}
    for given, value in headers.items():
        if not _TOKEN.fullmatch(given) or re.search(r"[\x00\r\n]", value):
            raise ValueError(f"{given[:80]!r} cannot be sent as a header")
        if not (is_dropped(name := given.lower(), edge) or is_reserved(name)):
            merged[name] = f"{merged[name]},{value.strip()}" if name in merged else value.strip()
    return {
        name: value
        for name, value in merged.items()
        if "_" not in name or name.replace("_", "-") not in merged
    }
