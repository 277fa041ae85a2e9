"""Resolves service bindings and projects them, watching only what a binding names."""

import os
from collections.abc import Iterable

import msgspec

from holdshort.binder.bus import BusBinder
from holdshort.binder.cluster import credentials
from holdshort.binder.cluster.controller import ClusterBinder
from holdshort.binder.core.rules import Rules
from holdshort.binder.folders import Folders
from holdshort.binder.results import Results
from holdshort.binder.settings import Settings
from holdshort.contracts import subjects
from holdshort.contracts.records import OpenWatch, WatchPage
from holdshort.runtime.connection import Message
from holdshort.runtime.errors import StartupError
from holdshort.runtime.service import Runtime

_PAGE_BYTES = 256 * 1024


async def run(runtime: Runtime, settings: Settings) -> None:
    runtime.use_lease()
    rules = Rules(settings.namespaces, settings.kinds, settings.follow)
    folders = Folders(settings.bindings_root, int(settings.file_mode, 8), settings.file_group)
    results = Results(runtime)
    bus = BusBinder(runtime, rules, folders, results)
    cluster = _cluster_binder(runtime, settings, rules, results)

    def watches(request: Message) -> WatchPage:
        return _page(
            [*bus.open_watches(), *(cluster.open_watches() if cluster else ())], request.data
        )

    runtime.answer(subjects.query("watches"), watches)
    await runtime.load()
    if cluster:
        runtime.spawn(cluster.run(runtime.turn))
    await runtime.leading()
    await bus.shelves.survey()
    if cluster:
        cluster.carry_over()
    await runtime.serve()


def _cluster_binder(
    runtime: Runtime, settings: Settings, rules: Rules, results: Results
) -> ClusterBinder | None:
    if settings.kubeconfig and settings.in_cluster:
        raise StartupError("give --kubeconfig or --in-cluster, not both")
    if settings.kubeconfig:
        found = credentials.from_kubeconfig(settings.kubeconfig)
    elif settings.in_cluster:
        found = credentials.from_pod(os.environ)
    else:
        return None
    return ClusterBinder(found, settings, rules, results, runtime.health)


def _page(watches: Iterable[OpenWatch], request: bytes) -> WatchPage:
    start = max(int(request or 0), 0)
    rest = sorted(watches, key=msgspec.structs.astuple)[start:]
    size = 0
    for count, watch in enumerate(rest):
        if size > _PAGE_BYTES:
            return WatchPage(tuple(rest[:count]), start + count)
        size += len(msgspec.json.encode(watch))
    return WatchPage(tuple(rest), None)
