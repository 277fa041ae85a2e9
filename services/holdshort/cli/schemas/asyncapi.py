"""`holdshort schemas`: describes the public subjects, from the types that the services use."""

import re
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal, NamedTuple, NewType

import msgspec
from msgspec import Struct

from holdshort.contracts import explanation, health, quotas, records, rules_query, subjects
from holdshort.contracts.kinds.base import Metadata
from holdshort.runtime.errors import StartupError
from holdshort.runtime.settings import CommonSettings

Schema = dict[str, Any]


class KubernetesDocument(Struct, rename="camel"):
    """A whole resource. Its other fields are those of its kind."""

    api_version: str
    kind: str
    metadata: Metadata = msgspec.field(default_factory=Metadata)


class UniversalDocument(Struct):
    """A whole resource in Kuma's universal form."""

    type: str
    name: str = ""
    mesh: str = ""


class Deletion(Struct, forbid_unknown_fields=True):
    deleted: Literal[True]


class Ack(Struct):
    """JetStream's answer. `seq` is the revision."""

    stream: str
    seq: int


Proxies = NewType("Proxies", list[records.ProxyStatus])
PageStart = NewType("PageStart", int)


class Channel(NamedTuple):
    """`action` is Holdshort's: it receives what users publish, and sends what they hear."""

    subject: str
    action: Literal["send", "receive"]
    summary: str
    messages: tuple[type, ...]
    replies: tuple[type, ...] = ()


_RESOURCE = "{kind}.{namespace}.{name}"
_PARAMETERS = {
    "kind": "The kind in lower case. One of a foreign group has _ and the group, dots as _.",
    "namespace": "The namespace, the mesh in Kuma's universal form, or _ for neither.",
    "name": "The name. A resource's may hold dots.",
    "component": "The program's name.",
    "instance": "Which copy of the program.",
}
_EVENT_HEADERS = {
    subjects.IF_REVISION_HEADER: "The event counts only while this revision is the accepted one.",
    subjects.BATCH_HEADER: "Events that give one id take effect together.",
    subjects.COMMIT_HEADER: "On a batch's last event: the number of its events.",
    subjects.SOURCE_HEADER: "The source that publishes the event, and then owns the resource.",
    subjects.SOURCE_VERSION_HEADER: "The source's own name for this content.",
    subjects.SOURCE_CREATED_HEADER: "A source's route's age, in whole seconds since 1970.",
    subjects.SOURCE_ERROR_HEADER: "Why the source wants the event rejected, percent-encoded.",
}
_VERDICTS: dict[str, tuple[str, type[Struct]]] = {
    "overall": (subjects.OVERALL, health.OverallVerdict),
    "component": (subjects.component_health("{name}"), health.ComponentVerdict),
    "group": (subjects.group_health("{name}"), health.GroupVerdict),
    "resource": (f"{subjects.HEALTH}.resource.{_RESOURCE}", health.ResourceVerdict),
}
CHANNELS = {
    "apply": Channel(
        f"{subjects.APPLY}.{_RESOURCE}",
        "receive",
        "A change event, as JSON or YAML.",
        (KubernetesDocument, UniversalDocument, Deletion),
        (Ack,),
    ),
    "report": Channel(
        f"{subjects.REPORT}.{{component}}.{{instance}}",
        "receive",
        "A program's own health. The state may be in any letter case.",
        (health.Report,),
    ),
    "readiness": Channel(
        f"{subjects.READINESS}.{{component}}.{{instance}}.{_RESOURCE}",
        "receive",
        "What one instance says of one resource. The state gone takes its word back.",
        (health.Readiness,),
    ),
    **{
        f"{name}Health": Channel(subject, "send", f"The {name} verdict, on change.", (verdict,))
        for name, (subject, verdict) in _VERDICTS.items()
    },
    **{
        f"{name}Query": Channel(
            subjects.query(subject), "receive", f"Asks for the {name} verdict.", (), (verdict,)
        )
        for name, (subject, verdict) in _VERDICTS.items()
    },
    "rulesQuery": Channel(
        subjects.RULES_QUERY,
        "receive",
        "Asks for the merged conf of a policy type, or for the proxies that a policy selects.",
        (rules_query.Query,),
        (rules_query.Answer, rules_query.Selection),
    ),
    "explainQuery": Channel(
        subjects.EXPLAIN_QUERY,
        "receive",
        "Asks which route a request would take, and how each link behind it stands.",
        (explanation.Question,),
        (explanation.Explanation,),
    ),
    "proxiesQuery": Channel(
        subjects.PROXIES_QUERY, "receive", "Asks for the connected Envoys.", (), (Proxies,)
    ),
    "watchesQuery": Channel(
        subjects.query("watches"),
        "receive",
        "Asks what the binder watches. The body is empty, or the last page's next.",
        (PageStart,),
        (records.WatchPage,),
    ),
    "quotasQuery": Channel(
        subjects.quotas("{component}", "{namespace}"),
        "receive",
        "Asks a service what a namespace, or _all, uses of its quotas.",
        (),
        (quotas.Quotas,),
    ),
    "decision": Channel(
        f"{subjects.DECISION}.{{namespace}}.{{name}}",
        "send",
        "A bundle's decision log, with spec.decisionLogs or in a dry run.",
        (records.DecisionEntry,),
    ),
}


def documents() -> dict[str, bytes]:
    """The AsyncAPI document and a JSON Schema for each message, by file name."""
    types = dict.fromkeys(t for one in CHANNELS.values() for t in (*one.messages, *one.replies))
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    made = {f"{t.__name__}.schema.json": dialect | msgspec.json.schema(t) for t in types}
    made["asyncapi.json"] = _asyncapi(list(types))
    return {name: msgspec.json.format(msgspec.json.encode(s)) + b"\n" for name, s in made.items()}


def write(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in documents().items():
            (folder / name).write_bytes(content)
    except OSError as error:
        raise StartupError(f"cannot write to {folder}: {error.strerror}") from error


def _asyncapi(types: list[type]) -> Schema:
    payloads, schemas = msgspec.json.schema_components(
        types, ref_template="#/components/schemas/{name}"
    )
    messages = {t.__name__: {"payload": p} for t, p in zip(types, payloads, strict=True)}
    headers = {n: {"type": "string", "description": text} for n, text in _EVENT_HEADERS.items()}
    schemas["EventHeaders"] = {"type": "object", "properties": headers}
    for event in CHANNELS["apply"].messages:
        messages[event.__name__]["headers"] = {"$ref": "#/components/schemas/EventHeaders"}
    channels: Schema = {}
    operations: Schema = {}
    for name, channel in CHANNELS.items():
        channels[name] = {
            "address": f"{CommonSettings().prefix}.{channel.subject}",
            "parameters": {
                parameter: {"description": _PARAMETERS[parameter]}
                for parameter in re.findall(r"\{(\w+)\}", channel.subject)
            },
            "messages": _references(channel.messages),
        }
        operations[name] = {
            "action": channel.action,
            "summary": channel.summary,
            "channel": {"$ref": f"#/channels/{name}"},
        }
        if channel.replies:
            channels[f"{name}Reply"] = {"address": None, "messages": _references(channel.replies)}
            operations[name]["reply"] = {"channel": {"$ref": f"#/channels/{name}Reply"}}
    return {
        "asyncapi": "3.0.0",
        "info": {
            "title": "Holdshort",
            "version": version("holdshort"),
            "description": "The public NATS subjects, under the default prefix.",
        },
        "defaultContentType": "application/json",
        "channels": channels,
        "operations": operations,
        "components": {"messages": messages, "schemas": schemas},
    }


def _references(types: tuple[type, ...]) -> Schema:
    return {t.__name__: {"$ref": f"#/components/messages/{t.__name__}"} for t in types}
