"""The `Client`: applies documents, waits for them and reads verdicts. Each call connects anew."""

import asyncio
import contextlib
import os
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import msgspec

from holdshort.client import batching
from holdshort.client.connector import Connector, prepare_streams
from holdshort.client.plugin import Plugin
from holdshort.client.verdicts import OVERALL, SILENCE, Subscription, Verdict, ask
from holdshort.client.waiting import Wait
from holdshort.contracts import subjects
from holdshort.contracts.health import TTL_SECONDS, ResourceVerdict, State
from holdshort.contracts.keys import CLUSTER_SCOPE, Instance, Key
from holdshort.contracts.kinds import catalog, kuma
from holdshort.contracts.reasons.runtime import RuntimeReason
from holdshort.runtime import jetstream, settings, telemetry
from holdshort.runtime.credentials import Credentials
from holdshort.runtime.errors import BusError, DeniedError, RefusedError

DELETION = b'{"deleted": true}'
# A fix that was just published may still be on its way to the verdict.
_SETTLE_SECONDS = 1

Verdicts = Mapping[Key, ResourceVerdict | None]


class NotReadyError(Exception):
    """`waiting` has the last verdict of each resource that is not there; None if none came."""

    def __init__(self, waiting: Verdicts) -> None:
        key, verdict = next(iter(waiting.items()))
        why = verdict.message if verdict else SILENCE
        if verdict and (cause := verdict.cause):
            path = Key(cause.kind, cause.namespace or CLUSTER_SCOPE, cause.name).path
            why = f"{catalog.display_name(cause.kind)} {path}: {cause.message}"
        others = f" (and {len(waiting) - 1} more)" if len(waiting) > 1 else ""
        super().__init__(f"{key} is not ready{others}: {why}")
        self.waiting = waiting


class Client:
    """The defaults are those of the commands: `NATS_URL` and the `HOLDSHORT_*` variables.

    Whatever the credentials do not allow raises DeniedError.
    """

    def __init__(
        self,
        url: str | None = None,
        prefix: str | None = None,
        credentials: str | Path | None = None,
    ) -> None:
        defaults = settings.load(settings.CommonSettings, (), os.environ)
        folder = Path(credentials) if credentials else defaults.credentials
        if folder:
            Credentials.read(folder).for_client()  # fails here, and not in a background task
        self._connector = Connector(url or defaults.nats_url, prefix or defaults.prefix, folder)

    @contextlib.asynccontextmanager
    async def plugin(
        self, component: str, instance: str | None = None, ttl: float = TTL_SECONDS
    ) -> AsyncIterator[Plugin]:
        """Joins the health view as `not_ready`, and keeps the heartbeat through bus outages.

        Leaving the block reports `gone`, or `error` if an exception ends it.
        """
        if ttl < 0:
            raise ValueError("ttl must not be negative")
        plugin = Plugin(Instance.parse(f"{component}.{instance or settings.host_name()}"), ttl)
        final_report = State.GONE, "stopped on purpose", RuntimeReason.STOPPED.value
        try:
            async with self._connector.running(plugin._heartbeat, plugin._on_failure):
                await plugin._first_attempt()
                yield plugin
        except Exception as error:
            final_report = State.ERROR, f"ended by {type(error).__name__}; see its log", "Failed"
            raise
        finally:
            plugin.report(*final_report)
            with contextlib.suppress(BusError, TimeoutError):
                async with asyncio.timeout(2), self._connector.open() as connection:
                    await plugin._send(connection)

    async def apply(self, *documents: Mapping[str, Any]) -> dict[Key, int]:
        """Publishes the documents in the order given, and returns their revisions."""
        return await self.publish([(key_of(d), msgspec.json.encode(d)) for d in documents])

    async def delete(self, *keys: Key) -> dict[Key, int]:
        return await self.publish([(Key.parse(str(key)), DELETION) for key in keys])

    async def publish(
        self,
        events: Iterable[tuple[Key, bytes]],
        *,
        if_revision: int | None = None,
        source: str | None = None,
    ) -> dict[Key, int]:
        """Publishes change events as they are. Raises BusError unless all were stored.

        Routes, Gateways, ListenerSets, Namespaces and bundles take effect together, as a batch.
        With `if_revision`, intake rejects an event unless that is its resource's accepted revision.
        With `source`, the events are that source's, and so is what they create.
        """
        origin = {subjects.SOURCE_HEADER: source} if source else {}
        condition = {} if if_revision is None else {subjects.IF_REVISION_HEADER: str(if_revision)}
        events = list(events)
        revisions: dict[Key, int] = {}
        stored = 0
        async with self._connector.open() as connection:
            await prepare_streams(connection)
            shared = telemetry.trace_headers() | condition | origin
            for some in batching.rounds((key, body, shared) for key, body in events):
                messages = ((subjects.apply(key), body, own or None) for key, body, own in some)
                try:
                    outcomes = await jetstream.store(connection, messages)
                except DeniedError as denial:
                    others = "; other events may have been stored" if len(events) > 1 else ""
                    raise DeniedError(f"{denial}{others}") from None
                except BusError as error:
                    raise BusError(f"{error}; have the services made their streams?") from error
                stored += sum(isinstance(outcome, int) for outcome in outcomes)
                for (key, _, _), outcome in zip(some, outcomes, strict=True):
                    if isinstance(outcome, RefusedError):
                        raise RefusedError(
                            f"the bus refused {key}: {outcome}; "
                            f"{stored} of {len(events)} events were stored"
                        )
                    revisions[key] = outcome
        return revisions

    async def wait(
        self,
        revisions: Mapping[Key, int],
        seconds: float = 60,
        *,
        gone: bool = False,
        progress: Callable[[Verdicts], object] = lambda waiting: None,
    ) -> dict[Key, ResourceVerdict]:
        """Returns once each revision is in effect and ready or, with `gone`, deleted.

        Raises NotReadyError when the time is up, and at once for what cannot pass by itself.
        """
        wait = Wait(revisions, gone)
        keys = {f"resource.{key}": key for key in revisions}
        subscription = Subscription(keys)
        with contextlib.suppress(TimeoutError):
            async with (
                asyncio.timeout(seconds),
                self._connector.running(subscription.run, subscription.on_failure),
            ):
                while wait.waiting:
                    async with asyncio.timeout(_SETTLE_SECONDS if wait.is_hopeless else None):
                        topic, verdict = await subscription.next()
                    assert isinstance(verdict, ResourceVerdict)
                    if not wait.take(keys[topic], verdict):
                        raise NotReadyError({keys[topic]: verdict})
                    progress(wait.waiting)
        if wait.waiting:
            raise NotReadyError({**wait.stuck, **wait.waiting})
        return wait.done

    async def verdict(self, topic: str | Key = OVERALL) -> Verdict | None:
        """The present verdict, or None when no aggregator answers."""
        async with self._connector.open() as connection:
            return (await ask(connection, [name := _topic(topic)])).get(name)

    async def verdicts(self, *topics: str | Key) -> AsyncGenerator[Verdict]:
        """Yields the present verdict of each topic without wildcards, and then every change.

        While the aggregator cannot be reached, those topics are `not_ready` with reason `Unknown`.
        """
        subscription = Subscription([_topic(topic) for topic in topics or [OVERALL]])
        async with self._connector.running(subscription.run, subscription.on_failure):
            while True:
                yield (await subscription.next())[1]


def key_of(document: Mapping[str, Any]) -> Key:
    """Which resource a document is. Raises ValueError if it does not say."""
    if "apiVersion" in document:
        kind = catalog.find(document["apiVersion"], document.get("kind", ""))
        metadata = document.get("metadata") or {}
        scope, name = metadata.get("namespace"), metadata.get("name")
    else:
        kind = catalog.find(f"{kuma.GROUP}/{kuma.VERSIONS[0]}", document.get("type", ""))
        scope, name = document.get("mesh"), document.get("name")
    if kind is None or not kind.name or not name:
        raise ValueError("a document needs apiVersion, a supported kind and metadata.name")
    key = kind.key((scope or "default") if kind.namespaced else CLUSTER_SCOPE, name)
    if Key.parse(str(key)) != key:
        raise ValueError(f"{key.namespace!r} is not a namespace")
    return key


def _topic(topic: str | Key) -> str:
    return f"resource.{Key.parse(str(topic))}" if isinstance(topic, Key) else topic
