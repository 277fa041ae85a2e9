"""The health topics of a selection, and a verdict as a row of a table."""

from holdshort.cli.common.selection import Selection
from holdshort.cli.common.terminal import (
    explanation,
    title,
    why,
)
from holdshort.client import Verdict
from holdshort.client.verdicts import OVERALL
from holdshort.contracts.health import (
    ComponentVerdict,
    GroupVerdict,
    OverallVerdict,
    ResourceVerdict,
)


def topics_of(selection: Selection) -> list[str]:
    return [selection.topic] if selection.topic else [f"resource.{key}" for key in selection.keys]


def verdict_row(verdict: Verdict) -> tuple[object, ...]:
    match verdict:
        case ResourceVerdict():
            origin = f" from {verdict.source}" if verdict.source else ""
            return title(verdict) + origin, verdict.state, why(verdict)
        case ComponentVerdict():
            name = f"component {verdict.name}"
        case GroupVerdict():
            name = f"group {verdict.name}"
        case OverallVerdict():
            name = OVERALL
    return name, verdict.state, explanation(verdict.reason, verdict.message)
