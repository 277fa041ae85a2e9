"""The status of a route, with an entry for each parent of ours, and that of a PolicyBundle."""

from collections.abc import Mapping

from holdshort.contracts.health import ConditionType, Parent
from holdshort.contracts.keys import Key
from holdshort.contracts.kinds.gateway_api.gateway import GATEWAY
from holdshort.contracts.reasons.intake import IntakeReason
from holdshort.contracts.reasons.xds import XdsReason
from holdshort.kube.objects import Object, dig
from holdshort.kubernetes_source.core.conditions import (
    Finding,
    Findings,
    Judgement,
    false,
    first,
    merged,
    true,
)
from holdshort.kubernetes_source.core.provision import Fault

_ACCEPTED, _RESOLVED_REFS = ConditionType.ACCEPTED, ConditionType.RESOLVED_REFS


def route_status(
    key: Key,
    route: Object,
    parents: list[Object],
    controller: str,
    judged: Judgement,
    outages: Mapping[Key, Fault],
    now: str,
) -> Object:
    """Other controllers' entries stay, and so does the order, or two would reorder it for ever."""

    def entry(ref: Object, before: Object) -> Object:
        findings, generation = _findings(key, ref, judged, outages), route["metadata"]["generation"]
        conditions = merged(before.get("conditions"), findings, generation, now)
        return {"parentRef": ref, "controllerName": controller, "conditions": conditions}

    entries, missing = [], list(parents)
    for before in dig(route, "status", "parents") or ():
        if before["controllerName"] != controller:
            entries.append(before)
        elif before["parentRef"] in missing:
            missing.remove(before["parentRef"])
            entries.append(entry(before["parentRef"], before))
    return {"parents": [*entries, *(entry(ref, {}) for ref in missing)]}


def _findings(key: Key, ref: Object, judged: Judgement, outages: Mapping[Key, Fault]) -> Findings:
    namespace = ref.get("namespace") or key.namespace
    parent = Parent(GATEWAY.name, namespace, ref["name"], ref.get("sectionName"), ref.get("port"))
    problems = [one for one in judged.problems if one.parent in (None, parent)]
    accepted = resolved = None
    if rejection := judged.rejection:
        is_invalid = rejection.reason == IntakeReason.INVALID
        reason = XdsReason.UNSUPPORTED_VALUE if is_invalid else rejection.reason
        accepted = false(reason, rejection.message)
        resolved = Finding("Unknown", reason, "it was rejected before its references were resolved")
    elif judged.is_decided:
        accepted = first(problems, _ACCEPTED) or true(_ACCEPTED)
        resolved = first(problems, _RESOLVED_REFS) or true(_RESOLVED_REFS)
    healthy = judged.healthy(problems)
    outage = outages.get(gateway := GATEWAY.key(namespace, ref["name"]))
    if outage and healthy and (healthy.status == "True" or healthy.reason == XdsReason.NO_PROXY):
        healthy = false(XdsReason.NO_PROXY, f"the Gateway {gateway.path}: {outage.message}")
    return {_ACCEPTED: accepted, _RESOLVED_REFS: resolved, ConditionType.HEALTHY: healthy}


def bundle_status(bundle: Object, controller: str, judged: Judgement, now: str) -> Object:
    accepted = first(judged.problems, _ACCEPTED) or true(_ACCEPTED) if judged.verdict else None
    findings: Findings = {
        _ACCEPTED: accepted,
        ConditionType.HEALTHY: judged.healthy(judged.problems),
    }
    before, generation = dig(bundle, "status", "conditions"), bundle["metadata"]["generation"]
    return {"controllerName": controller, "conditions": merged(before, findings, generation, now)}
