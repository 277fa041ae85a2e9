"""A client's request as the `input` that policies written for OPA-Envoy and Skipper expect."""

from collections.abc import Iterable
from typing import Any
from urllib.parse import unquote

from msgspec import Struct

from holdshort.contracts.authz import CheckOptions
from holdshort.loader.core.bodies import parse_body, parse_form

_VERSION = {"ext_authz": "v3", "encoding": "protojson"}
_PARTIAL_BODY = "x-envoy-auth-partial-body"  # Envoy can be wrong about it
_USUALLY_WITH_BODY = frozenset({"POST", "PUT", "PATCH"})


class Request(Struct, gc=False):
    method: str
    scheme: str
    host: str
    target: str  # the path with its query
    client: str
    headers: dict[str, str]
    options: CheckOptions
    body: bytes = b""
    truncated: bool = False
    has_more: bool = False  # the proxy says that something follows the headers

    def announces_body(self) -> bool:
        """Judges by the head alone. When a request gives no length, it may well have a body."""
        if length := self.headers.get("content-length"):
            return length != "0"
        return self.method in _USUALLY_WITH_BODY or "content-type" in self.headers

    def parsed_body(self) -> object:
        """Raises BadRequestError for a body that is not what its type says."""
        return parse_body(self.headers, self.body) if self.body and not self.truncated else None


def merge_headers(raw: Iterable[tuple[bytes, bytes]]) -> dict[str, str]:
    """Names in lower case, and repeated headers joined, as Envoy does it."""
    headers: dict[str, str] = {}
    for raw_name, raw_value in raw:
        name, value = raw_name.decode("latin-1").lower(), raw_value.decode(errors="replace")
        if name in headers:
            value = f"{headers[name]}{'; ' if name == 'cookie' else ','}{value}"
        headers[name] = value
    return headers


def input_document(request: Request, decision_id: str) -> dict[str, Any]:
    """All but `parsed_body`, so that a request whose body is refused can still be logged."""
    headers = request.headers
    headers[":authority"] = request.host
    headers[":method"] = request.method
    headers[":path"] = request.target
    headers[":scheme"] = request.scheme
    if _PARTIAL_BODY in headers:
        headers[_PARTIAL_BODY] = "true" if request.truncated else "false"
    http = {
        "method": request.method,
        "scheme": request.scheme,
        "host": request.host,
        "path": request.target,
        "headers": headers,
    }
    attributes: dict[str, Any] = {
        "request": {"http": http},
        "source": {"address": {"socketAddress": {"address": request.client}}},
        "metadataContext": {"filterMetadata": {"open_policy_agent": {"decision_id": decision_id}}},
    }
    if request.options.context_extensions:
        attributes["contextExtensions"] = request.options.context_extensions
    if request.body:
        http["body"] = request.body.decode(errors="replace")
    path, _, query = request.target.partition("?")
    return {
        "attributes": attributes,
        "parsed_path": unquote(path).lstrip("/").split("/"),
        "parsed_query": parse_form(query) if query else {},
        "parsed_body": None,
        "truncated_body": request.truncated,
        "version": _VERSION,
    }
