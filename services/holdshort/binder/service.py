"""The binder service: wires the reconcilers for the bus and for Kubernetes to the runtime."""

from collections.abc import Iterable

import msgspec

from holdshort.binder.bus import BusBinder
from holdshort.binder.core.policy import BindingPolicy
from holdshort.binder.folders import Folders
from holdshort.binder.results import ResultPublisher
from holdshort.binder.settings import Settings
from holdshort.contracts import subjects
from holdshort.contracts.records import OpenWatch, WatchPage
from holdshort.runtime.connection import Message
from holdshort.runtime.errors import StartupError
from holdshort.runtime.service import Runtime

_PAGE_BYTES = 256 * 1024


async def run(runtime: Runtime, settings: Settings) -> None:
    credentials = None
    if settings.kubeconfig or settings.in_cluster:
        # The Kubernetes client is imported only here, so that a bus-only binder stays small.
        from holdshort.kube.signing_in import sign_in

        credentials = await sign_in(settings.kubeconfig, settings.in_cluster)
    elif settings.webhook:
        raise StartupError("--webhook needs --kubeconfig or --in-cluster")
    runtime.use_lease()
    policy = BindingPolicy(settings.namespaces, settings.kinds, settings.follow)
    folders = Folders(settings.bindings_root, int(settings.file_mode, 8), settings.file_group)
    results = ResultPublisher(runtime)
    bus = BusBinder(runtime, policy, folders, settings.quota_binding_mib, results)
    runtime.answer_quotas(bus.store.quota.uses)
    cluster = webhook = None
    if credentials:
        from holdshort.binder.kubernetes.controller import KubernetesBinder

        cluster = KubernetesBinder(credentials, settings, policy, results, runtime.health)
        if settings.webhook:
            from holdshort.binder.webhook.server import Webhook

            webhook = Webhook(credentials, settings, policy, cluster, runtime.health)

    def watches(request: Message) -> WatchPage:
        webhooks = webhook.registration.informers if webhook else ()
        in_cluster = cluster.open_watches(webhooks) if cluster else ()
        return _page([*bus.open_watches(), *in_cluster], request.data)

    runtime.answer(subjects.query("watches"), watches)
    await runtime.load()
    if cluster:
        runtime.spawn(cluster.run(runtime.until_active))
    if webhook and settings.webhook:
        runtime.spawn(webhook.run(settings.webhook, runtime.until_active))
    await runtime.leading()
    await bus.store.scan()
    if cluster:
        cluster.restore_addresses()
    await runtime.serve()


def _page(watches: Iterable[OpenWatch], request: bytes) -> WatchPage:
    start = max(int(request or 0), 0)
    rest = sorted(watches, key=msgspec.structs.astuple)[start:]
    size = 0
    for count, watch in enumerate(rest):
        if size > _PAGE_BYTES:
            return WatchPage(tuple(rest[:count]), start + count)
        size += len(msgspec.json.encode(watch))
    return WatchPage(tuple(rest), None)
