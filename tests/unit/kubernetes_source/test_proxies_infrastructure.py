import pytest

from holdshort.kubernetes_source.core import infrastructure
from holdshort.kubernetes_source.core.provision import FaultError
from holdshort.kubernetes_source.settings import Settings

REFUSED = Settings().proxy_refused_keys
REFERENCE = {"group": "", "kind": "ConfigMap", "name": "proxies"}


def read(config_map=None, refused=REFUSED, **fields):
    gateway = {"spec": {"infrastructure": fields}}
    return infrastructure.read(gateway, config_map, "LoadBalancer", refused)


def fault(*arguments, **fields):
    with pytest.raises(FaultError) as raised:
        read(*arguments, **fields)
    return raised.value.fault


def test_parameters_are_read_from_text():
    data = {"replicas": "3", "concurrency": "8", "serviceType": "NodePort"}
    chosen = read({"data": data}, parametersRef=REFERENCE)
    assert (chosen.parameters.replicas, chosen.parameters.concurrency) == (3, 8)
    assert chosen.service_type == "NodePort"
    assert read({}, parametersRef=REFERENCE) == read()


@pytest.mark.parametrize(
    "data",
    [
        *({name: "x"} for name in ("image", "serviceAccountName", "hostNetwork", "externalIPs")),
        *({"replicas": text} for text in ("0", "101", "1.5", "", "two")),
        {"concurrency": "65"},
        {"serviceType": "ExternalName"},
        {"externalTrafficPolicy": "Local", "serviceType": "ClusterIP"},
    ],
)
def test_a_parameter_that_cannot_be_honoured_is_named(data):
    found = fault({"data": data}, parametersRef=REFERENCE)
    assert found.reason == "InvalidParameters"
    assert next(iter(data)) in found.message


@pytest.mark.parametrize(
    ("config_map", "reference", "words"),
    [
        (None, {}, "does not exist"),
        ({"binaryData": {"replicas": "Mw=="}}, {}, "binaryData"),
        ({}, {"kind": "Secret"}, "not a Secret"),
        ({}, {"group": "invalid.io"}, "not a ConfigMap.invalid.io"),
        ({}, {"name": "../secrets/key"}, "no ConfigMap can have the name"),
        ({}, {"name": "a,metadata.namespace=b"}, "no ConfigMap can have the name"),
    ],
)
def test_a_reference_must_lead_to_a_config_map(config_map, reference, words):
    found = fault(config_map, parametersRef=REFERENCE | reference)
    assert found.reason == "InvalidParameters"
    assert words in found.message


@pytest.mark.parametrize("field", ["labels", "annotations"])
@pytest.mark.parametrize(
    "key",
    [
        "app.kubernetes.io/managed-by",
        "pod-template-hash",
        "holdshort.dev/proxies",
        "gateway.networking.k8s.io/gateway-name",
        "kubernetes.io/service-account.name",
        "container.apparmor.security.beta.kubernetes.io/envoy",
        "iam.amazonaws.com/role",
        "k8s.v1.cni.cncf.io/networks",
        "sidecar.istio.io/userVolumeMount",
        "io.kubernetes.cri-o.Devices",
        "external-dns.alpha.kubernetes.io/hostname",
    ],
)
def test_a_key_that_gives_power_is_refused(field, key):
    message = f"spec.infrastructure.{field} may not set {key}"
    assert fault(**{field: {key: "x"}}) == ("Invalid", message)


def test_other_keys_pass_and_the_installation_may_allow_more():
    usual = "team", "app.kubernetes.io/part-of", "service.beta.kubernetes.io/aws-load-balancer-type"
    annotations = dict.fromkeys((*usual, "notkubernetes.io/a", "linkerd.io/inject"), "x")
    assert read(annotations=annotations).annotations == annotations
    dns = {"external-dns.alpha.kubernetes.io/hostname": "shop.test"}
    assert read(refused=(), annotations=dns).annotations == dns
    assert fault(refused=(), labels={"holdshort.dev/proxies": "x"}).reason == "Invalid"
