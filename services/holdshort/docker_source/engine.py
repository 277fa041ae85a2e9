"""The Docker engine's API, through aiodocker. Nothing here changes a container."""

import asyncio
import contextlib
import os
from collections.abc import Callable, Iterator, Mapping
from datetime import datetime
from typing import Any, NamedTuple, NoReturn

import aiodocker
import aiohttp
from aiodocker.events import DockerEvents

from holdshort.docker_source.core import labels
from holdshort.docker_source.core.containers import Attachment, Container

Json = Mapping[str, Any]

_TIMEOUT = aiohttp.ClientTimeout(total=10)
_LONGEST_EVENT = 4 * 1024**2  # an event is one line, and carries all of its container's labels
_CHANGES = ("create", "start", "kill", "die", "pause", "unpause", "rename", "destroy")


class EngineError(Exception):
    """The engine is away, refuses a request, or answers what cannot be read."""


class Event(NamedTuple):
    container: str  # its id
    at: float  # by the engine's clock
    signal: str | None
    is_labelled: bool  # otherwise it may be about any container


class Engine:
    def __init__(self, projects: tuple[str, ...]) -> None:
        self._projects = projects
        self._is_bridge: dict[str, bool] = {}  # by a network's id
        try:
            # Left to itself, aiodocker puts the current context before DOCKER_HOST.
            docker = self._docker = aiodocker.Docker(
                os.environ.get("DOCKER_HOST") or None, timeout=_TIMEOUT
            )
        except AssertionError as error:
            raise EngineError("there is no Docker socket; mount it, or set DOCKER_HOST") from error
        except (ValueError, OSError, ImportError, aiodocker.DockerError) as error:
            raise EngineError(f"DOCKER_HOST or the Docker context is unusable: {error}") from error
        docker.session.detach()
        docker.session = aiohttp.ClientSession(
            connector=docker.connector, read_bufsize=_LONGEST_EVENT
        )

    async def aclose(self) -> None:
        await self._docker.close()

    async def containers(self) -> dict[str, Container]:
        """By id, stopped ones included, and with only as much as a list shows."""
        found = {}
        with _failing_to("list containers"):
            for label in labels.WATCHED:  # several in one filter would all have to be there
                for one in await self._docker.containers.list(all=True, filters={"label": [label]}):
                    if labels.is_followed(one["Labels"], self._projects):
                        name = (one["Names"] or [one.id])[0].rpartition("/")[2]
                        read = labels.read(name, one["Labels"])
                        found[one.id] = Container(
                            name, read, one["Created"], one["State"], is_read=False
                        )
        return found

    async def inspect(self, container: str) -> Container | None:
        """None if it has been removed, or is none of ours."""
        with _failing_to("inspect a container"):
            if (found := await self._show(container)) is None:
                return None
            name, config, state = found["Name"].lstrip("/"), found["Config"], found["State"]
            its = config["Labels"] or {}
            if its.keys().isdisjoint(labels.WATCHED):
                return None
            mode, _, other = found["HostConfig"]["NetworkMode"].partition(":")
            networked = await self._show(other) if mode == "container" else found
            return Container(
                name,
                labels.read(name, its),
                datetime.fromisoformat(found["Created"]).timestamp(),
                state["Status"],
                (state.get("Health") or {}).get("Status"),
                await self._attachments(networked) if networked else (),
                is_on_host=bool(networked and networked["HostConfig"]["NetworkMode"] == "host"),
                started_at=datetime.fromisoformat(state["StartedAt"]).timestamp(),
                stop_signal=config.get("StopSignal") or "",
            )

    async def follow(self, on_event: Callable[[Event], object]) -> NoReturn:
        """Begins with the events that the engine remembers, so none is lost while this connects."""
        changes = {"type": ["container"], "event": [*_CHANGES, "health_status"]}
        streams = [changes | {"label": [label]} for label in labels.WATCHED]
        # A network's events have none of the container's labels.
        streams.append({"type": ["network"], "event": ["connect", "disconnect"]})
        async with asyncio.TaskGroup() as tasks:
            for filters in streams:
                tasks.create_task(self._stream(filters, on_event))
        raise AssertionError("a stream ends only by an error")

    async def _stream(self, filters: Json, on_event: Callable[[Event], object]) -> NoReturn:
        events = DockerEvents(self._docker)  # type: ignore[no-untyped-call]
        subscriber = events.channel.subscribe()
        reading = asyncio.create_task(events.run(filters=filters, since="1"))
        try:
            while event := await subscriber.get():  # type: ignore[no-untyped-call]
                with _failing_to("read an event"):
                    found = self._event(event)
                if found:
                    on_event(found)
            with _failing_to("follow events"):
                await reading
            raise EngineError("the engine has ended the stream of events")
        finally:
            reading.cancel()
            await asyncio.gather(reading, return_exceptions=True)

    def _event(self, event: Json) -> Event | None:
        attributes, at = event["Actor"]["Attributes"], event["timeNano"] / 10**9
        if event["Type"] == "network":
            return Event(attributes.get("container", ""), at, None, is_labelled=False)
        if not labels.is_followed(attributes, self._projects):
            return None
        signal = attributes.get("signal") if event["Action"] == "kill" else None
        return Event(event["Actor"]["ID"], at, signal, is_labelled=True)

    async def _show(self, container: str) -> Json | None:
        try:
            return await self._docker.containers.container(container).show()
        except aiodocker.DockerError as error:
            # A proxy in front of the engine may answer 404 for a path that it does not allow.
            if error.status == 404 and "no such container" in error.message.lower():
                return None
            raise

    async def _attachments(self, container: Json) -> tuple[Attachment, ...]:
        networks = container["NetworkSettings"]["Networks"] or {}
        joined = {name: one for name, one in sorted(networks.items()) if one["IPAddress"]}
        if any(one["NetworkID"] not in self._is_bridge for one in joined.values()):
            listed = await self._docker.networks.list()
            self._is_bridge = {one["Id"]: one["Driver"] == "bridge" for one in listed}
        return tuple(
            Attachment(name, one["IPAddress"], self._is_bridge.get(one["NetworkID"], False))
            for name, one in joined.items()
        )


@contextlib.contextmanager
def _failing_to(action: str) -> Iterator[None]:
    try:
        yield
    except TimeoutError as error:
        raise EngineError(f"cannot {action}: no answer in {_TIMEOUT.total} s") from error
    except (aiodocker.DockerError, aiohttp.ClientError, OSError) as error:
        said = getattr(error, "message", error)
        raise EngineError(f"cannot {action}: {str(said).strip()[:300]}") from error
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise EngineError(f"cannot {action}: the answer is not Docker's ({error!r})") from error
