"""holdshort.dev: PolicyBundle."""

import re
from collections.abc import Iterator
from typing import Annotated, Literal
from urllib.parse import urlsplit

from msgspec import Meta

from holdshort.contracts import durations
from holdshort.contracts.components import Component
from holdshort.contracts.keys import Key
from holdshort.contracts.kinds.base import AdmissionConfig, Kind, Name, Strict, StrictDocument
from holdshort.contracts.kinds.core import SECRET
from holdshort.contracts.problems import Problem, check_duration, within

_SHORTEST_INTERVAL = "100ms"
# OPA ignores any other file without a word.
_READ_BY_OPA = re.compile(r".+\.rego|(?:.+/)?data\.(?:json|ya?ml)|\.manifest|\.signatures\.json")

DecisionPath = Annotated[
    str,
    Meta(
        pattern=r"^[-A-Za-z0-9_]+(?:/[-A-Za-z0-9_]+)*\Z",
        max_length=253,
        description="a rule's path with slashes, such as envoy/authz/allow",
    ),
]
Word = Annotated[
    str, Meta(pattern=r"^[!-~]{1,253}\Z", description="1 to 253 ASCII characters without spaces")
]
Algorithm = Annotated[
    str,
    Meta(pattern=r"^[REPH]S(?:256|384|512)\Z", description="RS, PS, ES or HS with 256, 384 or 512"),
]


class SecretRef(Strict, frozen=True):
    name: Name


class Verification(Strict, frozen=True):
    secret_ref: SecretRef
    algorithm: Algorithm = "RS256"
    scope: Word | None = None


class PolicyBundleSpec(Strict, frozen=True):
    url: str | None = None
    files: dict[str, str] | None = None
    path: str | None = None
    secret_ref: SecretRef | None = None
    verification: Verification | None = None
    decision: DecisionPath = "envoy/authz/allow"
    rego_version: Literal[0, 1] = 1
    poll_interval: str = "60s"
    long_poll_timeout: str | None = None
    max_staleness: str | None = None
    preload: bool = False
    decision_logs: bool = False


class PolicyBundle(StrictDocument, frozen=True):
    spec: PolicyBundleSpec

    def secrets(self) -> set[Key]:
        refs = self.spec.secret_ref, self.spec.verification and self.spec.verification.secret_ref
        return {SECRET.key(self.metadata.namespace, ref.name) for ref in refs if ref}


def check_url(url: str) -> Iterator[Problem]:
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or not re.fullmatch(r"[!-~]{1,4096}", url):
        yield Problem((), "must be an http:// or https:// URL, in ASCII and without spaces")
    elif "@" in parts.netloc:
        yield Problem((), "must not hold credentials; put them in a Secret and set secretRef")


def _check_relative_path(path: str) -> Iterator[Problem]:
    if {"", ".", ".."} & set(path.split("/")) or not path.isprintable() or len(path) > 1024:
        yield Problem((), "must be a relative path with no empty, '.' or '..' part")


def _check_source(spec: PolicyBundleSpec) -> Iterator[Problem]:
    if sum(source is not None for source in (spec.url, spec.files, spec.path)) != 1:
        yield Problem((), "needs exactly one of url, files and path")
    if spec.url is not None:
        yield from within(("url",), check_url(spec.url))
    else:
        for field, value in (
            ("secretRef", spec.secret_ref),
            ("longPollTimeout", spec.long_poll_timeout),
        ):
            if value is not None:
                yield Problem((field,), "applies only to a url")
    if spec.path is not None:
        yield from within(("path",), _check_relative_path(spec.path))
    for name in spec.files or ():
        yield from within(("files", name), _check_relative_path(name))
        if not _READ_BY_OPA.fullmatch(name[:1024]):
            yield Problem(
                ("files", name), "OPA reads only *.rego, data.json, data.yaml and .manifest"
            )


def _check_bundle(bundle: PolicyBundle, site: AdmissionConfig) -> Iterator[Problem]:
    spec = bundle.spec
    yield from within(("spec",), _check_source(spec))
    for field, text in (
        ("pollInterval", spec.poll_interval),
        ("longPollTimeout", spec.long_poll_timeout),
        ("maxStaleness", spec.max_staleness),
    ):
        if problems := list(check_duration(("spec", field), text, zero=False)):
            yield from problems
        elif text and durations.seconds(text) < durations.seconds(_SHORTEST_INTERVAL):
            yield Problem(("spec", field), f"must be at least {_SHORTEST_INTERVAL}")


POLICY_BUNDLE = Kind(
    "PolicyBundle", "holdshort.dev", ("v1",), PolicyBundle, _check_bundle, Component.LOADER
)

KINDS = (POLICY_BUNDLE,)
