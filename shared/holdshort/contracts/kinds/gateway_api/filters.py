"""Gateway API: the filters of an HTTPRoute."""

from typing import Annotated, Literal

from msgspec import Meta

from holdshort.contracts.kinds.base import Group, KindName, Name, NamespaceName, Port, Strict
from holdshort.contracts.kinds.binding import SERVICE_BINDING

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
Origin = Annotated[
    str,
    Meta(
        pattern=r"^(?:\*|https?://(?:\*|(?:\*\.)?[-A-Za-z0-9]+(?:\.[-A-Za-z0-9]+)*)(?::[0-9]{1,5})?)\Z",
        max_length=253,
        description="'*', or an origin such as https://shop.example or https://*.example:8443",
    ),
]
NewPath = Annotated[str, Meta(max_length=1024)]


class BackendObject(Strict, frozen=True):
    name: Name
    namespace: NamespaceName | None = None
    group: Group = ""
    kind: KindName = "Service"
    port: Port | None = None

    @property
    def is_service(self) -> bool:
        return (self.group, self.kind) == ("", "Service")

    @property
    def is_binding(self) -> bool:
        return (self.group, self.kind) == (SERVICE_BINDING.group, SERVICE_BINDING.name)


class Header(Strict, frozen=True):
    name: HeaderName
    value: HeaderValue


class HeaderModifier(Strict, frozen=True):
    set: Annotated[tuple[Header, ...], Meta(max_length=16)] = ()
    add: Annotated[tuple[Header, ...], Meta(max_length=16)] = ()
    remove: Annotated[tuple[HeaderName, ...], Meta(max_length=16)] = ()


class PathModifier(Strict, frozen=True):
    type: Literal["ReplaceFullPath", "ReplacePrefixMatch"]
    replace_full_path: NewPath | None = None
    replace_prefix_match: NewPath | None = None


class Redirect(Strict, frozen=True):
    scheme: Literal["http", "https"] | None = None
    hostname: Name | None = None
    port: Port | None = None
    path: PathModifier | None = None
    status_code: Literal[301, 302, 303, 307, 308] = 302


class Rewrite(Strict, frozen=True):
    hostname: Name | None = None
    path: PathModifier | None = None


class Fraction(Strict, frozen=True):
    numerator: Annotated[int, Meta(ge=0, lt=2**31)]
    denominator: Annotated[int, Meta(ge=1, lt=2**31)] = 100


class Mirror(Strict, frozen=True):
    backend_ref: BackendObject
    percent: Annotated[int, Meta(ge=0, le=100)] | None = None
    fraction: Fraction | None = None


class Cors(Strict, frozen=True):
    allow_origins: Annotated[tuple[Origin, ...], Meta(max_length=64)] = ()
    allow_credentials: bool = False
    allow_methods: Annotated[tuple[Literal[Method, "*"], ...], Meta(max_length=9)] = ()
    allow_headers: Annotated[tuple[HeaderName, ...], Meta(max_length=64)] = ()
    expose_headers: Annotated[tuple[HeaderName, ...], Meta(max_length=64)] = ()
    max_age: Annotated[int, Meta(ge=1, lt=2**31)] = 5


class ExtensionRef(Strict, frozen=True):
    group: Literal["holdshort.dev"]
    kind: Literal["PolicyBundle"]
    name: Name


class Filter(Strict, frozen=True):
    """Exactly the field that `type` names is set."""

    type: Literal[
        "RequestHeaderModifier",
        "ResponseHeaderModifier",
        "RequestRedirect",
        "URLRewrite",
        "RequestMirror",
        "CORS",
        "ExtensionRef",
    ]
    request_header_modifier: HeaderModifier | None = None
    response_header_modifier: HeaderModifier | None = None
    request_redirect: Redirect | None = None
    url_rewrite: Rewrite | None = None
    request_mirror: Mirror | None = None
    cors: Cors | None = None
    extension_ref: ExtensionRef | None = None


Filters = Annotated[tuple[Filter, ...], Meta(max_length=16)]
