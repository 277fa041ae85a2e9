"""Services, endpoints and Secrets are read only where something names them."""

import json

import pytest
import trustme

from tests.support import documents
from tests.support.documents import https_listener, listener, rule, secret, tls_secret
from tests.support.gateway_api import attached, pods, unprobed
from tests.support.kubernetes import definition
from tests.support.kuma import timeout, to_service
from tests.support.user import key_of
from tests.support.waiting import eventually

pytestmark = pytest.mark.cluster


@pytest.fixture(autouse=True)
async def started(stack, source):
    source.launch()
    await stack.start("intake")
    await stack.ready("kubernetes-source")


async def endpoints_become(source, user, name, *expected):
    def matches(record):
        listed = record["document"]["endpoints"] if record else ()
        return record and tuple(one["addresses"][0] for one in listed) == expected

    await eventually(lambda: source.record(user, pods(name)), matches)


async def test_only_named_objects_cause_events(source, admin, user):
    certificate = tls_secret("edge", trustme.CA().issue_cert("shop.test"))
    gateway = source.gateway("edge", listener(80), https_listener(443, "edge"))
    named = certificate, unprobed("web"), pods("web", "192.0.2.1")
    await admin.apply(*named, gateway, attached("web"))
    await source.publishes(user, *named, gateway, attached("web"))
    await endpoints_become(source, user, "web", "192.0.2.1")

    events = await user.record(f"holdshort.apply.*.{admin.namespace}.*")
    await admin.apply(secret("other", a="b"), unprobed("other"), pods("other", "192.0.2.9"))
    await admin.apply(pods("web", "192.0.2.1", unready=["192.0.2.2"]))
    await admin.apply(pods("web", "192.0.2.2", unready=["192.0.2.1"]))
    await endpoints_become(source, user, "web", "192.0.2.2")
    assert [subject.split(".")[2] for subject, _ in events] == ["endpointslice"]

    await admin.delete(attached("web"))
    await source.removes(user, unprobed("web"))
    await source.removes(user, pods("web"))
    assert await source.record(user, certificate)


async def test_an_event_may_name_a_service_but_no_secret(source, admin, user):
    await admin.apply(unprobed("web"), pods("web", "192.0.2.1"), secret("key", a="b"))
    events = (
        documents.gateway("edge", https_listener(443, "key")),
        documents.bundle("leak", url="https://127.0.0.1/b", secretRef={"name": "key"}),
        documents.route("web", rule()),
    )
    await user.apply(*map(admin.placed, events))
    await source.publishes(user, *events)
    await endpoints_become(source, user, "web", "192.0.2.1")
    assert await source.record(user, secret("key")) is None

    published = await user.record(f"holdshort.apply.secret.{admin.namespace}.*")
    forged = admin.placed(events[1] | {"metadata": {"name": "forged", "namespace": "shop"}})
    as_source = {"Holdshort-Source": "kubernetes-source"}
    revision = await user.publish(key_of(forged), json.dumps(forged).encode(), as_source)
    await eventually(
        lambda: user.stored("accepted.checkpoint.latest"), lambda at: at["revision"] > revision
    )
    await source.removes(user, forged)
    assert published == []


async def test_a_deeply_nested_object_is_rejected_alone(source, admin, user):
    deep = documents.bundle("deep", url="https://127.0.0.1/b", x="here")
    body = json.dumps(admin.placed(deep)).replace('"here"', "[" * 2000 + "]" * 2000)
    path, headers = admin.path(deep).removesuffix("/deep"), {"Content-Type": "application/json"}
    async with admin.session.post(path, data=body, headers=headers) as answer:
        assert answer.status == 201
    await user.readiness_becomes("intake", admin.placed(deep), reason="Invalid")
    await admin.apply(gateway := source.gateway("edge", listener(80)))
    await source.publishes(user, gateway)
    async with admin.session.delete(admin.path(deep)) as answer:
        assert answer.status == 200


async def test_a_name_that_an_event_holds_is_taken_over_only_when_it_is_free(source, admin, user):
    await user.apply(own := admin.placed(documents.service("web", port=81)))
    await source.publishes(user, own)
    gateway = source.gateway("edge", listener(80))
    await admin.apply(unprobed("web"), pods("web", "192.0.2.1"), gateway, attached("web"))
    await user.readiness_becomes("intake", own, reason="OwnedElsewhere")
    assert "origin" not in await source.record(user, own)
    assert await source.record(user, pods("web")) is None

    await user.delete(own)
    await endpoints_become(source, user, "web", "192.0.2.1")
    await user.readiness_becomes("intake", own, state="ok", source="kubernetes-source")


async def test_a_route_says_that_a_rejected_event_has_its_name(source, admin, user):
    event = admin.placed(documents.misspelt(documents.route("web", rule(bundle="orders"))))
    await user.readiness_becomes("intake", event, revision=await user.apply(event))
    await admin.apply(source.gateway("edge", listener(80)), attached("web"))
    await source.says(attached("web"), "Accepted", "False", "OwnedElsewhere")
    await user.delete(event)
    await source.publishes(user, attached("web"))


async def test_a_kind_that_is_installed_later_is_followed(source, admin, user):
    kind = definition("MeshTimeout", "kuma.io")
    kind["spec"]["versions"][0]["name"] = "v1alpha1"
    await admin.apply(kind, policy := timeout("web", "shop", to_service("web"), "1s"))
    await source.publishes(user, policy)
    await admin.delete(kind)
    await source.removes(user, policy)
