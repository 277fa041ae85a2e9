import json
import random
import re

import pytest

from holdshort.kubernetes_source.core import manifests, patches, pods
from holdshort.kubernetes_source.core.infrastructure import Infrastructure, Parameters

CONTROLLER = "holdshort.dev/gateway-controller"
HOW = pods.PodSettings("envoy:1", "holdshort:1", "xds:18000", 2, 50, 1024)
PLAIN = Infrastructure({}, {}, Parameters(), "LoadBalancer")


def gateway(of_class="holdshort", **metadata):
    metadata = {"name": "edge", "namespace": "shop", "uid": "1"} | metadata
    return {"metadata": metadata, "spec": {"gatewayClassName": of_class}}


BUILD = manifests.Manifests(gateway(), CONTROLLER)
SECRET = BUILD.secret({"tls.crt": b"certificate", "tls.key": b"private"})


def deployment(chosen=PLAIN, ports=(80,), live=None):
    return BUILD.deployment(chosen, ports, HOW, SECRET, live)


def pod(*arguments, **options):
    return deployment(*arguments, **options)["spec"]["template"]["spec"]


def merged(target, patch):
    """A merge patch, as RFC 7386 applies it."""
    if not isinstance(patch, dict):
        return patch
    target = target if isinstance(target, dict) else {}
    changed = {name: merged(target.get(name), value) for name, value in patch.items()}
    return {name: value for name, value in (target | changed).items() if value is not None}


def test_every_gateway_gets_a_name_of_its_own_that_a_service_can_have():
    seeded = random.Random(15)
    names = {"edge", "1", "a.b", "a-b", *("a" * length for length in range(1, 254))}
    for _ in range(2000):
        middle = "".join(seeded.choices(["a", "-a", ".a"], k=seeded.randrange(40)))
        names.add(seeded.choice("a1") + middle)
    names |= {manifests.name_for(name) for name in names}  # one Gateway named as another's objects
    made = {manifests.name_for(name) for name in names}
    assert len(made) == len(names)
    assert all(re.fullmatch(r"[a-z][-a-z0-9]{0,61}[a-z0-9]", name) for name in made)
    assert manifests.name_for("edge") == "edge-holdshort"


def test_a_gateway_chooses_nothing_of_its_pod_but_the_threads():
    parameters = Parameters(100, 64, "NodePort", "Local")
    chosen = pod(Infrastructure({"a": "b"}, {"c": "d"}, parameters, "NodePort"), (1, 443, 65535))
    assert chosen["containers"][0]["command"][-2:] == ["--concurrency", "64"]
    chosen["containers"][0]["command"][-1] = "2"
    assert chosen == pod()
    assert chosen["automountServiceAccountToken"] is False
    assert not re.search(r'"(host[A-Z]|serviceAccount|privileged)', json.dumps(chosen))
    secrets = [one["secret"]["secretName"] for one in chosen["volumes"] if "emptyDir" not in one]
    assert secrets == ["edge-holdshort"]


def test_a_low_port_is_listened_on_as_it_is_without_a_capability():
    assert BUILD.service(PLAIN, [80], None, None)["spec"]["ports"][0]["targetPort"] == 80
    (sysctl,) = pod()["securityContext"]["sysctls"]
    assert sysctl == {"name": "net.ipv4.ip_unprivileged_port_start", "value": "0"}
    assert pod()["containers"][0]["securityContext"]["capabilities"] == {"drop": ["ALL"]}


@pytest.mark.parametrize("ports", [[61000], [61001], range(61000, 61064)])
def test_no_listener_leads_to_the_admin_or_metrics_port(ports):
    (envoy,), (writer,) = pod(ports=ports)["containers"], pod(ports=ports)["initContainers"]
    named = {port["name"]: port["containerPort"] for port in envoy["ports"]}
    admin = int(writer["command"][writer["command"].index("--admin-port") + 1])
    assert len({admin, named["metrics"], *ports}) == len(ports) + 2
    older = {port["name"] for port in pod()["containers"][0]["ports"]}
    for port in BUILD.service(PLAIN, ports, None, None)["spec"]["ports"]:
        assert named[port["targetPort"]] == port["port"]
        assert port["targetPort"] not in older


def test_replicas_are_set_only_at_first_unless_the_parameters_have_them():
    assert deployment()["spec"]["replicas"] == 2
    assert "replicas" not in deployment(live=deployment())["spec"]
    fixed = PLAIN._replace(parameters=Parameters(replicas=3))
    assert deployment(fixed, live=deployment())["spec"]["replicas"] == 3


@pytest.mark.parametrize(
    ("now", "controller", "is_left_over"),
    [
        (gateway(), CONTROLLER, False),
        (gateway("second"), CONTROLLER, False),
        (gateway(), None, False),
        (gateway("other", deletionTimestamp="now"), None, False),
        (None, None, True),
        (gateway(uid="2"), CONTROLLER, True),
        (gateway("other"), None, True),
        (gateway(), "example.com/other", True),
    ],
)
def test_what_is_left_over(now, controller, is_left_over):
    its_class = controller and {"spec": {"controllerName": controller}}
    assert manifests.is_left_over(deployment(), now, its_class) is is_left_over


@pytest.mark.parametrize(
    "change",
    [
        {"controller": False},
        {"kind": "HTTPRoute"},
        {"apiVersion": "gateway.networking.k8s.io.x/v1"},
    ],
)
def test_only_a_controlling_gateway_is_an_owner(change):
    reference = manifests.owner(SECRET)
    assert reference["uid"] == "1"
    assert manifests.owner({"metadata": {"ownerReferences": [reference | change]}}) is None


def test_a_deployment_without_a_pod_says_why():
    def fault(**status):
        return manifests.deployment_fault(deployment() | {"status": status})

    refused = [{"type": "ReplicaFailure", "status": "True", "message": "exceeded quota"}]
    assert fault().reason == "Pending"
    assert fault(conditions=refused).reason == "NoResources"
    assert fault(conditions=refused).message.endswith("exceeded quota")
    assert fault(conditions=refused, availableReplicas=1) is None


def test_the_record_of_a_secret_has_no_key():
    record = patches.recorded(SECRET)["metadata"]["annotations"][patches.LAST_APPLIED]
    assert SECRET["data"]["tls.key"] not in record


def test_one_patch_takes_any_manifest_to_any_other_and_keeps_what_others_added():
    seeded = random.Random(15)

    def some():
        return {key: seeded.choice(["", "x"]) for key in seeded.sample("abc", seeded.randrange(3))}

    def manifest(make):
        parameters = Parameters(None, seeded.choice([1, 2]), None, seeded.choice([None, "Local"]))
        chosen = Infrastructure(
            some(), some(), parameters, seeded.choice(["LoadBalancer", "NodePort"])
        )
        ports = sorted(seeded.sample([80, 443, 61000], seeded.randint(1, 3)))
        return make(chosen, ports, seeded.choice([None, "192.0.2.1"]))

    theirs = {"metadata": {"labels": {"theirs": "1"}}, "spec": {"replicas": 7, "clusterIP": "x"}}
    for make in (
        lambda chosen, ports, _: deployment(chosen, ports, live=theirs),
        lambda chosen, ports, address: BUILD.service(chosen, ports, address, theirs),
    ):
        for _ in range(200):
            live, wanted = merged(patches.recorded(manifest(make)), theirs), manifest(make)
            live = merged(live, patches.patch(live, wanted) or {})
            assert live == merged(patches.recorded(wanted), theirs)
            assert patches.patch(live, wanted) is None


def test_a_container_that_a_webhook_adds_causes_no_patch():
    live = patches.recorded(deployment())
    live["spec"]["template"]["spec"]["containers"].insert(0, {"name": "sidecar"})
    assert patches.patch(live, deployment()) is None


@pytest.mark.parametrize(
    "record", [None, "", "{", "[]", '{"spec": 1}', '{"spec": {"selector": 1}}']
)
def test_a_damaged_record_is_written_anew(record):
    wanted = BUILD.budget(PLAIN)
    damage = {
        "metadata": {"annotations": {patches.LAST_APPLIED: record}},
        "spec": {"selector": {"matchLabels": {"more": "1"}}},
    }
    live = merged(wanted, damage)
    assert merged(live, patches.patch(live, wanted)) == patches.recorded(wanted)
