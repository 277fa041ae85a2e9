"""Answers `query.explain`. A service that stays silent only leaves its part of the answer out."""

import asyncio
import time
from collections import defaultdict
from typing import TypeVar

import msgspec
from msgspec import Struct

from holdshort.contracts import subjects
from holdshort.contracts.authz import MAX_DECISION_SECONDS
from holdshort.contracts.explanation import (
    CheckRequest,
    Explanation,
    ProxyLink,
    Question,
    Ruling,
    Setting,
)
from holdshort.contracts.health import ResourceVerdict
from holdshort.contracts.keys import Key
from holdshort.runtime.connection import Message
from holdshort.runtime.errors import BusError
from holdshort.runtime.service import Runtime
from holdshort.xds.core.explain.redaction import redact
from holdshort.xds.core.explain.request import RequestExplanation
from holdshort.xds.core.rollout.progress import AckStatus
from holdshort.xds.engine import Engine

A = TypeVar("A")

_ANSWER_SECONDS = 2


class _Origins(Struct):
    """Part of an answer on `query.rules`."""

    set_by: dict[str, list[str]] = {}


class Explainer:
    def __init__(self, runtime: Runtime, engine: Engine) -> None:
        self._bus = runtime.bus
        self._engine = engine

    async def answer(self, request: Message) -> Explanation:
        question = msgspec.json.decode(request.data, type=Question)
        namespace = request.subject.removeprefix(subjects.EXPLAIN_QUERY).removeprefix(".") or None
        explanation = RequestExplanation(
            self._engine.planner, question, self._proxies, time.time(), namespace
        )
        verdicts, ruling, _ = await asyncio.gather(
            self._verdicts(list({*explanation.dependencies, *explanation.observed.resources()})),
            self._ruling(explanation.check),
            self._attribute(explanation),
        )
        found = explanation.conclude(verdicts, ruling)
        if namespace:
            redact(found, namespace)
        return found

    def _proxies(self, gateway: Key, route: Key) -> tuple[AckStatus | None, list[ProxyLink]]:
        fleet, needed = self._engine.fleet, self._engine.progress.generation(route, gateway)
        links = (
            ProxyLink(proxy.peer, proxy.acknowledged is not None and proxy.acknowledged >= needed)
            for proxy in fleet.proxies(gateway)
        )
        return fleet.delivery(gateway), sorted(links)

    async def _verdicts(self, keys: list[Key]) -> dict[Key, ResourceVerdict]:
        asked = (subjects.query(subjects.resource_health(key)) for key in keys)
        answers = await asyncio.gather(*(self._ask(one, None, ResourceVerdict) for one in asked))
        return {key: answer for key, answer in zip(keys, answers, strict=True) if answer}

    async def _ruling(self, check: CheckRequest | None) -> Ruling | None:
        if check is None:
            return None
        ruling = await self._ask(subjects.DECISION_QUERY, check, Ruling, MAX_DECISION_SECONDS + 1)
        return ruling or Ruling(error="no loader answers; see holdshort status")

    async def _attribute(self, explanation: RequestExplanation) -> None:
        """Names the policies behind each field, which only the rules-compiler keeps."""

        async def attribute(key: Key, section: str, kind: str, settings: list[Setting]) -> None:
            service = {"name": key.name, "namespace": key.namespace, "port": section}
            query = {
                "policy_type": kind,
                "proxy": f"{explanation.gateway.name}.{explanation.gateway.namespace}",
                "destination": service if section else {"kind": "Mesh"},
            }
            origins = await self._ask(subjects.RULES_QUERY, query, _Origins) or _Origins()
            for setting in settings:
                setting.set_by = origins.set_by.get(setting.field, [])

        groups: dict[tuple[Key, str, str], list[Setting]] = defaultdict(list)
        for key, section, setting in explanation.settings:
            groups[key, section, setting.policy_type].append(setting)
        await asyncio.gather(*(attribute(*group, its) for group, its in groups.items()))

    async def _ask(
        self, subject: str, body: object, answer: type[A], seconds: float = _ANSWER_SECONDS
    ) -> A | None:
        if (connection := self._bus.connection) is None:
            return None
        try:
            data = await connection.request(subject, msgspec.json.encode(body), seconds)
            return msgspec.json.decode(data, type=answer)
        except (BusError, ValueError):
            return None
