"""Traces, metrics and schemas, against all six services and a real Envoy."""

import json
import re
import secrets
from pathlib import Path

import jsonschema
import pytest
import trustme
import yaml
from aiohttp import web
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families

from holdshort.cli.schemas import asyncapi
from holdshort.contracts.components import Component
from holdshort.runtime.settings import loopback
from holdshort.runtime.web import serving
from tests.support.bindings import binding, deployment
from tests.support.documents import (
    bundle,
    endpoints,
    gateway,
    https_listener,
    route,
    rule,
    secret,
    service,
    tls_secret,
)
from tests.support.envoy import Envoy
from tests.support.kuma import MESH, timeout
from tests.support.loader import Loader
from tests.support.ports import free_port
from tests.support.user import key_of
from tests.support.waiting import eventually

ROOT = Path(__file__).parents[3]
TRACE, CALLER = secrets.token_hex(16), secrets.token_hex(8)
TRACED = {"traceparent": f"00-{TRACE}-{CALLER}-01"}
MESSAGES = {
    "health.overall": "OverallVerdict",
    "health.component.*": "ComponentVerdict",
    "health.resource.>": "ResourceVerdict",
    "readiness.>": "Readiness",
    "report.xds.*": "Report",
    "apply.service.>": "KubernetesDocument",
    "decision.>": "DecisionEntry",
}


@pytest.fixture
async def collector():
    """An OTLP receiver. Gives the variables that point at it, and the spans of TRACE by id."""
    spans = {}

    async def receive(request):
        for source in ExportTraceServiceRequest.FromString(await request.read()).resource_spans:
            for span in (span for scope in source.scope_spans for span in scope.spans):
                if span.trace_id.hex() == TRACE:
                    attributes = (*source.resource.attributes, *span.attributes)
                    found = {one.key: one.value.string_value for one in attributes}
                    spans[span.span_id.hex()] = found | {
                        "name": span.name,
                        "parent": span.parent_span_id.hex(),
                    }
        return web.Response(content_type="application/x-protobuf")

    app, address = web.Application(), loopback(free_port())
    app.add_routes([web.post("/v1/traces", receive)])
    async with serving(app, address):
        yield {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{address}"}, spans


def ancestry(spans, span):
    """The services that a span's trace came through, from the caller's own span on."""
    services = [span["service.name"]]
    while span["parent"] != CALLER:
        if (span := spans.get(span["parent"])) is None:
            return None
        services.insert(0, span["service.name"])
    return list(dict.fromkeys(services))


async def samples(stack, *services):
    texts = [(await stack.probe(name, "/metrics"))[1] for name in services]
    return [s for text in texts for f in text_string_to_metric_families(text) for s in f.samples]


async def test_a_change_is_traced_measured_and_described(stack, user, collector, backend):
    variables, spans = collector
    seen = {name: await user.record(f"holdshort.{subject}") for subject, name in MESSAGES.items()}
    await stack.start(*Component, env=variables | {"OTEL_BSP_SCHEDULE_DELAY": "50"})
    envoy = await Envoy.start(stack)
    await user.apply(service("web"), endpoints("web", backend.port), deployment())
    await user.apply(
        secret("db", type="postgresql"), tls_secret("tls", trustme.CA().issue_cert("a"))
    )
    await user.apply(gateway("edge", https_listener(free_port(), "tls")))
    await user.publish("httproute.shop.bad", b"nonsense", TRACED)

    policy = {"policy.rego": "package envoy.authz\nallow := true\n"}
    owners = {
        "loader": bundle("orders", preload=True, decisionLogs=True, files=policy),
        "binder": binding(),
        "rules-compiler": timeout("slow", "kuma-system", MESH, "5s"),
        "xds": route("traced", rule("/traced")),
    }
    for document in owners.values():
        await user.publish(key_of(document), json.dumps(document).encode(), TRACED)
        await user.verdict_becomes(document, state="ok")

    def ways_to_ok():
        ends = [span for span in spans.values() if span.get("holdshort.state") == "ok"]
        return {end["holdshort.resource"]: ancestry(spans, end) for end in ends}

    expected = {key_of(d): ["intake", owner, "health-aggregator"] for owner, d in owners.items()}
    await eventually(ways_to_ok, lambda ways: expected.items() <= ways.items())
    assert await envoy.status("/traced") != 404
    assert await Loader(stack, user).status("orders") == 200

    traced = key_of(owners["xds"])
    revision = (await user.verdict(traced))["revision"]
    await user.publish(traced, b'{"deleted": true}', TRACED)
    await eventually(lambda: "gone" in [span.get("holdshort.state") for span in spans.values()])
    ((ack_id, ack),) = [(i, span) for i, span in spans.items() if span["name"] == "acknowledged"]
    assert (ack["holdshort.resource"], ack["holdshort.revision"]) == (traced, str(revision))
    assert ancestry(spans, ack) == ["intake", "xds"]
    after_the_ack = [s["holdshort.state"] for s in spans.values() if s["parent"] == ack_id]
    assert after_the_ack in (["ok"], ["not_ready", "ok"])  # it may have awaited the first probe
    lines = map(json.loads, stack.log("intake").splitlines())
    assert [line["trace_id"] for line in lines if "rejected" in line["message"]] == [TRACE]

    await user.request("holdshort.report.cache.a", b"nonsense")
    await user.apply(route("other"))
    wanted = set(re.findall(r"holdshort_\w+", _alert_expressions())) | {"holdshort_watch_open"}

    async def missing():
        return wanted - {one.name for one in await samples(stack, *Component)}

    await eventually(missing, lambda names: not names)
    found = await samples(stack, *Component)
    timed = {s.labels["owner"] for s in found if s.name == "holdshort_propagation_seconds_count"}
    assert "xds" in timed
    assert not [one for one in found if "traced" in str(one.labels)]

    for name, subject in {"Proxies": "proxies", "WatchPage": "watches"}.items():
        seen[name] = [(subject, await user.request(f"holdshort.query.{subject}"))]
    for name, messages in seen.items():
        schema = json.loads(asyncapi.documents()[f"{name}.schema.json"])
        validator = jsonschema.Draft202012Validator(schema)
        assert messages, name
        for _, body in messages:
            validator.validate(body)


def _alert_expressions():
    (group,) = yaml.safe_load((ROOT / "deploy/alerts.yaml").read_text())["groups"]
    return " ".join(alert["expr"] for alert in group["rules"])


async def test_spans_that_wait_to_be_sent_go_out_when_a_service_stops(stack, user, collector):
    variables, spans = collector
    await stack.start("intake", env=variables | {"OTEL_BSP_SCHEDULE_DELAY": "600000"})
    await user.publish("service.shop.web", json.dumps(service("web")).encode(), TRACED)
    await user.readiness_becomes("intake", service("web"), state="ok")
    await stack.stop("intake")
    assert [span["parent"] for span in await eventually(lambda: list(spans.values()))] == [CALLER]


async def test_an_absent_collector_holds_up_neither_work_nor_the_exit(stack, user):
    patient = {"OTEL_EXPORTER_OTLP_TIMEOUT": "600", "OTEL_BSP_SCHEDULE_DELAY": "10"}
    nowhere = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{free_port()}"}
    await stack.start("intake", env=patient | nowhere)
    for name in ("a", "b"):
        await user.apply(service(name))
        await user.readiness_becomes("intake", service(name), state="ok")
    await stack.stop("intake")
    assert stack.processes["intake"].process.returncode == 0  # and so was not killed
