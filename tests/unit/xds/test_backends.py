"""Which endpoints and which TLS a backend gets, from the documents alone."""

import json
import re

import msgspec
import pytest
import trustme

from holdshort.admission.documents import admit
from holdshort.admission.parsing import read_event
from holdshort.contracts.keys import Key
from holdshort.contracts.kinds.base import AdmissionConfig
from holdshort.contracts.kinds.gateway_api.gateway import implied_gateway
from holdshort.contracts.kinds.kuma import Dataplane
from holdshort.contracts.problems import InvalidError
from holdshort.contracts.records import Accepted
from holdshort.xds.core.ads.delta import DeltaStream
from holdshort.xds.core.ads.requests import DiscoveryRequest
from holdshort.xds.core.envoy import protos
from holdshort.xds.core.envoy.outbounds import encode
from holdshort.xds.core.envoy.resources import Type
from holdshort.xds.core.resolve.backend_tls import policy_conditions
from holdshort.xds.core.resolve.clusters import resolve_cluster
from holdshort.xds.core.resolve.inputs import Inputs
from holdshort.xds.core.resolve.outbounds import OutboundResolver
from holdshort.xds.core.resolve.subsets import mirror
from holdshort.xds.core.rollout.preview import preview
from tests.support.documents import core_endpoints, document, endpoints, route, rule, subset
from tests.support.kuma import dataplane, outbound
from tests.support.tls_backends import tls_policy

GATEWAY = Key("gateway", "default", "gateway")
PEM = trustme.CA().cert_pem.bytes().decode()
READY, GONE = {}, {"ready": False, "serving": False, "terminating": True}
TERMINATING = {"ready": False, "serving": True, "terminating": True}


def admitted(made):
    return admit(read_event(json.dumps(made).encode()), AdmissionConfig())


def web(*ports, **spec):
    return document("v1", "Service", "web", spec={"ports": ports or [{"port": 80}], **spec})


PORTS = web(*({"name": n, "port": p} for n, p in (("http", 80), ("a", 81), ("b", 82))))


class Planned:
    """The documents, oldest first, and a route to each of the ports 80 to 82 of `web`."""

    def __init__(self, *documents):
        self.inputs = Inputs(GATEWAY, implied_gateway(GATEWAY, 8080))
        pems = ("ca", PEM), ("empty", ""), ("huge", PEM * 200)
        maps = (document("v1", "ConfigMap", name, data={"ca.crt": pem}) for name, pem in pems)
        routes = (route(f"r{n}", rule(backend={"name": "web", "port": n})) for n in (80, 81, 82))
        records = {
            one.key: Accepted(one.kind.name, age, age, 0, json.loads(one.document))
            for age, one in enumerate(map(admitted, (*documents, *maps, *routes)), 1)
        }
        self._planner = preview(records, self.inputs)

    def route(self, port=80):
        return self._planner.routes[Key("httproute", "shop", f"r{port}")].plan.resolved

    def cluster(self, port=80):
        (key,) = self.route(port).clusters
        return resolve_cluster(key, GATEWAY, self.inputs)

    def tls(self, port):
        """The name of the policy in effect, `plain`, or the reason why nothing is sent."""
        if not self.route(port).clusters:
            return self.route(port).conditions[0].reason
        return tls.source.name if (tls := self.cluster(port).tls) else "plain"

    def faults(self, name):
        found = policy_conditions(Key("backendtlspolicy", "shop", name), self.inputs)
        return [f"{one.state} {one.type} {one.reason}" for one in found]


def part(family, *states):
    addresses = (f"192.0.2.{n}" if family == "IPv4" else f"2001:db8::{n}" for n in range(1, 9))
    made = endpoints("web", 8000) | {"addressType": family}
    made["metadata"]["name"] = family.lower()
    each = zip(addresses, states, strict=False)
    return made | {"endpoints": [{"addresses": [a], "conditions": state} for a, state in each]}


@pytest.mark.parametrize(
    ("families", "parts", "hosts", "state"),
    [
        (None, [part("IPv4", TERMINATING, READY)], ["192.0.2.2"], "ok"),
        (None, [part("IPv4", GONE, TERMINATING, {"ready": False})], ["192.0.2.2"], "warn"),
        (None, [part("IPv4", GONE)], [], "not_ready"),
        (None, [part("IPv6", READY), part("IPv4", READY)], ["192.0.2.1"], "ok"),
        (None, [part("IPv6", READY), part("IPv4", TERMINATING)], ["2001:db8::1"], "ok"),
        (["IPv6", "IPv4"], [part("IPv6", READY), part("IPv4", READY)], ["2001:db8::1"], "ok"),
        (["IPv4", "IPv6"], [part("IPv6", READY), part("IPv4", GONE)], [], "not_ready"),
        (["IPv4"], [part("IPv6", READY)], ["2001:db8::1"], "ok"),
    ],
)
def test_the_endpoints_that_get_traffic(families, parts, hosts, state):
    planned = Planned(*parts, web(ipFamilies=families))
    assert [host for host, _ in planned.cluster().endpoints] == hosts
    assert [one.state for one in planned.route().conditions] == ([] if state == "ok" else [state])


A, B, V6 = "192.0.2.8", "192.0.2.9", "2001:db8::8"


@pytest.mark.parametrize(
    ("subsets", "others", "expected"),
    [
        ([subset(1, A), subset(2, B)], [web()], [(A, 1), (B, 2)]),
        ([subset(1, A, not_ready=[B])], [web()], [(A, 1)]),
        ([subset(1, A, not_ready=[A])], [web()], []),
        ([subset(1, A, name="a"), subset(2, B, name="http")], [PORTS], [(B, 2)]),
        ([subset(1, A, name="http")], [web()], []),
        ([subset(1, V6, A)], [web()], [(A, 1)]),
        ([subset(1, V6, A)], [web(ipFamilies=["IPv6"])], [(V6, 1)]),
        ([subset(1, A)], [web(), part("IPv4", READY)], [("192.0.2.1", 8000)]),
        ([subset(1, A)], [web(), part("IPv4")], []),
    ],
)
def test_core_endpoints_serve_where_there_is_no_slice(subsets, others, expected):
    planned = Planned(*others, core_endpoints("web", *subsets))
    assert list(planned.cluster().endpoints) == expected
    reasons = [one.reason for one in planned.route().conditions]
    assert reasons == ([] if expected else ["NoEndpoints"])


@pytest.mark.parametrize(
    ("subsets", "count"),
    [
        ([subset(1, A) | {"notReadyAddresses": None, "ports": [{"port": 1, "name": None}]}], 1),
        (None, 0),
        ("text", 0),
        ([subset(0, A)], 0),
        ([subset(1, A, "db.example")], 0),
    ],
)
def test_endpoints_that_were_stored_unchecked_are_used_only_if_valid(subsets, count):
    stored = json.dumps(document("v1", "Endpoints", "web", subsets=subsets))
    assert len(mirror(msgspec.Raw(stored))) == count


@pytest.mark.parametrize(
    ("made", "field"),
    [
        (core_endpoints("web", subset(1, "db.example")), "subsets[0].addresses[0].ip"),
        (
            core_endpoints("web", subset(1, not_ready=["fe80::1%eth0"])),
            "subsets[0].notReadyAddresses[0].ip",
        ),
        (core_endpoints("web", subset(0, A)), "subsets[0].ports[0].port"),
        (core_endpoints("web", {"ports": [{"port": 1}, {"port": 2}]}), "subsets[0].ports[1].name"),
        (core_endpoints("web", {"adresses": []}), "subsets[0].adresses"),
        (web(ipFamilies=["ipv4"]), "spec.ipFamilies"),
        *(
            (web(type="ExternalName", externalName=host), "spec.externalName")
            for host in ("", "my_worker:80", "http://worker", "a..b", "-a", "a b", "é", "a\n")
        ),
        (part("IPv4", {"serving": "yes"}), r"conditions.serving"),
        (tls_policy("web", subjectAltNames=[{"type": "URI", "uri": "web"}]), "uri"),
    ],
)
def test_bad_fields_are_named(made, field):
    with pytest.raises(InvalidError, match=re.escape(field)):
        admitted(made)


def test_a_ports_policy_beats_the_services_and_the_oldest_beats_the_rest():
    planned = Planned(
        PORTS,
        tls_policy("whole", "web"),
        tls_policy("younger", "web"),
        tls_policy("port", "web:a"),
        tls_policy("both", "web:a", "web:b"),
        tls_policy("lost", "nothing"),
    )
    assert [planned.tls(port) for port in (80, 81, 82)] == ["whole", "port", "both"]
    assert planned.faults("whole") == planned.faults("port") == []
    assert planned.faults("younger") == ["error Accepted Conflicted"]
    assert planned.faults("both") == ["warn Accepted Conflicted"]
    assert planned.faults("lost") == ["error Accepted TargetNotFound"]


def refs(*names, kind="ConfigMap"):
    return {"caCertificateRefs": [{"kind": kind, "name": name} for name in names]}


BAD_REF, NO_CA = "error ResolvedRefs InvalidCACertificateRef", "error Accepted NoValidCACertificate"


@pytest.mark.parametrize(
    ("given", "faults"),
    [
        (refs("absent"), [BAD_REF, NO_CA]),
        (refs("empty"), [BAD_REF, NO_CA]),
        (refs("huge"), [BAD_REF, NO_CA]),
        (refs("ca", kind="Pod"), ["error ResolvedRefs InvalidKind", NO_CA]),
        ({"options": {"a": "b"}}, ["error Accepted UnsupportedValue"]),
        ({"wellKnownCACertificates": "example.com/own"}, ["error Accepted UnsupportedValue"]),
    ],
)
def test_a_broken_policy_closes_its_port_and_no_other_policy_stands_in(given, faults):
    planned = Planned(PORTS, tls_policy("broken", "web:a", **given), tls_policy("web"))
    assert planned.faults("broken") == faults
    assert [planned.tls(port) for port in (81, 82)] == ["BackendTLSInvalid", "web"]
    assert planned.route(81).conditions[0].cause.name == "broken"


def test_a_policy_serves_with_the_authorities_that_it_has():
    planned = Planned(web(), tls_policy("web", **refs("absent", "ca")))
    assert planned.faults("web") == ["warn ResolvedRefs InvalidCACertificateRef"]
    assert planned.cluster().tls.authorities == PEM.encode()


def test_a_misspelt_port_closes_those_that_it_may_mean():
    planned = Planned(PORTS, tls_policy("typo", "web:aa"), tls_policy("port", "web:b"))
    assert planned.faults("typo") == ["error Accepted TargetNotFound"]
    assert [planned.tls(port) for port in (80, 81, 82)] == ["plain", "BackendTLSInvalid", "port"]


def test_a_sidecar_follows_a_policy_only_where_it_speaks_http():
    def resolved(policy):
        made = dataplane("app", "shop", outbound=[outbound(n, "web", n) for n in (80, 81)])
        ports = {"name": "a", "port": 80, "appProtocol": "http"}, {"name": "b", "port": 81}
        one = admitted(made)
        found = OutboundResolver(Planned(web(*ports), policy).inputs).resolve(
            one.key, msgspec.json.decode(one.document, type=Dataplane)
        )
        encoded = {each.port: b"".join(r.encoded for r in encode(each)) for each in found.open}
        return {port: PEM.encode() in its for port, its in encoded.items()}, found.conditions

    assert resolved(tls_policy("web"))[0] == {80: True, 81: False}
    opened, conditions = resolved(tls_policy("web", **refs("absent")))
    assert (opened, conditions[0].reason) == ({81: False}, "BackendTLSInvalid")


EXTERNAL = {"type": "ExternalName", "externalName": "localhost"}
LOCAL = subset(80, "127.0.0.1")


@pytest.mark.parametrize(
    ("documents", "opened", "states"),
    [
        ([web(), core_endpoints("web", LOCAL)], [], ["error"]),
        ([web(**EXTERNAL)], [], ["error"]),
        ([web(), core_endpoints("web", LOCAL, subset(80, A))], [((A, 80),)], ["warn"]),
        ([web(), core_endpoints("web", subset(81, "127.0.0.1"))], [(("127.0.0.1", 81),)], []),
    ],
)
def test_a_sidecar_is_kept_from_a_reserved_port(documents, opened, states):
    inputs = Planned(*documents).inputs
    inputs.reserve_port(80)
    one = admitted(dataplane("app", "shop", outbound=[outbound(10001, "web")]))
    made = msgspec.json.decode(one.document, type=Dataplane)
    found = OutboundResolver(inputs).resolve(one.key, made)
    assert [each.cluster.endpoints for each in found.open] == opened
    assert [(c.state, c.reason) for c in found.conditions] == [(s, "ReservedPort") for s in states]


def test_a_proxy_that_returns_is_told_of_a_secret_that_went_while_its_cluster_warmed():
    fields = {"type_url": protos.type_url(Type.SECRET), "resource_names_subscribe": ["shop/own"]}
    stream = DeltaStream()
    request = protos.encode("service.discovery.v3.DeltaDiscoveryRequest", fields)
    stream.receive(DiscoveryRequest.decode(request))
    stream.release([Type.SECRET], {})
    kind = protos.message("service.discovery.v3.DeltaDiscoveryResponse")
    assert [kind.FromString(one).removed_resources for one in stream.responses()] == [["shop/own"]]
