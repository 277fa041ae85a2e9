import base64

import pytest
from cryptography import x509

from holdshort.contracts.identities import Identity, Role
from holdshort.contracts.keys import Key
from holdshort.kubernetes_source.proxies.certificates import Issuer
from holdshort.runtime.authority import Authority, new_key
from holdshort.runtime.errors import StartupError

EDGE = Key("gateway", "shop", "edge.eu")
IDENTITY = Identity(Role.GATEWAY, "shop.edge.eu")
OURS, KEY = Authority.create(), new_key()


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "ca.crt").write_bytes(OURS.certificate)
    (tmp_path / "ca.key").write_bytes(OURS.key)
    return tmp_path


def files(authority=OURS, identity=IDENTITY, days=61, key=KEY):
    certificate = authority.certify(identity, KEY, days, ())
    return {"ca.crt": OURS.certificate, "tls.crt": certificate, "tls.key": key}


def secret(held):
    return {"data": {name: base64.b64encode(data).decode() for name, data in held.items()}}


def test_a_certificate_is_only_for_its_gateway_as_a_client(folder):
    issued = Issuer(folder).files(EDGE, None)
    extension = x509.load_pem_x509_certificate(issued["tls.crt"]).extensions.get_extension_for_class
    (name,) = extension(x509.SubjectAlternativeName).value
    assert Identity.among([name.value]).node == str(EDGE)
    assert list(extension(x509.ExtendedKeyUsage).value) == [x509.OID_CLIENT_AUTH]
    assert OURS.key not in issued.values()


def test_a_good_certificate_is_kept(folder):
    held = files()
    assert Issuer(folder).files(EDGE, secret(held | {"ca.crt": b"another's"})) == held


@pytest.mark.parametrize(
    "held",
    [
        pytest.param(files(days=59), id="due"),
        pytest.param(files(Authority.create()), id="of another authority"),
        pytest.param(files(identity=Identity(Role.GATEWAY, "shop.edge")), id="another's"),
        pytest.param(files(key=new_key()), id="for another key"),
        pytest.param(files(key=b"damaged"), id="damaged"),
        pytest.param({"tls.crt": OURS.certificate}, id="nameless"),
    ],
)
def test_any_other_is_replaced_with_its_key(folder, held):
    issuer = Issuer(folder)
    issued = issuer.files(EDGE, secret(held))
    assert issued["tls.crt"] != held["tls.crt"]
    assert issued["tls.key"] != held.get("tls.key")
    assert issuer.files(EDGE, secret(issued)) == issued


def test_an_authority_that_cannot_sign_stops_the_start(folder):
    (folder / "ca.key").write_bytes(KEY)
    with pytest.raises(StartupError, match="has no authority"):
        Issuer(folder)
    (folder / "ca.key").unlink()
    with pytest.raises(StartupError, match="cannot read"):
        Issuer(folder)
