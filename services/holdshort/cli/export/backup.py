"""`holdshort export`"""

import asyncio

from holdshort.cli.common import snapshot, stored
from holdshort.cli.common.options import Format
from holdshort.cli.common.snapshot import Document, Snapshot
from holdshort.cli.common.terminal import complain, plural, say_json
from holdshort.cli.common.yaml_output import say_yaml
from holdshort.contracts.keys import CLUSTER_SCOPE, Key
from holdshort.contracts.kinds.catalog import KINDS
from holdshort.contracts.kinds.core import SECRET
from holdshort.runtime.settings import CommonSettings


def export(settings: CommonSettings, with_secrets: bool, output: Format) -> None:
    now = asyncio.run(everything(settings))
    # Oldest first, which apply keeps to: of two equal routes, the older wins.
    keys = sorted(now.accepted, key=lambda key: now.accepted[key].created)
    shown = [key for key in keys if with_secrets or key.kind != SECRET.token]
    documents = [_portable(key, now.accepted[key].document) for key in shown]
    if output is Format.JSON:
        say_json({"apiVersion": "v1", "kind": "List", "items": documents})
    else:
        say_yaml(documents)
    if left_out := len(keys) - len(shown):
        complain(f"left out {plural(left_out, 'Secret')}; --secrets includes them")
    if rejected := len(now.rejected):
        complain(f"left out the rejected revision of {plural(rejected, 'resource')}; see status")
    if waiting := len(now.uncommitted):
        complain(f"left out the changes to {plural(waiting, 'resource')} in an uncommitted batch")


async def everything(settings: CommonSettings) -> Snapshot:
    async with stored.connected(settings) as connection:
        return await snapshot.take(connection, settings.admission)


def _portable(key: Key, document: Document) -> Document:
    """Only its subject said that a resource of a foreign kind has no namespace."""
    if key.kind in KINDS or key.namespace != CLUSTER_SCOPE:
        return document
    return document | {"metadata": document["metadata"] | {"namespace": CLUSTER_SCOPE}}
