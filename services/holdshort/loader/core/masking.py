"""Takes credentials out of what is logged of a decision."""

import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import unquote_plus

from holdshort.loader.core.decision import Decision

MASK = "***"

_SENSITIVE = re.compile(
    r"auth(?!ority)|cookie|token|secret|passw|credential|session|jwt|assertion|signature|key"
    r"|^(?:code|sig)$",
    re.IGNORECASE,
)
_PARAMETER = re.compile(r"(?<=[?&])([^=&?]*)=([^&]*)")


def masked_input(document: dict[str, Any]) -> dict[str, Any]:
    """Bodies are left out whole: there is no telling what is secret in one."""
    http = document["attributes"]["request"]["http"]
    http = http | {"path": _url(http["path"]), "headers": dict(_headers(http["headers"].items()))}
    if "body" in http:
        http["body"] = MASK
    return document | {
        "attributes": document["attributes"] | {"request": {"http": http}},
        "parsed_query": {
            name: [MASK] if _SENSITIVE.search(name) else values
            for name, values in document["parsed_query"].items()
        },
        "parsed_body": None if document["parsed_body"] is None else MASK,
    }


def masked_result(decision: Decision) -> dict[str, Any]:
    fields = {
        "http_status": decision.status,
        "body": decision.body and MASK,
        "headers": dict(_headers(decision.headers)),
        "request_headers_to_remove": decision.headers_to_remove,
        "response_headers_to_add": dict(_headers(decision.response_headers)),
    }
    return {"allowed": decision.allowed} | {name: value for name, value in fields.items() if value}


def _headers(headers: Iterable[tuple[str, str]]) -> Iterable[tuple[str, str]]:
    # Several headers repeat a URL: `:path`, `referer`, `location`, `x-forwarded-uri`.
    return ((name, MASK if _SENSITIVE.search(name) else _url(value)) for name, value in headers)


def _url(text: str) -> str:
    def mask(found: re.Match[str]) -> str:
        return f"{found[1]}={MASK}" if _SENSITIVE.search(unquote_plus(found[1])) else found[0]

    return _PARAMETER.sub(mask, text) if "?" in text else text
