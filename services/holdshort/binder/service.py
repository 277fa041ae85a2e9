"""The binder service: wires the reconcilers for the bus and for Kubernetes to the runtime."""

import asyncio
from collections.abc import Iterable
from typing import TYPE_CHECKING

import msgspec

from holdshort.binder.bus import BusBinder
from holdshort.binder.core.policy import BindingPolicy
from holdshort.binder.folders import Folders
from holdshort.binder.results import ResultPublisher
from holdshort.binder.settings import Settings
from holdshort.contracts import subjects
from holdshort.contracts.records import OpenWatch, WatchPage
from holdshort.kube.errors import CredentialsError
from holdshort.runtime.connection import Message
from holdshort.runtime.errors import StartupError
from holdshort.runtime.service import Runtime

# The Kubernetes client is imported only for a cluster, so that a bus-only binder stays small.
if TYPE_CHECKING:
    from holdshort.kube.credentials import KubeCredentials

_PAGE_BYTES = 256 * 1024


async def run(runtime: Runtime, settings: Settings) -> None:
    has_cluster = settings.kubeconfig or settings.in_cluster
    credentials = await asyncio.to_thread(_load_credentials, settings) if has_cluster else None
    runtime.use_lease()
    policy = BindingPolicy(settings.namespaces, settings.kinds, settings.follow)
    folders = Folders(settings.bindings_root, int(settings.file_mode, 8), settings.file_group)
    results = ResultPublisher(runtime)
    bus = BusBinder(runtime, policy, folders, results)
    cluster = None
    if credentials:
        from holdshort.binder.kubernetes.controller import KubernetesBinder

        cluster = KubernetesBinder(credentials, settings, policy, results, runtime.health)

    def watches(request: Message) -> WatchPage:
        return _page(
            [*bus.open_watches(), *(cluster.open_watches() if cluster else ())], request.data
        )

    runtime.answer(subjects.query("watches"), watches)
    await runtime.load()
    if cluster:
        runtime.spawn(cluster.run(runtime.until_active))
    await runtime.leading()
    await bus.store.scan()
    if cluster:
        cluster.restore_addresses()
    await runtime.serve()


def _load_credentials(settings: Settings) -> "KubeCredentials":
    from holdshort.kube import kubeconfig
    from holdshort.kube.credentials import KubeCredentials

    if settings.kubeconfig and settings.in_cluster:
        raise StartupError("give --kubeconfig or --in-cluster, not both")
    try:
        path = settings.kubeconfig
        return KubeCredentials(kubeconfig.load(path) if path else kubeconfig.in_cluster())
    except CredentialsError as error:
        raise StartupError(f"--in-cluster: {error}" if settings.in_cluster else error) from None


def _page(watches: Iterable[OpenWatch], request: bytes) -> WatchPage:
    start = max(int(request or 0), 0)
    rest = sorted(watches, key=msgspec.structs.astuple)[start:]
    size = 0
    for count, watch in enumerate(rest):
        if size > _PAGE_BYTES:
            return WatchPage(tuple(rest[:count]), start + count)
        size += len(msgspec.json.encode(watch))
    return WatchPage(tuple(rest), None)
