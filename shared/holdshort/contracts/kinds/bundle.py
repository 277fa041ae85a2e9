"""holdshort.dev: PolicyBundle."""

from collections.abc import Iterator

from holdshort.contracts.components import Component
from holdshort.contracts.kinds.base import Kind, Site, Strict, StrictDocument
from holdshort.contracts.problems import Problem, check_duration


class PolicyBundleSpec(Strict, frozen=True):
    url: str | None = None
    files: dict[str, str] | None = None
    decision: str = "envoy/authz/allow"
    poll_interval: str = "60s"
    preload: bool = False


class PolicyBundle(StrictDocument, frozen=True):
    spec: PolicyBundleSpec


def _check_bundle(bundle: PolicyBundle, site: Site) -> Iterator[Problem]:
    if (bundle.spec.url is None) == (bundle.spec.files is None):
        yield Problem(("spec",), "needs either url or files")
    yield from check_duration(("spec", "pollInterval"), bundle.spec.poll_interval, zero=False)


POLICY_BUNDLE = Kind(
    "PolicyBundle", "holdshort.dev", ("v1",), PolicyBundle, _check_bundle, Component.LOADER
)

KINDS = (POLICY_BUNDLE,)
