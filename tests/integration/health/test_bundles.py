"""What the view shows of the real loader's bundles."""

import json
import re

from tests.support.bundles import ALLOW, BundleServer
from tests.support.documents import bundle, endpoints, route, rule, secret, service
from tests.support.envoy import Envoy
from tests.support.loader import Loader
from tests.support.waiting import eventually

AGGREGATOR = "health-aggregator"


async def test_the_chain_runs_from_routes_through_their_bundle_to_its_missing_secret(
    stack, user, backend
):
    await stack.start("intake", "loader", "xds", AGGREGATOR)
    await Envoy.start(stack)
    routes = [route(name, rule(f"/{name}", bundle="orders")) for name in "abc"]

    async def causes():
        found = (await user.overall())["causes"]
        return [(c["kind"], c["name"], c["count"]) for c in found if c["kind"] != "Component"]

    async with BundleServer() as server:
        orders = bundle("orders", url=server.put("orders", ALLOW), secretRef={"name": "login"})
        await user.apply(service("web"), endpoints("web", backend.port), orders, *routes)
        await eventually(causes, lambda found: found == [("Secret", "login", 4)])
        cause = (await user.verdict(routes[0]))["cause"]
        assert (cause["kind"], cause["reason"]) == ("Secret", "NotFound")

        await user.apply(secret("login", tokn="misspelt"))
        await eventually(causes, lambda found: found == [("PolicyBundle", "orders", 4)])

        await user.apply(secret("login", token="right"))
        await eventually(causes, lambda found: found == [])
        _, text = await stack.probe(AGGREGATOR, "/dashboard/resource?key=policybundle.shop.orders")
        links = json.loads(text)["chain"]["links"]
        assert [(link["key"], link["role"]) for link in links] == [("secret.shop.login", "uses")]

        await user.delete(secret("login"))
        await eventually(causes, lambda found: found == [("Secret", "login", 1)])
        assert (await user.verdict(orders))["state"] == "warn"


async def test_the_deleted_secret_of_an_include_is_the_cause_while_another_part_fails(stack, user):
    await stack.start("intake", "loader", AGGREGATOR)
    await user.apply(secret("login", token="right"))
    async with BundleServer() as server:
        library = server.put("lib", {"lib.rego": "package lib\n\nopen := true"})
        include = [{"url": library, "secretRef": {"name": "login"}}]
        spec = {"url": server.put("own", ALLOW), "include": include, "pollInterval": "100ms"}
        await Loader(stack, user).load("orders", **spec)
        del server.bundles["own"]
        await user.verdict_becomes(bundle("orders"), reason="DownloadFailed")

        await user.delete(secret("login"))
        await eventually(
            lambda: user.verdict(bundle("orders")),
            lambda found: found["cause"] and found["cause"]["name"] == "login",
        )
        # The bundle's own source is asked again, and fails again.
        asked = len(server.requests)
        await eventually(lambda: len(server.requests) > asked + 1)
        verdict = await user.verdict(bundle("orders"))
    assert (verdict["reason"], verdict["cause"]["kind"]) == ("SecretUnusable", "Secret")


async def test_a_bundle_ages_while_its_source_is_away(stack, user):
    async def ages():
        _, text = await stack.probe("loader", "/metrics")
        pattern = r'(?m)^holdshort_loader_bundle_age_seconds\{.*state="(\w+)".*\} (\S+)$'
        return {state: float(age) for state, age in re.findall(pattern, text)}

    loader = Loader(stack, user)
    await loader.start()
    async with BundleServer() as server:
        await loader.load("orders", url=server.put("orders", ALLOW), pollInterval="1s")
        await loader.load("broken", "not rego")
        assert (await ages()).keys() == {"ok"}
    assert (await eventually(ages, lambda found: found.get("warn", 0) > 2)).keys() == {"warn"}
