"""From proxies' reports to observations, with a clock that the test moves."""

import pytest

from holdshort.contracts.error_rate import ErrorRate, Threshold
from holdshort.contracts.key_pairs import Validity
from holdshort.contracts.keys import Key
from holdshort.contracts.routes import Protocol
from holdshort.xds.core import ir
from holdshort.xds.core.envoy import protos
from holdshort.xds.core.observation import lrs
from holdshort.xds.core.observation.backends import Backends
from holdshort.xds.core.observation.hds import HealthReport
from holdshort.xds.core.observation.load import Load
from holdshort.xds.core.observation.prober import Prober
from holdshort.xds.core.resolve import certificates

WEB = ir.ClusterKey(Key("service", "shop", "web"), 80)
A, B, C = (("127.0.0.1", port) for port in (1, 2, 3))
THRESHOLD = Threshold(0.2, 10, 10)
DAY = 86400


class Proxy:
    """Answers each list of probes as Envoy would, if its probes took no time."""

    def __init__(self, backends, peer="p"):
        self.backends, self.dead, self.now = backends, set(), 0
        self.prober = Prober(backends.probes, "@socket", peer)
        backends.probers.append(self.prober)

    def asked(self):
        kind = protos.message("service.health.v3.HealthCheckSpecifier")
        return kind.FromString(self.prober.specifier())

    def run(self, seconds):
        """Returns the states that the observation went through."""
        states = []
        for _ in range(round(seconds * 4)):
            self.now += 0.25
            groups = list(map(self._answer, self.asked().cluster_health_checks))
            fields = {"endpoint_health_response": {"cluster_endpoints_health": groups}}
            data = protos.encode(
                "service.health.v3.HealthCheckRequestOrEndpointHealthResponse", fields
            )
            self.backends.take_probes(self.prober, HealthReport.decode(data), self.now)
            found = self.backends.assess(WEB)
            if states[-1:] != [state := found and found.state]:
                states.append(state)
        return states

    def _answer(self, group):
        def health(one):
            is_dead = one.address.socket_address.port_value in {port for _, port in self.dead}
            return {"endpoint": one, "health_status": "UNHEALTHY" if is_dead else "HEALTHY"}

        each = list(map(health, group.locality_endpoints[0].endpoints))
        return {
            "cluster_name": group.cluster_name,
            "locality_endpoints_health": [{"endpoints_health": each}],
        }


def with_endpoints(backends, *endpoints):
    backends.set_cluster(
        WEB, ir.BackendCluster(WEB, Protocol.HTTP, "web", endpoints, is_probed=True)
    )
    return backends


@pytest.fixture
def proxy():
    return Proxy(with_endpoints(Backends(Key("gateway", "shop", "edge"), THRESHOLD), A, B))


def test_a_first_probe_that_is_under_way_is_no_failure(proxy):
    proxy.dead = {A, B}
    assert proxy.run(1) == [None]
    proxy.dead = set()
    assert proxy.run(1) == ["ok"]


def test_a_backend_that_keeps_crashing_stays_down(proxy):
    proxy.run(1)
    proxy.dead = {A}
    assert proxy.run(1) == ["warn"]
    for _ in range(20):
        proxy.dead = {A, B}
        assert proxy.run(1.5)[-1] == "not_ready"
        proxy.dead = set()
        assert proxy.run(1.5) == ["not_ready"]
    assert proxy.run(3)[-1] == "ok"


def test_a_replaced_endpoint_makes_no_blip(proxy):
    proxy.dead = {B}
    assert proxy.run(3)[-1] == "warn"
    with_endpoints(proxy.backends, B, C)
    assert proxy.backends.assess(WEB).state == "warn"
    assert proxy.run(1) == ["warn"]


def test_what_only_one_proxy_cannot_reach_is_a_warning_that_names_it(proxy):
    cut_off = Proxy(proxy.backends, "far")
    cut_off.dead = {A, B}
    proxy.run(1)
    assert cut_off.run(3) == ["ok", "warn"]
    assert "the proxy at far" in proxy.backends.assess(WEB).message


def test_any_spelling_of_an_address_is_probed_once(proxy):
    with_endpoints(proxy.backends, ("0:0::1", 1), ("::1", 1))
    assert proxy.run(1) == ["ok"]
    assert len(proxy.backends.probes.users) == 1


def test_a_proxy_is_asked_for_no_more_probes_a_second_however_many_endpoints_there_are(proxy):
    def rate(count):
        with_endpoints(proxy.backends, *(("127.0.0.1", port + 1) for port in range(count)))
        return sum(
            len(group.locality_endpoints[0].endpoints)
            / group.health_checks[0].no_traffic_interval.ToTimedelta().total_seconds()
            for group in proxy.asked().cluster_health_checks
        )

    assert rate(50_000) <= rate(4000)


def test_a_namespace_with_many_endpoints_slows_only_its_own_probes(proxy):
    crowd = ir.ClusterKey(Key("service", "crowd", "web"), 80)
    many = tuple(("127.0.0.2", port + 1) for port in range(20_000))
    proxy.backends.set_cluster(
        crowd, ir.BackendCluster(crowd, Protocol.HTTP, "", many, is_probed=True)
    )
    intervals = {
        group.locality_endpoints[0]
        .endpoints[0]
        .address.socket_address.address: group.health_checks[0].interval.seconds
        for group in proxy.asked().cluster_health_checks
    }
    assert intervals["127.0.0.1"] == 5 < intervals["127.0.0.2"]


def read_load(reader, succeeded=0, errors=0, issued=0, still_open=0):
    counts = {
        "address": protos.socket_address(*A),
        "total_successful_requests": succeeded,
        "total_error_requests": errors,
        "total_issued_requests": issued,
        "total_requests_in_progress": still_open,
    }
    cluster = {
        "cluster_name": "c",
        "upstream_locality_stats": [{"upstream_endpoint_stats": [counts]}],
    }
    data = protos.encode("service.load_stats.v3.LoadStatsRequest", {"cluster_stats": [cluster]})
    ((_, (tries,)),) = reader.read(lrs.LoadReport.decode(data))
    return tries[1:]


def test_failed_connections_are_told_from_failed_requests():
    reader = lrs.LoadReader()
    assert read_load(reader, succeeded=5, errors=3, issued=6) == (5, 1, 2, 0)
    assert read_load(reader, issued=10, still_open=10) == (0, 0, 0, 0)
    assert read_load(reader, errors=10) == (0, 10, 0, 0)


def test_an_abandoned_request_is_told_from_a_stream_that_ends():
    reader = lrs.LoadReader()
    assert read_load(reader, succeeded=3, issued=5, still_open=5) == (3, 0, 0, 0)
    assert read_load(reader, still_open=2) == (0, 0, 0, 0)
    assert read_load(reader) == (0, 0, 0, 2)


@pytest.mark.parametrize(
    ("every", "tries", "expected"),
    [
        (1, lrs.Tries(A, 0, 0, 0, 3), "requests get no answer before the client gives up"),
        (1, lrs.Tries(A, 1, 0, 9, 9), None),
        (1, lrs.Tries(A, 0, 0, 15, 0), "requests get no connection"),
        (30, lrs.Tries(A, 0, 1, 0, 0), "requests end in a 5xx"),
        (30, lrs.Tries(A, 1, 1, 0, 0), None),
    ],
)
def test_traffic_fails_steadily_however_it_fails_and_however_seldom_it_comes(
    every, tries, expected
):
    load, found = Load(THRESHOLD), []
    for now in range(12 * every):
        if now % every == 0:
            load.add([tries], now)
        if load.update(now):
            found.append(load.failure[: len(expected)])
    assert found == ([expected] if expected else [])
    load.update(12 * every + 60)
    assert load.failure is None


@pytest.mark.parametrize(
    ("seconds", "expected"),
    [
        ([(9, 9)], "."),
        ([(10, 1)] * 3, "..."),
        ([(10, 2), *[(10, 1), (10, 2)] * 6], "F" * 13),
        ([(10, 10), *[(10, 0)] * 6], "FFFFF.."),
        ([(10, 10), *[(0, 0)] * 10], "F" * 10 + "."),
    ],
)
def test_an_error_rate_has_a_threshold_and_does_not_flap_at_it(seconds, expected):
    rate, found = ErrorRate(THRESHOLD), ""
    for now, (requests, failures) in enumerate(seconds):
        rate.add(now, requests, failures)
        rate.update(now)
        found += "F" if rate.is_failing else "."
    assert found == expected


def certificate(*names, days=90):
    return ir.Certificate("shop/tls", b"", b"", Validity(names, DAY, (1 + days) * DAY))


@pytest.mark.parametrize(
    ("offered", "host", "day", "expected"),
    [
        ([certificate("a.example")], "a.example", 81.9, None),
        ([certificate("a.example")], "a.example", 82, ("warn", "CertificateExpiring")),
        ([certificate("a.example", days=1000)], "*", 986, None),
        ([certificate("a.example", days=1000)], "*", 987, ("warn", "CertificateExpiring")),
        ([certificate("a.example")], "*", 91, ("not_ready", "CertificateExpired")),
        ([certificate("a.example")], "*", 0, ("not_ready", "CertificateNotYetValid")),
        ([certificate("*.example")], "a.example", 2, None),
        ([certificate("*.example")], "a.b.example", 2, ("not_ready", "CertificateHostMismatch")),
        ([certificate("a.example")], "*.example", 2, None),
        ([certificate("a.example", days=1), certificate("b.example")], "b.example", 5, None),
        ([certificate("a", days=1), certificate("a")], "a", 5, ("warn", "CertificateExpired")),
    ],
)
def test_a_certificate_is_judged_by_the_clock_and_the_host(offered, host, day, expected):
    found = certificates.fault(offered, host, day * DAY)
    assert (found and (found.state, found.reason)) == expected
