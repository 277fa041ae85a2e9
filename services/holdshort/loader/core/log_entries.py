"""The entries of a decision log, and the events that a bundle's log rules are asked about."""

import contextlib
from typing import Any

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from holdshort.contracts.records import DecisionEntry
from holdshort.loader.core import log_rules
from holdshort.loader.core.decision import UndecidedError, read_decision
from holdshort.loader.core.masking import masked_result


def encode(entry: DecisionEntry, document: bytes, result: bytes | Raw) -> bytes:
    """The entry with this input and result, which are JSON already. The result may be empty."""
    parts: dict[str, Any] = {"input": Raw(document), "result": Raw(result) if result else None}
    return msgspec.json.encode(replace(entry, **parts))


def query(entry: DecisionEntry, document: bytes, answer: bytes) -> bytes:
    """What the log rules are asked. `answer` is OPA's, and is empty if there was no decision."""
    result = msgspec.json.decode(answer, type=dict[str, Raw])["result"] if answer else b""
    return b'{"input":%b}' % encode(entry, document, result)


def masked_by_rules(entry: DecisionEntry, document: bytes, answer: bytes, masks: bytes) -> bytes:
    """Masks name the result as the policy gave it, so they come before it is put in our form.

    Raises ValueError or RecursionError.
    """
    event = {"input": msgspec.json.decode(document)}
    if answer:
        event["result"] = msgspec.json.decode(answer)["result"]
    for mask in log_rules.apply(log_rules.read_masks(masks), event):
        (entry.erased if mask.op == "remove" else entry.masked).append(mask.path)
    entry.input = event.get("input", {})
    with contextlib.suppress(UndecidedError):  # too little is left of it to be a decision
        entry.result = masked_result(read_decision(msgspec.json.encode(event)))
    return msgspec.json.encode(entry)
