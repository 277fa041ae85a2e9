"""Speaks to the health-aggregator as any program may."""

import json

from tests.support.waiting import eventually


async def report(user, component, state="ok", instance="a", ttl=0, **fields):
    body = json.dumps({"state": state, "ttl": ttl, **fields}).encode()
    await eventually(lambda: user.request(f"holdshort.report.{component}.{instance}", body))


async def say(user, component, key, state="ok", instance="a", **fields):
    body = json.dumps({"state": state, **fields}).encode()
    subject = f"holdshort.readiness.{component}.{instance}.{key}"
    await eventually(lambda: user.request(subject, body))


async def report_for(user, *components):
    for component in components:
        await report(user, component)


def on(key, role="waits"):
    kind, namespace, name = key.split(".", 2)
    return {"kind": kind, "namespace": namespace, "name": name, "role": role}
