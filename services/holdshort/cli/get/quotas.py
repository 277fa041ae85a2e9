"""`holdshort get quotas`"""

import asyncio

import msgspec

from holdshort.cli.common import queries
from holdshort.cli.common.options import DocumentFormat
from holdshort.cli.common.replicas import ask_every
from holdshort.cli.common.terminal import complain, say_json, say_table
from holdshort.cli.common.yaml_output import say_yaml
from holdshort.contracts import subjects
from holdshort.contracts.components import Component
from holdshort.contracts.keys import is_token
from holdshort.contracts.quotas import Quota, Quotas, QuotaUse
from holdshort.runtime.connection import Connection, connect
from holdshort.runtime.errors import RefusedError, UsageError
from holdshort.runtime.settings import CommonSettings

_ENFORCERS = (Component.INTAKE, Component.LOADER, Component.RULES_COMPILER, Component.BINDER)


def get(settings: CommonSettings, namespace: str | None, output: DocumentFormat) -> int:
    """Of one namespace, or of all that the credentials may see."""
    if namespace is not None and not is_token(namespace):
        raise UsageError(f"{namespace[:100]!r} is not a namespace")
    asked = namespace or queries.publishers_namespace(settings) or subjects.ALL_NAMESPACES
    answers = asyncio.run(_ask_all(settings, asked))
    uses = sorted(
        (use for answer in answers for use in answer or ()),
        key=lambda use: (use.namespace, list(Quota).index(use.quota)),
    )
    if output is DocumentFormat.JSON:
        say_json({"quotas": uses})
    elif output is not DocumentFormat.TEXT:
        say_yaml([{"quotas": msgspec.json.decode(msgspec.json.encode(uses))}])
    elif uses:
        say_table([("NAMESPACE", "QUOTA", "USED", "LIMIT", "SHARE"), *map(_row, uses)])
    elif None not in answers:
        complain("no namespace uses anything")
    return int(None in answers)


async def _ask_all(settings: CommonSettings, namespace: str) -> list[tuple[QuotaUse, ...] | None]:
    async with connect(
        settings.nats_url, settings.prefix, "command", settings.credentials
    ) as connection:
        return [await _ask(connection, component, namespace) for component in _ENFORCERS]


async def _ask(
    connection: Connection, component: str, namespace: str
) -> tuple[QuotaUse, ...] | None:
    subject = subjects.quotas(component, namespace)
    try:
        if component == Component.LOADER and namespace == subjects.ALL_NAMESPACES:
            answers = await ask_every(connection, component, subject)
        else:
            answers = [await connection.request(subject, b"")]
        uses = (use for one in answers for use in msgspec.json.decode(one, type=Quotas).quotas)
        # Where loaders run the same namespace, the one that uses most is given.
        largest = {(u.namespace, u.quota): u for u in sorted(uses, key=lambda use: use.used)}
        return tuple(largest.values())
    except RefusedError:
        complain(f"{component} does not answer, so its quotas are missing; is it running?")
    except msgspec.DecodeError:
        complain(f"{component} has too much to list; name a namespace")
    return None


def _row(use: QuotaUse) -> tuple[str, ...]:
    used = f"{use.used:,.1f}" if use.quota.endswith("-mib") else f"{use.used:,.0f}"
    share = f"{use.used / use.limit:.0%}" if use.limit else "-"
    return use.namespace, use.quota, used, f"{use.limit:,}", share
