import pytest

from holdshort.contracts.keys import Key
from holdshort.contracts.routes import Protocol
from holdshort.xds.core import ir
from holdshort.xds.core.envoy import outbounds, policies

OFF = {"disabled": True}


def test_proxies_with_equal_rules_share_the_encoded_bytes():
    def build(limit):
        key = ir.ClusterKey(Key("service", "shop", "web"), 80)
        confs = {"MeshTimeout": {"idleTimeout": limit}}
        web = ir.BackendCluster(key, Protocol.HTTP, "web.shop", (("127.0.0.1", 80),), confs=confs)
        return outbounds.encode(ir.Outbound("127.0.0.1", 1, web))

    assert all(a.encoded is b.encoded for a, b in zip(build("1s"), build("1s"), strict=True))
    assert build("1s") != build("2s")


def test_kumas_defaults_apply_only_where_there_is_a_policy():
    assert policies.route_action({}) == {}
    action = policies.route_action(
        {"MeshTimeout": {"idleTimeout": "1s"}, "MeshRetry": {"http": {}}}
    )
    assert (action["timeout"]["seconds"], action["idle_timeout"]["seconds"]) == (15, 1800)
    assert action["retry_policy"]["retry_on"] == "gateway-error,connect-failure,refused-stream"


def test_zero_retries_turn_the_default_off_and_another_protocols_block_leaves_it():
    assert policies.route_action({"MeshRetry": {"http": {"numRetries": 0}}}) == {"retry_policy": {}}
    assert policies.route_action({"MeshRetry": {"http": {}}}, Protocol.GRPC) == {}


@pytest.mark.parametrize(
    ("protocol", "conf", "probe"),
    [
        (Protocol.HTTP, {"http": {}, "tcp": {}}, "http"),
        (Protocol.HTTP2, {"http": {}}, "http"),
        (Protocol.HTTP, {"tcp": {}}, None),
        (Protocol.HTTP, {"http": OFF, "tcp": {}}, "tcp"),
        (Protocol.GRPC, {"http": {}, "grpc": {}}, "grpc"),
        (Protocol.GRPC, {"grpc": OFF, "tcp": OFF}, None),
        (Protocol.TCP, {"http": {}, "tcp": {}}, "tcp"),
    ],
)
def test_the_protocol_picks_the_health_check(protocol, conf, probe):
    checks = policies.cluster({"MeshHealthCheck": conf}, protocol, "web").get("health_checks", [])
    kinds = [
        name.removesuffix("_health_check")
        for one in checks
        for name in one
        if name.endswith("_health_check")
    ]
    assert kinds == ([probe] if probe else [])


def test_only_configured_detectors_are_enforced():
    def enforced(**outliers):
        confs = {"MeshCircuitBreaker": {"outlierDetection": outliers}}
        fields = policies.cluster(confs, Protocol.HTTP, "web").get("outlier_detection", {})
        return {name: value["value"] for name, value in fields.items() if "enforcing" in name}

    assert list(enforced().values()) == [0, 0, 0]
    assert enforced(disabled=True) == {}
    some = enforced(detectors={"totalFailures": {}})
    assert (some.pop("enforcing_consecutive_5xx"), list(some.values())) == (100, [0] * 6)


@pytest.mark.parametrize(
    ("confs", "ejects"),
    [
        ({}, True),
        ({"MeshHealthCheck": {"http": {}}}, True),
        ({"MeshHealthCheck": {"http": {}, "failTrafficOnPanic": True}}, False),
        ({"MeshHealthCheck": {"http": {}, "healthyPanicThreshold": 0}}, False),
        ({"MeshCircuitBreaker": {"outlierDetection": {"disabled": True}}}, False),
    ],
)
def test_endpoints_are_ejected_by_default_only_where_the_last_one_would_still_be_used(
    confs, ejects
):
    assert ("outlier_detection" in policies.cluster(confs, Protocol.HTTP, "web")) == ejects
