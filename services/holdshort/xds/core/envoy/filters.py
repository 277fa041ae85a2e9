"""An HTTPRoute's filters as Envoy's fields."""

import re

from holdshort.contracts.kinds.gateway_api.filters import (
    Cors,
    Filters,
    Header,
    Mirror,
    Redirect,
    Rewrite,
)
from holdshort.contracts.kinds.gateway_api.httproute import PathMatch
from holdshort.xds.core.envoy import protos
from holdshort.xds.core.envoy.protos import Fields
from holdshort.xds.core.matching import prefix_of

CORS_FILTER = "envoy.filters.http.cors"
MUTATION_FILTER = "envoy.filters.http.header_mutation"
MUTATION_PACKAGE = "extensions.filters.http.header_mutation.v3"
DEFAULT_PORTS = {"http": 80, "https": 443}

_REDIRECT_CODES = {
    301: "MOVED_PERMANENTLY",
    302: "FOUND",
    303: "SEE_OTHER",
    307: "TEMPORARY_REDIRECT",
    308: "PERMANENT_REDIRECT",
}


def header_changes(filters: Filters) -> Fields:
    """Fields that a Route and a weighted cluster have alike. Later filters win."""
    fields: Fields = {}
    for candidate in filters:
        if modifier := candidate.request_header_modifier or candidate.response_header_modifier:
            side = "request" if candidate.request_header_modifier else "response"
            removed = {name.lower() for name in modifier.remove}
            earlier = fields.get(f"{side}_headers_to_add", ())
            fields.setdefault(f"{side}_headers_to_remove", []).extend(modifier.remove)
            fields[f"{side}_headers_to_add"] = [
                *(added for added in earlier if added["header"]["key"].lower() not in removed),
                *(_header(header, "OVERWRITE_IF_EXISTS_OR_ADD") for header in modifier.set),
                *(_header(header, "APPEND_IF_EXISTS_OR_ADD") for header in modifier.add),
            ]
    return fields


def before_policy(filters: Filters) -> Fields:
    """An entry of `typed_per_filter_config`, if these filters change request headers.

    A route's own changes are made as the request is forwarded, which is after the policy.
    """
    changes = header_changes(filters)
    mutations = [
        *({"remove": name} for name in changes.get("request_headers_to_remove", ())),
        *({"append": header} for header in changes.get("request_headers_to_add", ())),
    ]
    if not mutations:
        return {}
    fields = {"mutations": {"request_mutations": mutations}}
    return {MUTATION_FILTER: protos.packed(f"{MUTATION_PACKAGE}.HeaderMutationPerRoute", fields)}


def _header(header: Header, action: str) -> Fields:
    # Envoy would read %NAME% as a command, such as one that reveals its environment.
    value = header.value.replace("%", "%%")
    return {"header": {"key": header.name, "value": value}, "append_action": action}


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


def mirror(spec: Mirror, cluster: str) -> Fields:
    """One of a RouteAction's `request_mirror_policies`."""
    millionths = 10_000 * (100 if spec.percent is None else spec.percent)
    if spec.fraction:
        millionths = 1_000_000 * spec.fraction.numerator // spec.fraction.denominator
    return {
        "cluster": cluster,
        "runtime_fraction": {"default_value": {"numerator": millionths, "denominator": "MILLION"}},
        "disable_shadow_host_suffix_append": True,
    }


def cors(spec: Cors) -> Fields:
    """An entry of `typed_per_filter_config`."""
    # Beside credentials, browsers read '*' as a header's name.
    exposed = [name for name in spec.expose_headers if name != "*" or not spec.allow_credentials]
    policy = {
        "allow_origin_string_match": [_origin(origin) for origin in spec.allow_origins],
        "allow_methods": ", ".join(spec.allow_methods),
        "allow_headers": ", ".join(spec.allow_headers),
        "expose_headers": ", ".join(exposed),
        "max_age": str(spec.max_age),
        "allow_credentials": {"value": spec.allow_credentials},
        "forward_not_matching_preflights": {"value": False},
    }
    return {CORS_FILTER: protos.packed("extensions.filters.http.cors.v3.CorsPolicy", policy)}


def _origin(origin: str) -> Fields:
    if origin == "*":
        return {"exact": origin}
    # Browsers send an origin in lower case, and leave out a default port.
    origin = origin.lower()
    origin = origin.removesuffix(f":{DEFAULT_PORTS[origin.partition(':')[0]]}")
    if "*" not in origin:
        return {"exact": origin}
    return {"safe_regex": {"regex": re.escape(origin).replace(r"\*", "[-.a-z0-9]+")}}
