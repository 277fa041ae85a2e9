"""Keeps the webhook's Secret and its MutatingWebhookConfiguration up to date.

Any replica may add a target. Only the leader removes one, or makes a certificate.
"""

import asyncio
import base64
import contextlib
import re
import time
from collections.abc import Awaitable, Callable, Collection
from urllib.parse import urlsplit

import msgspec

from holdshort.binder.core import hooks
from holdshort.binder.core.hooks import Target
from holdshort.binder.kubernetes.controller import KubernetesBinder
from holdshort.binder.kubernetes.reader import SECRETS
from holdshort.binder.settings import Settings
from holdshort.binder.webhook.certificate import KeyPair
from holdshort.contracts.health import State
from holdshort.contracts.reasons.binder import BinderReason
from holdshort.kube.client import KubeClient
from holdshort.kube.errors import ApiUnavailableError, StatusError
from holdshort.kube.informer import Informer
from holdshort.kube.objects import Object
from holdshort.kube.scopes import ApiResource, Scope
from holdshort.runtime.reporter import Reporter

_CONFIGURATIONS = ApiResource(
    "admissionregistration.k8s.io/v1",
    "MutatingWebhookConfiguration",
    "mutatingwebhookconfigurations",
    namespaced=False,
)
_MANIFEST = "deploy/kubernetes/webhook.yaml"
# For this long a target outlasts its binding, which may be on its way into the store, and a
# certificate its replacement, which a replica may not have seen yet.
_LINGER_SECONDS = 10
_RESYNC_SECONDS = 2
_POLL_SECONDS = 0.02
_SETTLE_SECONDS = 0.1  # an API server gives no sign of having loaded a configuration
_PEM = re.compile(rb"-----BEGIN CERTIFICATE-----\n.*?-----END CERTIFICATE-----\n", re.DOTALL)


class Registration:
    def __init__(
        self,
        client: KubeClient,
        settings: Settings,
        binder: KubernetesBinder,
        health: Reporter,
        on_change: Callable[[], object],
    ) -> None:
        namespace, name = settings.webhook_name.split("/")
        self.host = urlsplit(settings.webhook_url).hostname or ""
        self._client = client
        self._settings = settings
        self._binder = binder
        self._health = health
        self._on_change = on_change
        self._changed = binder.targets_changed
        self._secret = self._informer(Scope(SECRETS, namespace, name))
        self._configuration = self._informer(Scope(_CONFIGURATIONS, "", f"{namespace}-{name}"))
        self.informers = self._secret, self._configuration
        self._writing = asyncio.Lock()
        self._asked: set[Target] = set()
        self._stored: Object | None = None  # the configuration, decoded once for each change
        self._registered: set[Target] = set()
        self._registered_at = 0.0
        self._unneeded_since: dict[Target | bytes, float] = {}

    @property
    def key_pair(self) -> KeyPair:
        return KeyPair.of(_cached(self._secret))

    @property
    def trusted(self) -> list[bytes]:
        """The certificates that the API server accepts from the webhook."""
        bundle = hooks.client_config_in(self._stored).get("caBundle", "")
        return _PEM.findall(base64.b64decode(bundle))

    async def run(self, turn: Callable[[], Awaitable[None]]) -> None:
        while True:
            await turn()
            self._changed.clear()
            if problem := await self._try_sync():
                self._health.set(self, State.WARN, BinderReason.WEBHOOK_UNAVAILABLE, problem)
            else:
                self._health.clear(self)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._changed.wait(), _RESYNC_SECONDS)

    async def add(self, target: Target) -> None:
        """Returns when the API server calls the webhook for the target."""
        self._unneeded_since.pop(target, None)
        try:
            while target not in self._registered:
                self._asked.add(target)
                async with self._writing:
                    await self._write_asked()
                await asyncio.sleep(_POLL_SECONDS)
        finally:
            self._asked.discard(target)
        await asyncio.sleep(self._registered_at + _SETTLE_SECONDS - time.monotonic())

    async def _write_asked(self) -> None:
        """Adds the targets of all calls that wait, so that a burst of bindings costs one write."""
        stored, asked, self._asked = self._stored, self._asked, set()
        if stored and asked - self._registered and (client := hooks.client_config_in(stored)):
            try:
                await self._write(stored, client, self._registered | asked)
            except StatusError as error:
                if error.code != 409:
                    raise

    async def _try_sync(self) -> str | None:
        """Returns what stands in the way."""
        for informer in self.informers:
            if informer.problem:
                return informer.problem + (f"; apply {_MANIFEST}" if informer.error_code else "")
        if not all(informer.synced for informer in self.informers):
            return None
        if self._stored is None:
            name = self._configuration.scope.name
            return f"there is no {_CONFIGURATIONS.kind} {name}; apply {_MANIFEST}"
        renews = self.key_pair.is_due(self.host)
        try:
            await (self._renew() if renews else self._sync())
        except ApiUnavailableError as error:
            return str(error)
        except StatusError as error:
            if error.code != 409:  # which an event follows
                scope = (self._secret if renews else self._configuration).scope
                return (
                    f"the API server refuses to write {scope.resource.kind} {scope.name}: {error}"
                )
        return None

    async def _renew(self) -> None:
        scope, data = self._secret.scope, KeyPair.create(self.host).secret_data
        if stored := _cached(self._secret):
            path = SECRETS.path(scope.namespace, scope.name)
            await self._client.patch(path, stored, {"data": data})
        else:
            body = {"metadata": {"name": scope.name}, "type": "kubernetes.io/tls", "data": data}
            await self._client.write("POST", SECRETS.path(scope.namespace), body)

    async def _sync(self) -> None:
        async with self._writing:
            pair, needed = self.key_pair, self._binder.targets
            unneeded = self._registered - needed.keys()
            replaced = [one for one in self.trusted if one != pair.certificate]
            self._note_unneeded([*unneeded, *replaced])
            kept = self._still_kept(unneeded)
            bundle = b"".join([pair.certificate, *filter(self._lingers, replaced)])
            encoded = base64.b64encode(bundle).decode()
            client = hooks.client_config(self._settings.webhook_url, pair.token, encoded)
            if self._stored:
                await self._write(self._stored, client, kept | needed.keys())

    def _still_kept(self, unneeded: set[Target]) -> set[Target]:
        """A new leader cannot tell what a namespace needs until it has reconciled its bindings."""
        undecided = self._binder.undecided_namespaces() if unneeded else None
        if undecided is None:
            return unneeded
        return {one for one in unneeded if self._lingers(one) or one.namespace in undecided}

    def _note_unneeded(self, entries: list[Target | bytes]) -> None:
        now = time.monotonic()
        self._unneeded_since = {one: self._unneeded_since.get(one, now) for one in entries}

    def _lingers(self, entry: Target | bytes) -> bool:
        return time.monotonic() < self._unneeded_since[entry] + _LINGER_SECONDS

    async def _write(self, stored: Object, client: Object, targets: Collection[Target]) -> None:
        wanted = hooks.build(client, targets, self._settings.namespaces)
        if wanted != stored.get("webhooks"):
            path = _CONFIGURATIONS.path(name=self._configuration.scope.name)
            await self._client.patch(path, stored, {"webhooks": wanted})

    def _informer(self, scope: Scope) -> Informer:
        seconds, notify = self._settings.watch_seconds, self._notify
        return Informer(self._client, scope, seconds, notify, notify, full_objects=True)

    def _notify(self, *_: object) -> None:
        self._stored = _cached(self._configuration)
        self._registered = hooks.targets_in(self._stored)
        self._registered_at = time.monotonic()
        self._changed.set()
        self._on_change()


def _cached(informer: Informer) -> Object | None:
    cached = informer.in_namespace(informer.scope.namespace).get(informer.scope.name)
    return msgspec.json.decode(cached.body, type=Object) if cached else None
