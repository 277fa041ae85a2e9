import pytest

from holdshort.kubernetes_source.core import addresses
from holdshort.kubernetes_source.core.provision import Address, FaultError

A, B = "192.0.2.1", "192.0.2.2"


def requested(*entries, fixed=()):
    return addresses.requested({"spec": {"addresses": list(entries)}}, fixed)


def wanted(*values):
    return requested(*({"value": value} for value in values))


def service(*assigned, kind="LoadBalancer"):
    ingress = [{"hostname" if text.endswith(".test") else "ip": text} for text in assigned]
    return {
        "metadata": {"name": "edge-holdshort"},
        "spec": {"type": kind, "clusterIPs": ["10.96.0.7"]},
        "status": {"loadBalancer": {"ingress": ingress}},
    }


@pytest.mark.parametrize("kind", ["Hostname", "NamedAddress", "test/fake-invalid-type"])
def test_only_an_ip_address_can_be_asked_for(kind):
    with pytest.raises(FaultError) as raised:
        requested({"value": A}, {"type": kind, "value": "lb.test"})
    assert raised.value.fault.reason == "UnsupportedAddress"


def test_a_gateway_has_the_addresses_at_which_its_ports_are_reached():
    both = (Address("IPAddress", A), Address("Hostname", "lb.test"))
    assert addresses.of_service(service(A, "lb.test", A)) == both
    assert addresses.of_service(service()) == addresses.of_service(None) == ()
    assert addresses.of_service(service(A, kind="NodePort")) == (("IPAddress", "10.96.0.7"),)
    assert len(addresses.of_service(service(*(f"192.0.2.{n}" for n in range(20))))) == 16


@pytest.mark.parametrize(
    ("values", "found"),
    [
        ((), service("lb.test")),
        (("",), service(A)),
        ((A, B), service(B, A)),
        (("2001:DB8:0::1",), service("2001:db8::1")),
        (("10.96.0.7",), service(kind="ClusterIP")),
    ],
)
def test_a_request_that_is_met_is_no_fault(values, found):
    assert addresses.service_fault(wanted(*values), found) is None


@pytest.mark.parametrize(
    ("values", "found", "reason", "words"),
    [
        ((), service(), "AddressNotAssigned", "set serviceType"),
        ((A,), service(), "AddressNotAssigned", A),
        ((A,), service(B), "AddressNotUsable", f"has {B} instead"),
        ((A, B), service(), "AddressNotUsable", "only one address"),
        ((A, B), service(A), "AddressNotUsable", f"{B} cannot be used"),
        (("0.0.0.0", A), service(A), "AddressNotUsable", "no Service can have it"),
        ((A,), service(kind="ClusterIP"), "AddressNotUsable", "a cluster IP cannot change"),
    ],
)
def test_a_request_that_is_not_met_says_why(values, found, reason, words):
    fault = addresses.service_fault(wanted(*values), found)
    assert fault.reason == reason
    assert words in fault.message


def test_a_service_asks_for_the_first_address_that_it_could_have():
    hopeless = "", "127.0.0.1", "::1", "::", "224.0.0.1", "fe80::1", "010.0.0.1"
    assert addresses.for_service(wanted(*hopeless)) is None
    assert addresses.for_service(wanted(*hopeless, B, A)) == B


def test_proxies_that_others_run_have_only_the_address_of_the_setting():
    fixed = [addresses.parse("lb.test")]
    by_name = requested({"type": "Hostname", "value": "lb.test"}, fixed=fixed)
    assert addresses.fixed_fault(by_name, fixed) is None
    assert addresses.fixed_fault([], []) is None
    assert addresses.fixed_fault(wanted(A), fixed).reason == "AddressNotUsable"
    assert addresses.fixed_fault(wanted(""), []).reason == "AddressNotAssigned"
