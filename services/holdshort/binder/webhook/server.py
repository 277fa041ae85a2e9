"""Answers the API server's AdmissionReviews over HTTPS. Every replica does, leader or not."""

import asyncio
import base64
import contextlib
import hmac
import ssl
import weakref
from collections.abc import Awaitable, Callable

import msgspec
from aiohttp import web
from msgspec import Struct

from holdshort.binder.core import hooks
from holdshort.binder.core.hooks import Target
from holdshort.binder.core.policy import BindingPolicy
from holdshort.binder.core.problems import BindingError
from holdshort.binder.kubernetes.controller import KubernetesBinder
from holdshort.binder.settings import Settings
from holdshort.binder.webhook import probe
from holdshort.binder.webhook.admission import Admission, Decision, wanted_by
from holdshort.binder.webhook.reader import DirectReader
from holdshort.binder.webhook.registration import Registration
from holdshort.contracts.health import State
from holdshort.contracts.reasons.binder import BinderReason
from holdshort.kube.client import FIELD_MANAGER, KubeClient
from holdshort.kube.credentials import KubeCredentials, load_key_pair
from holdshort.kube.discovery import Discovery
from holdshort.kube.errors import ApiUnavailableError, StatusError
from holdshort.kube.objects import Object, dig
from holdshort.kube.scopes import ApiResource
from holdshort.runtime import telemetry
from holdshort.runtime.errors import StartupError
from holdshort.runtime.reporter import Reporter
from holdshort.runtime.settings import Address
from holdshort.runtime.web import json_response, serving

_CONNECTIONS = 32
_CONNECTIONS_FOR_A_NAMESPACE = 4
_MAX_BODY_BYTES = 7 * 2**20  # an object and its old version, of up to 3 MiB each
_MAX_WARNINGS = 5
_STARTUP_SECONDS = 3


class _Kind(Struct):
    group: str
    version: str
    kind: str


class _Resource(Struct):
    resource: str


class _Request(Struct, rename="camel"):
    uid: str
    kind: _Kind
    resource: _Resource
    namespace: str
    object: Object
    old_object: Object | None = None
    dry_run: bool = False
    options: Object | None = None


class _Review(Struct):
    request: _Request


class Webhook:
    def __init__(
        self,
        credentials: KubeCredentials,
        settings: Settings,
        policy: BindingPolicy,
        binder: KubernetesBinder,
        health: Reporter,
    ) -> None:
        self._url = settings.webhook_url
        self._policy = policy
        self._binder = binder
        self._health = health
        # A pool of its own, so that admissions and reconciliations never wait for each other.
        self._client = KubeClient(
            credentials,
            user_agent="holdshort-binder",
            max_requests=_CONNECTIONS,
            metric="holdshort.binder.api.requests",
        )
        self._discovery = Discovery(self._client)
        self._slots = weakref.WeakValueDictionary[str, asyncio.Semaphore]()
        self.registration = Registration(self._client, settings, binder, health, self._load_key)
        self._tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self._serving = b""
        self._has_key = asyncio.Event()
        self._tokens: dict[bytes, str] = {}  # by certificate, for as long as that is trusted
        self._admissions = telemetry.meter.create_counter(
            "holdshort.binder.admissions", description="Workloads that the webhook saw, by result"
        )
        message = "the webhook has no certificate yet"
        health.set(self, State.NOT_READY, BinderReason.WEBHOOK_UNAVAILABLE, message)

    async def run(self, address: Address, turn: Callable[[], Awaitable[None]]) -> None:
        app = web.Application(client_max_size=_MAX_BODY_BYTES)
        app.add_routes([web.post("/{token}", self._answer)])
        try:
            async with serving(app, address, tls=self._tls), asyncio.TaskGroup() as tasks:
                for informer in self.registration.informers:
                    tasks.create_task(informer.run())
                tasks.create_task(self.registration.run(turn))
                await self._wait_for_key()
                await probe.run(self._client, self._binder, self._url, self._health, turn)
        finally:
            await self._client.close()

    async def _wait_for_key(self) -> None:
        """A broken webhook must not keep the binder from being ready. The leader tells of it."""
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._has_key.wait(), _STARTUP_SECONDS)
        self._health.clear(self)
        await self._has_key.wait()

    def _load_key(self) -> None:
        """Shows a new certificate once the API server trusts it, or if there is no other."""
        pair, trusted = self.registration.key_pair, self.registration.trusted
        self._tokens = {one: token for one, token in self._tokens.items() if one in trusted}
        if not pair.is_valid(self.registration.host):
            return
        self._tokens[pair.certificate] = pair.token
        if pair.certificate != self._serving and (not self._serving or pair.certificate in trusted):
            try:
                load_key_pair(self._tls, *pair)
            except OSError as error:
                raise StartupError(f"--webhook: cannot load its key: {error}") from None
            self._serving = pair.certificate
            self._has_key.set()

    async def _answer(self, call: web.Request) -> web.Response:
        # An answer names a namespace's Secrets, and any pod can reach this port.
        given = call.rel_url.raw_name.encode(errors="replace")
        if not any(hmac.compare_digest(given, token.encode()) for token in self._tokens.values()):
            raise web.HTTPNotFound
        try:
            request = msgspec.json.decode(await call.read(), type=_Review).request
            decision = await self._decide(request)
        except (msgspec.DecodeError, RecursionError):
            raise web.HTTPBadRequest(
                text="not an AdmissionReview that the binder can read"
            ) from None
        response = _response(request, decision)
        kind = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}
        return json_response(kind | {"response": response})

    async def _decide(self, request: _Request) -> Decision:
        deadline = asyncio.get_running_loop().time() + hooks.TIMEOUT_SECONDS - 1
        fresh = asyncio.Semaphore(_CONNECTIONS_FOR_A_NAMESPACE)
        slots = self._slots.setdefault(request.namespace, fresh)
        reader = DirectReader(self._client, self._discovery, request.namespace, slots)
        if request.kind.group in hooks.BINDING_GROUPS:
            return await self._admit_binding(request, reader, deadline)
        if request.old_object and dig(request.options, "fieldManager") == FIELD_MANAGER:
            return Decision(request.object)  # the reconciler's own change
        api_version = f"{request.kind.group}/{request.kind.version}".removeprefix("/")
        resource = ApiResource(api_version, request.kind.kind, request.resource.resource)
        admission = Admission(self._binder, self._policy, reader, resource, deadline)
        decision = await admission.decide(request.object, request.old_object)
        self._admissions.add(1, {"result": _result(request, decision)})
        return decision

    async def _admit_binding(
        self, request: _Request, reader: DirectReader, deadline: float
    ) -> Decision:
        """Holds a binding back until the webhook would be called for a workload that follows it."""
        binding = request.object
        if request.dry_run:
            return Decision(probe.answered(binding))
        try:
            async with asyncio.timeout_at(deadline):
                # Its status is about its last spec, and a generated name is still to come.
                metadata = {"name": "unnamed"} | binding["metadata"]
                pending: Object = binding | {"metadata": metadata, "status": {}}
                wanted = await wanted_by(pending, self._policy, reader)
                if wanted and not wanted.is_route:
                    plural = (await reader.resource(wanted.api_version, wanted.kind)).plural
                    await self.registration.add(
                        Target(wanted.api_version, plural, reader.namespace)
                    )
        except BindingError:
            pass  # the binding's status will tell of it
        except (ApiUnavailableError, StatusError, TimeoutError):
            return Decision(
                binding, ["its workloads may start unbound for now; see the binder's health"]
            )
        return Decision(binding)


def _response(request: _Request, decision: Decision) -> Object:
    if decision.refusal:
        message = f"a {request.kind.kind} cannot be bound later, and {decision.refusal}"
        status = {"code": 403, "reason": "Forbidden", "message": message}
        return {"uid": request.uid, "allowed": False, "status": status}
    response = {"uid": request.uid, "allowed": True, "warnings": decision.warnings[:_MAX_WARNINGS]}
    if patch := list(hooks.json_patch(request.object, decision.admitted)):
        encoded = base64.b64encode(msgspec.json.encode(patch)).decode()
        response |= {"patchType": "JSONPatch", "patch": encoded}
    return response


def _result(request: _Request, decision: Decision) -> str:
    if decision.refusal or decision.warnings:
        return "refused" if decision.refusal else "unbound"
    return "unchanged" if decision.admitted == request.object else "bound"
