"""Request matches, in no dialect. A dialect that spells a part alike decodes straight into it."""

from typing import Annotated, Literal

from msgspec import Meta

from holdshort.contracts.kinds.base import DNS_NAME, Strict

MAX_PATH_LENGTH = 1024
_PATH_ORDER = {"Exact": 0, "RegularExpression": 1, "PathPrefix": 2}

Hostname = Annotated[
    str,
    Meta(
        pattern=rf"^(?![0-9.]+\Z)(?:\*\.)?{DNS_NAME}\Z",
        max_length=253,
        description="a lower-case host name without a port, which may begin with '*.'",
    ),
]
HeaderName = Annotated[
    str,
    Meta(
        pattern=r"^[-A-Za-z0-9!#$%&'*+.^_`|~]+\Z",
        max_length=256,
        description="an HTTP token of at most 256 characters",
    ),
]
HeaderValue = Annotated[
    str,
    Meta(
        pattern=r"^[^\x00-\x08\x0a-\x1f\x7f]+\Z",
        max_length=4096,
        description="1 to 4096 characters, none of them a control character",
    ),
]
Method = Literal["GET", "HEAD", "POST", "PUT", "DELETE", "CONNECT", "OPTIONS", "TRACE", "PATCH"]


class PathMatch(Strict, frozen=True):
    type: Literal["Exact", "PathPrefix", "RegularExpression"] = "PathPrefix"
    value: Annotated[str, Meta(max_length=MAX_PATH_LENGTH)] = "/"


class ValueMatch(Strict, frozen=True):
    """A match on a header or a query parameter."""

    name: HeaderName
    value: HeaderValue
    type: Literal["Exact", "RegularExpression"] = "Exact"


class Match(Strict, frozen=True):
    path: PathMatch = PathMatch()
    method: Method | None = None
    headers: tuple[ValueMatch, ...] = ()
    query_params: tuple[ValueMatch, ...] = ()
    # A dialect with a precedence of its own has the path rank as a prefix of this length.
    ranks_as_prefix: float | None = None
    # The precedence of the narrower matches that this one stands in for, in a closure.
    rank: tuple[float, ...] | None = None

    def precedence(self) -> tuple[float, ...]:
        """Lower wins."""
        if self.rank:
            return self.rank
        path = self.path
        kind = path.type if self.ranks_as_prefix is None else "PathPrefix"
        length = self.ranks_as_prefix or (
            len(path.value.rstrip("/")) if kind == "PathPrefix" else 0
        )
        counts = -len(self.headers), -len(self.query_params)
        return _PATH_ORDER[kind], -length, int(not self.method), *counts
