"""The calls of the Gateway API conformance suite's GRPCRoute tests, on a real Envoy."""

import collections
import contextlib
import json

import pytest
import yaml

from tests.support.cases import CASES, each_case
from tests.support.documents import endpoints, gateway, listener, service
from tests.support.envoy import Envoy
from tests.support.grpc_peers import call_on, channel, grpc_backend
from tests.support.user import key_of

INFRA = "gateway-conformance-infra"


def manifests(case, port):
    """With the test's own port for 80, and the suite's usual Gateway if the case has none."""
    texts = ((CASES / "conformance/manifests" / name).read_text() for name in case["manifests"])
    text = "\n---\n".join(texts).replace("{GATEWAY_CLASS_NAME}", "holdshort")
    documents = list(yaml.safe_load_all(text.replace("port: 80\n", f"port: {port}\n")))
    if documents[0]["kind"] != "Gateway":
        documents.insert(0, gateway("same-namespace", listener(port), namespace=INFRA))
    return documents


async def take(step, port):
    """Sends a step's calls, and checks each. Weights are drawn at random, so one round must fit."""
    request, expect, sample = step["request"], step["expect"], step.get("sample", {})
    backend = expect.get("backend", {}).get("podPrefix", "")

    async def one_call(opened):
        reply = await call_on(opened, request["method"])
        assert reply.code == expect["code"]
        if reply.echo:
            assert reply.echo["method"] == request["method"]
            assert reply.echo["backend"].startswith(backend)
            return reply.echo["backend"]
        return None

    async def round_fits(opened):
        served = collections.Counter(
            [await one_call(opened) for _ in range(sample.get("count", 1))]
        )
        return all(
            abs(served[name] / served.total() - share) <= (sample["tolerance"] if share else 0)
            for name, share in sample.get("shares", {}).items()
        )

    async with channel(port, request.get("authority")) as opened:
        for _ in range(sample.get("rounds", 1)):
            if await round_fits(opened):
                return
    pytest.fail(f"no round had the shares {sample['shares']}")


@each_case("conformance/tests/GRPC*.json")
async def test_calls(stack, user, path):
    case = json.loads(path.read_text())
    entrance, *routes = manifests(case, stack.gateway_port)
    await stack.start("intake", "xds")
    async with contextlib.AsyncExitStack() as backends:
        for name in (f"grpc-infra-backend-v{number}" for number in (1, 2, 3)):
            backend = await backends.enter_async_context(grpc_backend(name))
            await user.apply(service(name, INFRA, 8080), endpoints(name, backend.port, INFRA))
        await user.apply(entrance, *routes)
        await Envoy.start(stack, key_of(entrance))
        for document in (entrance, *routes):
            await user.readiness_becomes("xds", document, state="ok")
        steps = [step for step in case["steps"] if step["do"] == "grpc"]
        assert steps
        for step in steps:
            await take(step, stack.gateway_port)
