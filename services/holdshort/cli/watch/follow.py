"""Prints verdicts as they change."""

import asyncio
import contextlib

from holdshort.cli.common import listing, queries, stored
from holdshort.cli.common.options import Format
from holdshort.cli.common.selection import Selection
from holdshort.cli.common.terminal import say_json, say_table
from holdshort.cli.common.verdicts import topics_of, verdict_row
from holdshort.client import Client
from holdshort.client.verdicts import OVERALL
from holdshort.runtime.settings import CommonSettings


def print_changes(settings: CommonSettings, selection: Selection, output: Format) -> None:
    async def follow() -> None:
        topics = topics_of(selection) or [OVERALL, "component.*", "group.*", "resource.>"]
        # A bus that is away at the start is an error. Later outages are waited out.
        async with stored.connected(settings):
            if selection.is_listing:
                kind, namespace = selection.kind, selection.namespace
                known = await queries.ask(settings, listing.Known(kind, namespace))
                topics = [
                    f"resource.{kind or '*'}.{namespace or '*'}.>",
                    *(f"resource.{key}" for key in known),
                ]
        async for verdict in Client(settings.nats_url, settings.prefix).verdicts(*topics):
            if output is Format.JSON:
                say_json(verdict, indent=-1)
            else:
                say_table([(verdict.at, *verdict_row(verdict))])

    with contextlib.suppress(KeyboardInterrupt):
        asyncio.run(follow())
