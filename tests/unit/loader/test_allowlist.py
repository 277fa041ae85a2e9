import pytest

from holdshort.loader.core.allowlist import LINK_LOCAL, UrlAllowlist
from holdshort.loader.core.failures import BundleError


def passes(allowlist, host):
    try:
        allowlist.check_host(host)
    except BundleError:
        return False
    return True


@pytest.mark.parametrize(
    "host",
    [
        *("169.254.169.254", "169.254.0.1.", "fe80::1", "fe80::1%eth0", "fd00:ec2::254"),
        *("::ffff:169.254.1.1", "64:ff9b::a9fe:101", "2851995905", "169.254.257", "0251.254.1.1"),
    ],
)
def test_link_local_is_refused_however_it_is_spelt(host):
    assert not passes(UrlAllowlist((), LINK_LOCAL), host)


@pytest.mark.parametrize("host", ["127.0.0.1", "10.0.0.1", "::1", "169.255.0.1", "bundles.test"])
def test_other_hosts_pass_by_default(host):
    assert passes(UrlAllowlist((), LINK_LOCAL), host)


def test_an_allow_list_matches_whole_names():
    allowlist = UrlAllowlist(["*.Shop.test", "bundles"], ())
    hosts = ["a.shop.test", "A.B.SHOP.TEST.", "bundles", "shop.test", "a.shop.test.x", "bundles2"]
    assert [host for host in hosts if passes(allowlist, host)] == hosts[:3]
