"""Puts questions from flags or from standard input, and prints the answers."""

import asyncio
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import msgspec

from holdshort.admission.validation import suggestion
from holdshort.cli.common.options import Format
from holdshort.cli.common.terminal import complain, say, say_json, say_table
from holdshort.cli.rules.sources import Answerer, Ask
from holdshort.rules_compiler.core.resources import POLICY_TYPES
from holdshort.runtime.errors import UsageError

Answer = dict[str, Any]


@dataclass(frozen=True)
class Question:
    policy_type: str | None
    proxy: str
    to: str | None
    route: str | None
    policy: str | None
    mesh: str | None
    shadow: bool


def batch(source: Answerer) -> int:
    """A line that cannot be answered gets `{"error": ...}`, so answers stay in step."""

    async def answer_all() -> int:
        status = 0
        async with source as ask:
            # In a thread, so that the bus connection lives through a long silence.
            while line := await asyncio.to_thread(sys.stdin.buffer.readline):
                if line.strip():
                    answer = await ask(line)
                    status |= "error" in answer
                    say_json(answer, indent=-1)
        return status

    return asyncio.run(answer_all())


def show(source: Answerer, question: Question, output: Format) -> int:
    types = [_policy_type(question.policy_type)] if question.policy_type else POLICY_TYPES.values()

    async def ask_all() -> dict[str, Answer]:
        async with source as ask:
            return {name: await _ask(ask, name, question) for name in types}

    answers = asyncio.run(ask_all())
    first = next(iter(answers.values()))
    if error := next((answer["error"] for answer in answers.values() if "error" in answer), None):
        complain(f"holdshort: {error}")
        return 1
    if output is Format.JSON:
        matched = {name: answer for name, answer in answers.items() if answer.get("matched")}
        say_json(first if question.policy_type else matched)
    elif question.policy:
        _say_selection(first)
    else:
        rows = [row for name, answer in answers.items() for row in _rows(name, answer)]
        say_table([("TYPE", "FIELD", "VALUE", "SET BY"), *rows] if rows else [("no rules apply",)])
        if note := first.get("note"):
            complain(f"note: {note}")
    return 0


async def _ask(ask: Ask, policy_type: str, question: Question) -> Answer:
    query: Answer = {"policy_type": policy_type, "mesh": question.mesh, "shadow": question.shadow}
    if question.policy:
        return await ask(msgspec.json.encode(query | {"policy": _stored_name(question.policy)}))
    query["proxy"] = _stored_name(question.proxy)
    place = {"destination": _target(question.to) if question.to else {"kind": "Mesh"}}
    if question.route:
        place["route"] = _target(question.route)
    answer = await ask(msgspec.json.encode(query | place))
    if answer.get("matched") and answer["conf"] is None:
        # Some types have one conf for the whole proxy, whatever the destination.
        return answer | await ask(msgspec.json.encode(query))
    return answer


def _policy_type(word: str) -> str:
    if word.lower() not in POLICY_TYPES:
        hint = suggestion(word, POLICY_TYPES.values()) or ", such as MeshTimeout"
        raise UsageError(f"{word!r} is not a Kuma policy type{hint}")
    return POLICY_TYPES[word.lower()]


def _stored_name(path: str) -> str:
    namespace, _, name = path.rpartition("/")
    return f"{name}.{namespace}" if namespace else name


def _target(text: str) -> dict[str, str | None]:
    kind, _, path = text.rpartition("=")
    namespace, _, rest = path.rpartition("/")
    name, _, port = rest.partition(":")
    return {
        "kind": kind or "MeshService",
        "name": name,
        "namespace": namespace,
        "port": port or None,
    }


def _say_selection(answer: Answer) -> None:
    for name in answer["proxies"] or ["it selects no proxy"]:
        say(name)
    if more := answer["count"] - len(answer["proxies"]):
        say(f"and {more} more")


def _rows(policy_type: str, answer: Answer) -> Iterator[tuple[str, str, str, str]]:
    for field, setters in answer["set_by"].items():
        value = _at(answer["conf"], field) if isinstance(answer["conf"], dict) else answer["conf"]
        text = value if isinstance(value, str) else msgspec.json.encode(value).decode()
        yield policy_type, field, text, ", ".join(setters)


def _at(conf: Any, field: str) -> Any:
    """A key may itself hold dots."""
    if not isinstance(conf, dict) or field in conf:
        return conf[field] if isinstance(conf, dict) else None
    inner = (_at(conf[key], field[len(key) + 1 :]) for key in conf if field.startswith(f"{key}."))
    return next(inner, None)
