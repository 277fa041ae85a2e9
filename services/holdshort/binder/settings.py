from pathlib import Path
from typing import Annotated

from msgspec import Meta

from holdshort.contracts.kinds.base import DNS_NAME, NamespaceName
from holdshort.runtime.settings import HttpAddress, ServiceSettings, doc, loopback

_KindPattern = Annotated[str, Meta(pattern=rf"^(?:\*|[A-Za-z][-A-Za-z0-9]*)(?:\.{DNS_NAME})?\Z")]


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
