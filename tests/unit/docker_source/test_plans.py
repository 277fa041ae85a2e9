"""From labels and states to documents, and what intake makes of those."""

import random

import msgspec
import pytest

from holdshort.admission.events import admit_event
from holdshort.contracts.keys import Key
from holdshort.contracts.kinds.base import AdmissionConfig
from holdshort.contracts.kinds.catalog import ROUTE_KINDS
from holdshort.docker_source.core import documents, labels
from holdshort.docker_source.core.addresses import Reach
from holdshort.docker_source.core.containers import Attachment, Container
from holdshort.docker_source.core.plans import make_plans, route_key
from holdshort.intake.core import closures

WEB = Key("service", "shop", "web")


def container(number=1, project="shop", status="running", others=None, **ours):
    given = {f"holdshort.dev/{k}": v for k, v in ({"port": "80"} | ours).items() if v is not None}
    given |= {labels.PROJECT: project, "com.docker.compose.service": "web"} | (others or {})
    name, attached = f"{project}-web-{number}", (Attachment("front", f"10.0.0.{number}", True),)
    return Container(name, labels.read(name, given), number, status, attachments=attached)


def plans(*containers, taken=(), earlier=None):
    return make_plans(containers, Reach(), lambda key: key.kind in taken, earlier or {})


def closed(key, plan):
    """What intake closes. It is the same for a new route as over an earlier revision."""
    if not plan.paths:
        return None
    body, kind = msgspec.json.encode(documents.route(key, plan)), ROUTE_KINDS["httproute"]
    new, edit = (read(kind, body, 1) for read in (closures.of_new_route, closures.of_edit))
    assert new == edit
    return closures.summary(new)


def test_names_come_from_labels_then_from_compose_then_from_the_container():
    def named(name, given):
        return labels.read(name, {"holdshort.dev/port": "80"} | given).service.path

    compose = {labels.PROJECT: "my_shop", "com.docker.compose.service": "Web_UI"}
    assert named("happy_turing", {}) == "default/happy-turing"
    assert named("x", compose) == "my-shop/web-ui"
    chosen = {"holdshort.dev/namespace": "bank", "holdshort.dev/service": "api"}
    assert named("x", compose | chosen) == "bank/api"


@pytest.mark.parametrize(
    ("given", "label", "closes"),
    [
        ({"host": "a.test", "bundel": "staff"}, "holdshort.dev/bundel", "/ on a.test"),
        ({"host": "a.test", "bundle": ""}, "holdshort.dev/bundle", "/ on a.test"),
        ({"host": "a.test", "colour": "red"}, "holdshort.dev/colour", "/ on a.test"),
        ({"host": "a.test", "port": "80/tcp"}, "holdshort.dev/port", "/ on a.test"),
        ({"host": "a.test", "port": None}, "holdshort.dev/port", "/ on a.test"),
        ({"hots": "a.test", "path": "/x"}, "holdshort.dev/hots", "/x on a.test"),
        ({"host": "a.test", "pathprefix": "/x"}, "holdshort.dev/pathprefix", "/x on a.test"),
        ({"host": "https://a.test:443/ b.test"}, "holdshort.dev/host", "/ on a.test, b.test"),
        ({"path": "/admin/*"}, "holdshort.dev/path", "/admin on any host"),
        ({"path": "admin//x"}, "holdshort.dev/path", "/admin/x on any host"),
        ({"path": "/x", "others": {"holdshort.bundle": "b"}}, "holdshort.bundle", "/x on any host"),
        ({"path": "/x", "others": {"Holdshort.io/Bundle": "b"}}, "io/Bundle", "/x on any host"),
        # These name no request, and closing all would take other projects'.
        ({"host": "", "path": "/x"}, "holdshort.dev/host", None),
        ({"path": '"/admin"'}, "holdshort.dev/path", "/admin on any host"),
        ({"path": "/api,/admin"}, "holdshort.dev/path", "/admin, /api on any host"),
        ({"path": "/api /admin"}, "holdshort.dev/path", "/admin, /api on any host"),
        ({"host": "'a.test'", "path": "/x"}, "holdshort.dev/host", "/x on a.test"),
        ({"path": "*"}, "holdshort.dev/path", None),
        ({"bundle": "staff"}, "holdshort.dev/bundle", None),
    ],
)
def test_a_faulty_label_is_named_and_closes_what_it_was_meant_for(given, label, closes):
    plan = plans(container(**given))[WEB]
    assert "shop-web-1" in plan.fault
    assert label in plan.fault
    assert (closed(WEB, plan), plan.addresses) == (closes, ())


def test_replicas_must_agree_but_for_those_that_are_left_over():
    old, new = container(1, host="a.test", bundle="staff"), container(2, host="b.test")
    plan = plans(old, new)[WEB]
    assert "shop-web-1 and shop-web-2 differ in the label holdshort.dev/host" in plan.fault
    assert (closed(WEB, plan), plan.addresses) == ("/ on a.test", ())
    assert plans(old, new._replace(status="created"))[WEB].fault

    plan = plans(old._replace(status="exited"), new)[WEB]
    assert (plan.fault, plan.hosts, plan.addresses) == (None, ("b.test",), ("10.0.0.2",))
    assert not plans(container(1, host="a.test,b.test"), container(2, host="B.test, a.test"))[
        WEB
    ].fault


@pytest.mark.parametrize(
    "given", [{"host": "b.test"}, {"host": "a.test", "x": "y"}, {"service": "Web"}]
)
def test_another_project_may_join_a_service_and_cannot_close_it(given):
    own, joined = (
        container(2, host="a.test"),
        container(3, "green", namespace="shop", host="a.test"),
    )
    found = plans(container(1, "copy", namespace="shop", **given), own, joined)
    assert found.pop(WEB) == plans(own, joined)[WEB]
    assert plans(own, joined)[WEB].addresses == ("10.0.0.2", "10.0.0.3")
    ((key, plan),) = found.items()
    assert "copy-web-1" in plan.fault
    assert closed(key, plan) in (None, "/ on b.test")


@pytest.mark.parametrize("given", [{"port": "81"}, {"service": "Web"}])
def test_a_faulty_container_that_is_named_like_a_service_does_not_close_it(given):
    own = container(1, host="a.test")
    written = {labels.PROJECT: "other", "holdshort.dev/namespace": "shop"}
    written |= {f"holdshort.dev/{name}": value for name, value in given.items()}
    found = plans(own, Container("web", labels.read("web", written), 2, "running"))
    assert found.pop(WEB) == plans(own)[WEB]
    assert [bool(plan.fault) for plan in found.values()] == [True]


def test_a_service_keeps_its_owner_while_that_is_recreated_or_lingers():
    def blue(number):
        return container(number, "blue", namespace="shop", path="/admin", bundle="staff")

    public = container(2, "other", namespace="shop", path="/admin")
    first = plans(blue(1), public)
    assert plans(public, blue(3), earlier=first)[WEB].bundle == "staff"
    assert WEB not in plans(public, earlier=first)
    assert plans(public)[WEB].addresses == ("10.0.0.2",)

    green = container(4, "green", namespace="shop", path="/admin", bundle="staff")
    assert plans(green, public, earlier=first)[WEB].owner == green


def test_a_container_does_not_mix_with_a_resource_that_is_anothers():
    public, protected = container(host="a.test"), container(host="a.test", bundle="staff")
    assert plans(public, taken=["httproute"])[WEB].addresses
    for one, kind in ((public, "service"), (protected, "httproute")):
        plan = plans(one, taken=[kind])[WEB]
        assert "is not the docker-source's" in plan.fault
        assert not plan.addresses


def test_a_route_succeeds_another_only_if_it_opens_nothing():
    public, protected, faulty, other = (
        plans(container(host="a.test", **given))[WEB]
        for given in ({}, {"bundle": "staff"}, {"bundel": "staff"}, {"path": "/x"})
    )
    assert all(protected.succeeds(one) for one in (public, protected, faulty))
    assert not any(public.succeeds(one) for one in (protected, faulty, other))
    assert not faulty.succeeds(public)


@pytest.mark.parametrize(
    ("reach", "on_networks", "on_the_host"),
    [
        (Reach(), "10.0.1.2", "127.0.0.1"),
        (Reach(("other", "front", "back")), "10.0.2.2", None),
        (Reach(("other",), "172.17.0.1"), None, "172.17.0.1"),
    ],
)
def test_the_address_is_one_that_envoy_reaches(reach, on_networks, on_the_host):
    attached = (
        Attachment("a-macvlan", "10.0.0.2", False),
        Attachment("back", "10.0.1.2", True),
        Attachment("front", "10.0.2.2", True),
    )
    assert reach.address_of(container()._replace(attachments=attached)) == on_networks
    assert reach.address_of(container()._replace(attachments=(), is_on_host=True)) == on_the_host


def test_a_replica_without_an_address_is_a_warning():
    plan = plans(container(1), container(2)._replace(attachments=()))[WEB]
    assert (plan.addresses, plan.notice.state) == (("10.0.0.1",), "warn")
    assert "shop-web-2 has no IPv4 address" in plan.notice.message


@pytest.mark.parametrize(
    ("stop_signal", "sent", "status"),
    [
        ("", {"15": 11}, "stopping"),
        ("", {"15": 9, "1": 11, "3": 11}, "running"),
        ("SIGQUIT", {"3": 11}, "stopping"),
        ("winch", {"28": 11}, "stopping"),
        ("2", {"2": 11}, "stopping"),
        ("SIGRTMIN+3", {"37": 11}, "stopping"),
        ("unheard of", {"9": 11}, "stopping"),
    ],
)
def test_only_a_signal_to_stop_this_run_withdraws_a_container(stop_signal, sent, status):
    assert container()._replace(started_at=10, stop_signal=stop_signal).after(sent).status == status


def test_any_labels_give_valid_documents_or_a_fault_that_intake_can_close():
    chance = random.Random(15)
    names = ["port", "host", "path", "bundle", "service", "namespace", "hots", "paths", "bundel"]
    pieces = [*"/.*,:;%_- \né\x00Aa1", "a.test", "/api", "..", "80", "%2f", "x" * 300]
    sound = {"host": "a.test", "path": "/api", "bundle": "staff"}
    outcomes = set()
    for _ in range(1500):
        given = {name: value for name, value in sound.items() if chance.random() < 0.6}
        for name in chance.sample(names, chance.randint(0, 2)):
            given[name] = "".join(chance.choices(pieces, k=chance.randint(0, 5)))
        project = "".join(chance.choices(pieces, k=2))
        ((key, plan),) = plans(container(project=project, **given)).items()
        made = {documents.slice_key(key): documents.endpoint_slice(key, plan)}
        if plan.fault:
            assert closed(key, plan) or not plan.paths
        else:
            assert plan.bundle == given.get("bundle")
            assert bool(plan.paths) == bool(given.keys() & sound.keys())
            made[key] = documents.service(key, plan)
            made |= {route_key(key): documents.route(key, plan)} if plan.paths else {}
        for its_key, document in made.items():
            assert admit_event(its_key, msgspec.json.encode(document), {}, 0, AdmissionConfig())
        outcomes.add((bool(plan.fault), bool(plan.paths)))
    assert len(outcomes) == 4
