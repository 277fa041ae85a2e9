"""A certificate that cannot serve is never `ok`."""

import ssl

import pytest
import trustme
from cryptography.hazmat.primitives import serialization

from tests.support.documents import gateway, listener, route, secret
from tests.support.envoy import fetch
from tests.support.ports import free_port
from tests.support.waiting import eventually

pytestmark = pytest.mark.usefixtures("web")


def pair(certificate, key):
    chain = certificate.cert_chain_pems[0].bytes().decode()
    return secret("tls", "default", **{"tls.crt": chain, "tls.key": key.decode()})


def damaged(certificate):
    """Its key with a wrong coefficient: it fits the certificate, and only Envoy finds the fault."""
    key = serialization.load_pem_private_key(certificate.private_key_pem.bytes(), None)
    how = serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
    der = key.private_bytes(serialization.Encoding.DER, *how)
    pem = ssl.DER_cert_to_PEM_cert(der[:-1] + bytes([der[-1] ^ 2]))
    return pem.replace("CERTIFICATE", "RSA PRIVATE KEY").encode()


@pytest.fixture
async def site(user, settle):
    authority, port = trustme.CA(), free_port()
    good = authority.issue_cert("127.0.0.1", key_type=trustme.KeyType.RSA)
    trust = ssl.create_default_context()
    authority.configure_trust(trust)
    everyone = {"namespaces": {"from": "All"}}
    tls = {"certificateRefs": [{"name": "tls"}]}
    https = listener(port, protocol="HTTPS", tls=tls, allowedRoutes=everyone)
    await user.apply(pair(good, good.private_key_pem.bytes()))
    await settle(gateway("gateway", https, namespace="default"))
    await settle(route("web"))
    return good, lambda: fetch(port, ssl=trust)


async def test_a_key_that_does_not_fit_is_rejected_and_the_host_outlives_a_restart(
    stack, envoy, user, site
):
    good, get = site
    wrong = pair(good, trustme.CA().private_key_pem.bytes())
    for document in (wrong, wrong | {"type": "kubernetes.io/tls"}):
        revision = await user.apply(document)
        said = await user.readiness_becomes("intake", wrong, revision=revision, reason="Invalid")
        assert "is not the key of the first certificate" in said["message"]
    await stack.kill("envoy")
    stack.respawn("envoy")
    await eventually(envoy.is_ready)
    assert (await get()).status == 200


async def test_what_envoy_rejected_is_not_ok_when_it_is_sent_again(stack, envoy, user, site):
    async def rejected_again():
        before = await envoy.stat("^sds.*update_rejected")
        await eventually(lambda: envoy.stat("^sds.*update_rejected"), lambda n: n >= before + 1)

    good, get = site
    await user.apply(pair(good, damaged(good)))
    await user.readiness_becomes("xds", "gateway.default.gateway", reason="ProxyRefused")
    heard = await user.record("holdshort.readiness.xds.test.gateway.default.gateway")
    await rejected_again()
    await stack.kill("xds")
    await stack.start("xds")
    await rejected_again()
    await user.readiness_becomes("xds", "gateway.default.gateway", reason="ProxyRefused")
    assert "ok" not in {said["state"] for _, said in heard}

    await user.apply(pair(good, good.private_key_pem.bytes()))
    await user.readiness_becomes("xds", route("web"), state="ok")
    assert (await get()).status == 200
