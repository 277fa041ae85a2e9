"""Asks the health-aggregator for verdicts, and prints them."""

import asyncio

from holdshort.cli.common import listing, queries, stored
from holdshort.cli.common.options import Format
from holdshort.cli.common.selection import Selection
from holdshort.cli.common.terminal import (
    complain,
    explanation,
    resource_name,
    say,
    say_json,
    say_table,
    title,
)
from holdshort.cli.common.verdicts import topics_of, verdict_row
from holdshort.client import Verdict
from holdshort.client.verdicts import OVERALL, SILENCE, ask
from holdshort.contracts.health import (
    ComponentSummary,
    ComponentVerdict,
    Condition,
    GroupVerdict,
    OverallVerdict,
    ResourceVerdict,
    State,
)
from holdshort.contracts.keys import Key
from holdshort.contracts.kinds.binding import SERVICE_BINDING
from holdshort.contracts.kinds.operator_binding import OPERATOR_BINDING
from holdshort.runtime.connection import Connection
from holdshort.runtime.settings import CommonSettings


def status(settings: CommonSettings, selection: Selection, output: Format) -> int:
    verdicts = asyncio.run(_ask(settings, selection))
    if verdicts is None:
        complain(f"holdshort: {SILENCE}")
        return 1
    is_one = len(verdicts) == 1 and not selection.is_listing
    if output is Format.JSON:
        say_json(verdicts[0] if is_one else verdicts)
    elif is_one:
        _describe(verdicts[0])
    elif verdicts:
        say_table(map(verdict_row, verdicts))
    else:
        complain("no resources")
    return 0 if all(verdict.ready for verdict in verdicts) else 1


async def _ask(settings: CommonSettings, selection: Selection) -> list[Verdict] | None:
    if selection.is_listing:
        keys = await queries.ask(settings, listing.Known(selection.kind, selection.namespace))
        topics = [f"resource.{key}" for key in keys]
    else:
        topics = topics_of(selection) or [OVERALL]
    async with stored.connected(settings) as connection:
        found = await ask(connection, topics)
        if len(found) < len(topics):
            return None
        gone = [key for key in selection.keys if found[f"resource.{key}"].state is State.GONE]
        await _hint_at_namesakes(connection, gone)
    return [found[topic] for topic in topics]


async def _hint_at_namesakes(connection: Connection, gone: list[Key]) -> None:
    """`servicebinding` means the kind of servicebinding.io, and the user may mean the other."""
    bindings = (key for key in gone if key.kind == SERVICE_BINDING.token)
    others = (OPERATOR_BINDING.key(key.namespace, key.name) for key in bindings)
    by_topic = {f"resource.{key}": key for key in others}
    for topic, verdict in (await ask(connection, list(by_topic))).items():
        if verdict.state is not State.GONE:
            name = resource_name(by_topic[topic])
            complain(f"for the Service Binding Operator's binding, see holdshort status {name}")


def _describe(verdict: Verdict) -> None:
    sections: dict[str, list[tuple[object, ...]]]
    match verdict:
        case ResourceVerdict():
            _describe_resource(verdict)
            return
        case ComponentVerdict():
            sections = {
                "Instances": [
                    (name, one.state, explanation(one.reason, one.message))
                    for name, one in sorted(verdict.instances.items())
                ]
            }
        case GroupVerdict():
            sections = {"Components": _components(verdict.components)}
        case OverallVerdict():
            sections = {
                "Causes, and how much each holds back": [
                    (cause.count, title(cause), explanation(cause.reason, cause.message))
                    for cause in verdict.causes
                ],
                "Components": _components(verdict.components),
                "Resources": [(count, state, "") for state, count in verdict.resources.items()],
            }
    say_table([verdict_row(verdict)])
    for heading, rows in sections.items():
        if rows:
            say()
            say(heading)
            say_table(("", *row) for row in rows)


def _components(components: dict[str, ComponentSummary]) -> list[tuple[object, ...]]:
    return [
        (name + ("" if c.required else " (optional)"), c.state, explanation(c.reason, c.message))
        for name, c in sorted(components.items())
    ]


def _describe_resource(verdict: ResourceVerdict) -> None:
    say_table([(title(verdict), verdict.state)])
    cause = verdict.cause
    rows = {
        "revision": verdict.revision,
        "in effect": verdict.active_revision,
        "since": verdict.at,
        "reason": explanation(verdict.reason, verdict.message) or None,
        "cause": cause and f"{title(cause)}: {explanation(cause.reason, cause.message)}",
    }
    if verdict.source:
        rows["source"] = verdict.source
    say_table(("", label, value) for label, value in rows.items())
    # A lone condition of the whole resource says no more than the reason does.
    if len(verdict.conditions) > 1 or any(one.scope for one in verdict.conditions):
        say()
        say("Conditions")
        say_table(("", *_condition_row(one)) for one in verdict.conditions)


def _condition_row(one: Condition) -> tuple[object, ...]:
    return (
        one.state,
        f"{one.type}={one.status}",
        one.scope or None,
        explanation(one.reason, one.message),
    )
