"""Encodes the URLRewrite and RequestRedirect filters."""

import re

from holdshort.contracts.routes.filters import Redirect, Rewrite
from holdshort.contracts.routes.matches import PathMatch
from holdshort.xds.core.envoy.protos import Fields
from holdshort.xds.core.matching import prefix_of

_REDIRECT_CODES = {
    301: "MOVED_PERMANENTLY",
    302: "FOUND",
    303: "SEE_OTHER",
    307: "TEMPORARY_REDIRECT",
    308: "PERMANENT_REDIRECT",
}


def rewrite(change: Rewrite, matched: PathMatch) -> Fields:
    """Fields of a RouteAction."""
    fields: Fields = {"host_rewrite_literal": change.hostname} if change.hostname else {}
    if change.path and change.path.replace_prefix_match is not None:
        fields |= _replace_prefix(matched, change.path.replace_prefix_match)
    elif change.path:
        fields |= _substitute("^/.*$", change.path.replace_full_path or "/")
    return fields


def redirect(change: Redirect, matched: PathMatch) -> Fields:
    """Fields of a RedirectAction, but for the port."""
    fields: Fields = {"response_code": _REDIRECT_CODES[change.status_code]}
    if change.scheme:
        fields["scheme_redirect"] = change.scheme
    if change.hostname:
        fields["host_redirect"] = change.hostname
    if change.path and change.path.replace_prefix_match is not None:
        fields |= _replace_prefix(matched, change.path.replace_prefix_match)
    elif change.path:
        fields["path_redirect"] = change.path.replace_full_path or "/"
    return fields


def _replace_prefix(matched: PathMatch, replacement: str) -> Fields:
    old, new = prefix_of(matched), replacement.rstrip("/")
    if not new:
        return _substitute(f"^{re.escape(old)}/*", "/")
    return {"prefix_rewrite": new if old else f"{new}/"}


def _substitute(pattern: str, text: str) -> Fields:
    return {"regex_rewrite": {"pattern": {"regex": pattern}, "substitution": text}}
