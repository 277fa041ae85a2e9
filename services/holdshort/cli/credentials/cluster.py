"""Keeps an installation's credentials in Secrets, and restarts what reads them only once."""

import asyncio
import base64
import contextlib
import signal
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from holdshort.cli.credentials.installation import AGGREGATOR, LOADER, XDS
from holdshort.cli.credentials.issuing import DEFAULT_PROXY, ROOT, Files, Issuing
from holdshort.kube.client import KubeClient
from holdshort.kube.errors import ApiUnavailableError, StatusError
from holdshort.kube.objects import Object, dig
from holdshort.kube.scopes import ApiResource
from holdshort.kube.signing_in import sign_in
from holdshort.runtime.authority import BUS
from holdshort.runtime.errors import StartupError

_SECRET = ApiResource("v1", "Secret", "secrets")
_DEPLOYMENT = ApiResource("apps/v1", "Deployment", "deployments")
_STATEFUL_SET = ApiResource("apps/v1", "StatefulSet", "statefulsets")

_LABEL = "holdshort.dev/credentials"
# When a Secret last changed. Its reader's pod template is given the same, which rolls the pods.
_CHANGED = "holdshort.dev/credentials-changed"
# They roll one after another: a loader can leave unnoticed only while NATS and xds are up.
_READERS = (
    (BUS.label, _STATEFUL_SET, "nats"),
    (XDS.label, _DEPLOYMENT, "xds"),
    (LOADER.label, _STATEFUL_SET, "loader"),
    (DEFAULT_PROXY, _DEPLOYMENT, "envoy"),
    (AGGREGATOR.label, _DEPLOYMENT, "health-aggregator"),
)
_RESTING_SECONDS = 60
_BUSY_SECONDS = 5


async def keep(kubeconfig: Path | None, in_cluster: bool, namespace: str, issuing: Issuing) -> None:
    """Returns after SIGTERM. Raises StartupError for what the operator must fix."""
    stop = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
    client = KubeClient(
        await sign_in(kubeconfig, in_cluster),
        user_agent="holdshort-credentials",
        max_requests=1,
        metric="holdshort.credentials.api.requests",
    )
    try:
        while not stop.is_set():
            is_done = await Keeper(client, namespace).reconcile(issuing)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(stop.wait(), _RESTING_SECONDS if is_done else _BUSY_SECONDS)
    finally:
        await client.close()


class Keeper:
    def __init__(self, client: KubeClient, namespace: str) -> None:
        self._client = client
        self._namespace = namespace

    async def reconcile(self, issuing: Issuing) -> bool:
        """Returns whether nothing is left to do."""
        try:
            return await self._roll_next(await self._store(issuing))
        except ApiUnavailableError as error:
            _say(f"{error}; trying again")
        except StatusError as error:
            if error.code != 409:
                raise StartupError(
                    f"the API server refuses a request in {self._namespace} with {error}"
                ) from None
        return False

    async def _store(self, issuing: Issuing) -> dict[str, Object]:
        """Returns the Secrets as they then are."""
        listed = await self._client.get(_SECRET.path(self._namespace), labelSelector=_LABEL)
        live = {one["metadata"]["name"]: one for one in msgspec.json.decode(listed)["items"]}
        held = {name: _files(secret) for name, secret in live.items()}
        wanted = issuing.secrets(held)
        # At the first start the pods still wait for their Secrets, and need no restart.
        annotations = {_CHANGED: datetime.now(UTC).isoformat()} if held else {}
        for name, files in wanted.items():
            if files != held.get(name):
                live[name] = await self._write(name, files, annotations, live.get(name))
        for name in held.keys() - wanted.keys():
            await self._client.write("DELETE", _SECRET.path(self._namespace, name), {})
            _say(f"deleted the Secret {name}")
        return live

    async def _write(
        self, name: str, files: Files, annotations: Object, live: Object | None
    ) -> Object:
        path = _SECRET.path(self._namespace, name)
        data = {file: base64.b64encode(content).decode() for file, content in files.items()}
        metadata = {"name": name, "labels": {_LABEL: "true"}, "annotations": annotations}
        if live:
            unwanted = dict.fromkeys(live.get("data", ()))
            written = await self._client.patch(
                path, live, {"metadata": metadata, "data": unwanted | data}
            )
        elif await self._client.find(path):
            raise StartupError(f"the Secret {name} lacks the label {_LABEL}; label or remove it")
        else:
            secret = {"metadata": metadata, "data": data, "immutable": name == ROOT}
            written = await self._client.write("POST", _SECRET.path(self._namespace), secret)
        _say(f"wrote the Secret {name}")
        return dict(msgspec.json.decode(written))

    async def _roll_next(self, secrets: dict[str, Object]) -> bool:
        """Returns whether every reader has been told to roll."""
        is_clear = True
        for secret, resource, name in _READERS:
            path = resource.path(self._namespace, name)
            if (found := await self._client.find(path)) is None:
                continue
            workload = msgspec.json.decode(found)
            changed = dig(secrets[secret], "metadata", "annotations", _CHANGED)
            if changed in (
                None,
                dig(workload, "spec", "template", "metadata", "annotations", _CHANGED),
            ):
                is_clear = is_clear and _is_rolled_out(workload)
                continue
            if is_clear:
                template = {"metadata": {"annotations": {_CHANGED: changed}}}
                await self._client.write("PATCH", path, {"spec": {"template": template}})
                _say(f"restarting {name}")
            return False
        return True


def _files(secret: Object) -> Files:
    return {name: base64.b64decode(data) for name, data in secret.get("data", {}).items()}


def _is_rolled_out(workload: Object) -> bool:
    status = workload.get("status", {})
    counts = {status.get(field, 0) for field in ("replicas", "updatedReplicas", "readyReplicas")}
    is_seen = status.get("observedGeneration") == workload["metadata"]["generation"]
    return is_seen and counts == {workload["spec"]["replicas"]}


def _say(text: str) -> None:
    print(text, flush=True)
