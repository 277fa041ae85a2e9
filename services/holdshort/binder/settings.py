"""The binder's settings."""

from pathlib import Path
from typing import Annotated

from msgspec import Meta

from holdshort.contracts.kinds.base import DNS_NAME, NamespaceName
from holdshort.contracts.quotas import Limits
from holdshort.runtime.settings import Address, HttpAddress, ServiceSettings, doc, loopback

_KindPattern = Annotated[str, Meta(pattern=rf"^(?:\*|[A-Za-z][-A-Za-z0-9]*)(?:\.{DNS_NAME})?\Z")]
_PORT = r"(?:[1-9]\d{0,3}|[1-5]\d{4}|6[0-4]\d{3}|65[0-4]\d\d|655[0-2]\d|6553[0-5])"


class Settings(ServiceSettings, frozen=True, kw_only=True):
    http: HttpAddress = loopback(7073)
    bindings_root: Annotated[Path, doc("where bindings on the bus get their folders")] = Path(
        "bindings"
    )
    file_mode: Annotated[
        str, doc("the mode of a binding's files, in octal", pattern=r"^0?[4-7][0-7]{2}\Z")
    ] = "0600"
    file_group: Annotated[str, doc("the group of a binding's files, by name or number")] = ""
    namespaces: Annotated[
        tuple[NamespaceName, ...], doc("the namespaces whose bindings are served; all by default")
    ] = ()
    kinds: Annotated[
        tuple[_KindPattern, ...],
        doc("the kinds that bindings may name, as Kind.group or *.group; all by default"),
    ] = ()
    follow: Annotated[
        bool, doc("whether a binding follows changes, unless its annotation says otherwise")
    ] = True
    quota_binding_mib: Annotated[Limits, doc("the disk space for a namespace's folders")] = Limits(
        256
    )
    kubeconfig: Annotated[Path | None, doc("serve this file's current cluster as well")] = None
    in_cluster: Annotated[bool, doc("serve the cluster that this pod runs in as well")] = False
    max_watches: Annotated[
        int, doc("the most connections that bindings' watches hold to the API server", ge=1)
    ] = 256
    cluster_wide_watches: Annotated[
        bool, doc("at that limit, watch a kind's metadata across all namespaces")
    ] = False
    watch_seconds: Annotated[int, doc("the longest life of a watch before it is renewed", ge=2)] = (
        600
    )
    webhook: Annotated[
        Address | None, doc("where the admission webhook listens; it is off by default")
    ] = None
    webhook_url: Annotated[
        str,
        doc(
            "where the API server reaches it, as https://HOST[:PORT]",
            pattern=rf"^https://(?:{DNS_NAME}|\[[0-9a-f:]+\])(?::{_PORT})?/?\Z",
        ),
    ] = "https://binder.holdshort.svc"
    webhook_name: Annotated[
        str,
        doc(
            "its Secret, as NS/NAME; its MutatingWebhookConfiguration is NS-NAME",
            pattern=rf"^[-a-z0-9]+/{DNS_NAME}\Z",
        ),
    ] = "holdshort/binder-webhook"
