from holdshort.contracts.health import ResourceVerdict, State
from holdshort.contracts.keys import Key
from holdshort.kubernetes_source.core.conditions import Judgement
from holdshort.kubernetes_source.core.provision import Fault
from holdshort.kubernetes_source.core.route_status import route_status

NOW = "2026-01-01T00:00:00Z"
OK = ResourceVerdict("HTTPRoute", "shop", "web", State.OK, True, 1, 1, None, None, None, NOW)


def test_a_route_is_not_healthy_on_a_gateway_without_a_ready_pod():
    status = route_status(
        Key("httproute", "shop", "web"),
        {"metadata": {"generation": 1}},
        [{"name": "up"}, {"name": "down"}],
        "a.test/b",
        Judgement(OK),
        {Key("gateway", "shop", "down"): Fault("Pending", "no pod is ready")},
        NOW,
    )
    found = [[one["reason"] for one in entry["conditions"]] for entry in status["parents"]]
    assert found == [["Accepted", "ResolvedRefs", reason] for reason in ("Healthy", "NoProxy")]
