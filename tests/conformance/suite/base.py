"""What the tests share: certificates, and base.yaml's Gateways and backends."""

import datetime
import re

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from tests.conformance.suite import cases, load_balancer, steps
from tests.conformance.suite.cluster import named
from tests.conformance.suite.statuses import CONTROLLER
from tests.support.node import PYTHON

CLASS = "holdshort"
VARIABLES = {
    "{GATEWAY_CLASS_NAME}": CLASS,
    "{GATEWAY_CONTROLLER_NAME}": CONTROLLER,
    "PLACEHOLDER_USABLE_ADDRS": load_balancer.RESERVED,
    "PLACEHOLDER_UNUSABLE_ADDRS": load_balancer.FOREIGN,
}

# OpenSSL does not match *.org, so the names that the tests ask for follow it.
_HOSTS = ("*.org", "*.wildcard.org", "example.org", "second-example.org", "unknown-example.org")
_SECRETS = {
    "Secret/gateway-conformance-infra/tls-validity-checks-certificate": _HOSTS,
    "Secret/gateway-conformance-web-backend/certificate": (),
}


def documents(chosen):
    """Leaves out the Gateways and Deployments that no chosen test names, as each runs pods."""
    words = {word for case in chosen for word in re.findall(r"[\w-]+", case.text())}
    return [
        _with_echo(one) if one["kind"] == "Deployment" else one
        for one in cases.documents("base.yaml", VARIABLES)
        if one["kind"] not in ("Gateway", "Deployment") or one["metadata"]["name"] in words
    ]


async def set_up(cluster, shared):
    accepted = [{"type": "Accepted", "status": "True"}]
    wait = {"do": "status", "object": f"GatewayClass/{CLASS}", "conditions": accepted}
    await steps.take(cluster, wait, VARIABLES)
    await cluster.apply(*shared, *(_self_signed(*secret) for secret in _SECRETS.items()))
    with_pods = (one for one in shared if one["kind"] in ("Gateway", "Deployment"))
    await steps.ready(cluster, {one["metadata"]["namespace"] for one in with_pods})


async def tear_down(cluster, shared):
    """The namespaces stay, as they are slow to go and would be in the way of the next run."""
    made = [*shared, *map(named, _SECRETS)]
    await cluster.remove(*(one for one in made if one["kind"] != "Namespace"))


def _with_echo(deployment):
    (container,) = deployment["spec"]["template"]["spec"]["containers"]
    container.update(image=PYTHON, command=["python3", "-m", f"{__package__}.echo"])
    return deployment


def _self_signed(secret, hosts):
    key = rsa.generate_private_key(public_exponent=65537, key_size=2048)
    subject = x509.Name([x509.NameAttribute(NameOID.ORGANIZATION_NAME, "Conformance")])
    names = [*map(x509.DNSName, hosts), x509.UniformResourceIdentifier("*")]
    now = datetime.datetime.now(datetime.UTC)
    certificate = (
        x509.CertificateBuilder(subject, subject, key.public_key(), x509.random_serial_number())
        .not_valid_before(now)
        .not_valid_after(now + datetime.timedelta(days=365))
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem, form = serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL
    files = {
        "tls.crt": certificate.public_bytes(pem).decode(),
        "tls.key": key.private_bytes(pem, form, serialization.NoEncryption()).decode(),
    }
    return named(secret) | {"type": "kubernetes.io/tls", "stringData": files}
