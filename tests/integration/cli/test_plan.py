from tests.support.documents import GATEWAY_API, bundle, document, route, rule, secret, service

ORDERS = route("orders", rule("/orders", bundle="guard"))
ORDERS["metadata"]["labels"] = {"app": "shop"}


async def test_plan_changes_nothing_and_can_fail_when_protection_is_lost(stack, user, run):
    await stack.start("intake")
    guard = bundle("guard", url="http://127.0.0.1:1/b")
    newest = await user.apply(service("web"), guard, secret("db", key="old"), route("all"), ORDERS)
    files = [service("web"), secret("db", key="hunter2")]

    pruning = ("plan", "-f", "-", "--prune", "-l", "app=shop")
    text = await run(*pruning, "--fail-on-unprotected", stdin=files)
    assert (text.status, "hunter2" in text.out) == (1, False)
    assert text.out.splitlines()[1:8] == [
        "  delete  HTTPRoute shop/orders",
        "  update  Secret shop/db: stringData.key",
        "",
        "Requests that lose their protection",
        "  GET http://any.host/orders  (Gateway default/gateway)",
        "    now   shop/orders, protected by shop/guard: Service shop/web:80",
        "    then  shop/all, public: Service shop/web:80",
    ]
    deleting = await run("plan", "--delete", "-", "-o", "json", stdin=[ORDERS])
    assert (deleting.status, deleting.json()["unprotected"]) == (0, ["shop/orders"])
    same = await run("plan", "-f", "-", "--fail-on-unprotected", "-o", "json", stdin=[ORDERS])
    assert (same.status, same.json()["changes"]) == (0, [])
    assert (await user.nats.jetstream().stream_info("HOLDSHORT_APPLY")).state.last_seq == newest


async def test_plan_takes_the_default_gateway_from_xds(stack, user, run):
    await stack.start("intake", "xds", gateway="shop/edge")
    await user.apply(route("all"))
    listeners = [{"name": "http", "port": stack.gateway_port, "protocol": "HTTP"}]
    spec = {"gatewayClassName": "holdshort", "listeners": listeners}
    edge = document(GATEWAY_API, "Gateway", "edge", spec=spec)

    found = (await run("plan", "-f", "-", "-o", "json", stdin=[edge, ORDERS])).json()
    assert [(one["gateway"], one["before"]["route"]) for one in found["requests"]] == [
        ("shop/edge", "shop/all")
    ]
