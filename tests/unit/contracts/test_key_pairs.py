"""No certificate that is admitted can break what judges it later."""

import random
import ssl

import pytest
import trustme

from holdshort.contracts import key_pairs
from holdshort.xds.core import ir
from holdshort.xds.core.resolve import certificates


def judged(chain, key):
    """None for a pair that is not admitted."""
    if key_pairs.check({"tls.crt": chain, "tls.key": key}):
        return None
    offered = [ir.Certificate("shop/tls", chain, key, key_pairs.validity(chain))]
    return [certificates.fault(offered, host, 4e9) for host in ("a.example", "other.test")]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", range(5))
def test_a_damaged_certificate_is_rejected_or_can_be_judged(seed):
    chance, issued = random.Random(seed), trustme.CA().issue_cert("a.example")
    der = ssl.PEM_cert_to_DER_cert(issued.cert_chain_pems[0].bytes().decode())
    damaged = [der.replace(b"30000101", b"00000101")]
    for _ in range(600):
        place = chance.randrange(len(der))
        damaged.append(der[:place] + chance.randbytes(1) + der[place + 1 :])
    key = issued.private_key_pem.bytes()
    found = [judged(ssl.DER_cert_to_PEM_cert(one).encode(), key) for one in damaged]
    assert found[0] is None
    assert all(faults[1].reason == "CertificateHostMismatch" for faults in found if faults)
    assert any(found)


def test_a_certificates_names_do_not_swell_a_message():
    issued = trustme.CA().issue_cert(*[".".join(["a" * 60] * 4)] * 50)
    _, mismatch = judged(issued.cert_chain_pems[0].bytes(), issued.private_key_pem.bytes())
    assert len(mismatch.message) < 1500
