import copy
import json
import random

import pytest

from holdshort.admission.composer import MAX_PROBLEMS
from holdshort.admission.documents import MAX_DOCUMENT_BYTES, admit, is_deletion
from holdshort.admission.parsing import read_event
from holdshort.contracts.keys import Key
from holdshort.contracts.kinds.base import AdmissionConfig
from holdshort.contracts.problems import InvalidError
from tests.support.bindings import binding
from tests.support.documents import bundle, document, endpoints, route, rule, secret, service
from tests.support.kuma import MESH, dataplane, timeout


def admitted(given, subject=None):
    text = given if isinstance(given, str) else json.dumps(given)
    return admit(read_event(text.encode()), AdmissionConfig(), subject and Key.parse(subject))


def problems(given, subject=None):
    with pytest.raises(InvalidError) as refusal:
        admitted(given, subject)
    return list(map(str, refusal.value.problems))


class TestIdentity:
    @pytest.mark.parametrize(
        ("given", "subject", "key"),
        [
            (service("web", namespace=None), None, "service.default.web"),
            ({"apiVersion": "v1", "kind": "Secret"}, "secret.shop.a.b", "secret.shop.a.b"),
            (document("v1", "Namespace", "shop", "ignored"), None, "namespace._.shop"),
            (document("example.com/v1", "Db", "a"), None, "db_example_com.shop.a"),
            (
                document("example.com/v1", "Db", "a", None),
                "db_example_com._.a",
                "db_example_com._.a",
            ),
            ({"type": "Mesh", "name": "blue"}, None, "mesh._.blue"),
        ],
    )
    def test_what_is_missing_is_filled_in(self, given, subject, key):
        result = admitted(given, subject)
        assert str(result.key) == key
        assert admitted(result.document.decode(), key).document == result.document

    @pytest.mark.parametrize(
        ("given", "subject", "problem"),
        [
            (service("web"), "service.shop.api", "metadata.name: contradicts the subject"),
            (service("web"), "service.bank.web", "metadata.namespace: contradicts the subject"),
            (service("web"), "secret.shop.web", "kind: a Service belongs on apply.service"),
            (service("web", None), "service._.web", "metadata.namespace: must be"),
            (service("../etc"), None, "metadata.name: must be"),
            (service("web\n"), None, "metadata.name: must be"),
            (document("v1", "Servise", "web"), None, "did you mean Service?"),
            (document("v1", "HTTPRoute", "web"), None, "apiVersion: must be gateway.networking"),
            (service("web") | {"deleted": True}, None, "and nothing else"),
            ("apiVersion:\u00a0v1", None, "no-break spaces"),
        ],
    )
    def test_a_doubtful_identity_is_refused(self, given, subject, problem):
        assert problem in problems(given, subject)[0]

    @pytest.mark.parametrize("body", ['{"deleted": 1}', '{"deleted": "true"}', "deleted: false"])
    def test_only_the_marker_itself_deletes(self, body):
        assert is_deletion(read_event(b'{"deleted": true}'))
        assert not is_deletion(read_event(body.encode()))


class TestShape:
    def test_every_problem_is_given_with_its_path(self):
        broken = route("web", rule(filtres=[]), rule(backend={"port": 0}), hostnames="a.example")
        assert sorted(problems(broken)) == [
            "spec.hostnames: must be a list",
            "spec.rules[0].filtres: unknown or unsupported field; did you mean filters?",
            "spec.rules[1].backendRefs[0].name: is required",
            "spec.rules[1].backendRefs[0].port: must be a port from 1 to 65535",
        ]

    @pytest.mark.parametrize(("port", "end"), [("80", "quotes"), (80.0, "point"), ("x", "65535")])
    def test_a_wrong_spelling_is_told_from_a_wrong_value(self, port, end):
        assert problems(service("web", port=port))[0].endswith(end)

    def test_unquoted_text_keeps_its_spelling_and_null_is_absence(self):
        text = (
            "{apiVersion: v1, kind: Secret, metadata: {name: 7, labels: ~}, stringData: {v: 1.10}}"
        )
        stored = json.loads(admitted(text).document)
        assert stored["metadata"] == {"name": "7", "namespace": "default"}
        assert stored["stringData"] == {"v": "1.10"}

    def test_what_kubectl_adds_is_accepted_and_not_kept(self):
        exported = route("web") | {"status": {"parents": []}}
        last_applied = {"kubectl.kubernetes.io/last-applied-configuration": "hunter2"}
        exported["metadata"] |= {"uid": "1", "managedFields": [{}], "annotations": last_applied}
        stored = admitted(exported).document
        assert not any(word in stored for word in (b"status", b"managedFields", b"hunter2"))

    def test_no_problem_repeats_a_secret(self):
        for fields in ({"data": {"a": "hunter2!"}}, {"stringData": {"a": ["hunter2"]}}):
            assert "hunter2" not in str(problems(document("v1", "Secret", "db", **fields)))

    def test_size_and_the_number_of_problems_are_bounded(self):
        assert "the limit is" in problems(secret("db", a="x" * MAX_DOCUMENT_BYTES))[0]
        assert len(problems(route("web", **{f"x{n}": 1 for n in range(500)}))) == MAX_PROBLEMS


def places(value):
    for step in list(value) if isinstance(value, dict) else range(len(value)):
        yield value, step
        if isinstance(value[step], dict | list):
            yield from places(value[step])


@pytest.mark.parametrize(
    "sound",
    [
        route("web", rule(bundle="orders"), hostnames=["a.example"], parentRefs=[{"name": "g"}]),
        bundle("orders", url="http://bundles.example/a.tar.gz", pollInterval="5s"),
        service("web"),
        endpoints("web", 80),
        secret("db", a="b"),
        binding(),
        dataplane("web"),
        timeout("slow", "shop", MESH, "5s"),
        timeout("slow", None, MESH, "5s"),
    ],
    ids=lambda sound: sound.get("kind") or f"universal {sound['type']}",
)
def test_a_damaged_document_is_refused_or_stored_in_a_form_that_reads_back(sound):
    junk = [None, True, -1, 1.5, 10**30, "", "*", "é\n", [], [None], {}, {"": None}]
    chance = random.Random(0)
    for _ in range(400):
        damaged = copy.deepcopy(sound)
        parent, step = chance.choice(list(places(damaged)))
        parent[step] = chance.choice(junk)
        try:
            result = admitted(damaged)
        except InvalidError:
            continue
        assert admitted(result.document.decode(), str(result.key)).key == result.key


@pytest.mark.parametrize(
    ("given", "path", "meant"),
    [
        (document("v1", "Secret", "a", stringdata={"a": "b"}), "stringdata", "stringData"),
        (document("v1", "ConfigMap", "a", dtaa={}), "dtaa", "data"),
        (document("v1", "Service", "a", spec={"prots": []}), "spec.prots", "ports"),
        (
            document("v1", "Service", "a", spec={"ports": [{"port": 1, "app_protocol": "h2c"}]}),
            "spec.ports[0].app_protocol",
            "appProtocol",
        ),
        ({"type": "MeshService", "name": "a", "mehs": "shop"}, "mehs", "mesh"),
        (
            document("v1", "Pod", "a") | {"metadata": {"name": "a", "label": {}}},
            "metadata.label",
            "labels",
        ),
    ],
)
def test_a_lenient_kind_refuses_a_near_miss_of_a_field_that_is_read(given, path, meant):
    assert problems(given) == [f"{path}: unknown field; did you mean {meant}?"]


def test_real_fields_that_resemble_those_that_are_read_are_let_through():
    port = {"port": 80, "nodePort": 30080, "targetPort": 8080}
    spec = {"ports": [port], "externalIPs": [], "externalTrafficPolicy": "Local"}
    assert admitted(document("v1", "Service", "a", spec=spec, status={}))
    assert admitted(document("v1", "ConfigMap", "a", binaryData={}, immutable=True))
    assert admitted(document("example.com/v1", "Catalog", "a", kinds=[]))
