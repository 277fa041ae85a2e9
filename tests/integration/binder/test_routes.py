"""A route whose backend is a binding, through a real Envoy, and `holdshort get watches`."""

import yaml

from tests.support.bindings import ROUTE, binding, deployment, selecting
from tests.support.commands import holdshort
from tests.support.documents import route, rule, secret
from tests.support.envoy import Envoy, echo_backend
from tests.support.waiting import eventually, has

ORDERS = route(
    "orders", rule(backend={"group": "servicebinding.io", "kind": "ServiceBinding", "name": "db"})
)


async def test_a_route_follows_its_bindings_address(stack, user):
    async def reaches(name):
        await eventually(envoy.get, lambda a: a.status == 200 and a.echo["backend"] == name)

    await stack.start("intake", "binder", "xds", "health-aggregator")
    envoy = await Envoy.start(stack)
    await user.apply(ORDERS, binding(workload=ROUTE | {"name": "orders"}))
    await eventually(envoy.status, lambda status: status == 503)
    await eventually(
        lambda: user.verdict(ORDERS), lambda found: has(kind="Secret", name="db")(found["cause"])
    )

    async with echo_backend("first") as first, echo_backend("second") as second:
        await user.apply(secret("db", uri=f"http://127.0.0.1:{first.port}"))
        await user.verdict_becomes(ORDERS, state="ok")
        assert (await envoy.get()).echo["backend"] == "first"
        await user.apply(secret("db", host="localhost", port=str(second.port)))
        await reaches("second")
        await user.delete(secret("db"))
        await eventually(envoy.status, lambda status: status == 503)
        await user.verdict_becomes(ORDERS, ready=False)


async def test_get_watches_shows_who_holds_each(stack, user):
    away = await holdshort("get", "watches", bus=stack.nats_url)
    assert (away.status, away.err) == (1, "the binder does not answer; is it running?\n")

    await stack.start("intake", "binder")
    bindings = [binding(), binding("all", workload=selecting(uses="db"))]
    await user.apply(secret("db", type="sql"), deployment(), *bindings)
    for one in bindings:
        await user.readiness_becomes("binder", one, state="ok")
    text = await holdshort("get", "watches", bus=stack.nats_url)
    assert [line.split() for line in text.out.splitlines()[1:]] == [
        ["bus", "Deployment", "shop", "*", "shop/all", "open"],
        ["bus", "Deployment", "shop", "web", "shop/db", "open"],
        ["bus", "Secret", "shop", "db", "shop/all,shop/db", "open"],
    ]
    for form in ("json", "yaml"):
        data = await holdshort("get", "watches", "-o", form, bus=stack.nats_url)
        assert yaml.safe_load(data.out)["watches"][2]["bindings"] == ["shop/all", "shop/db"]
