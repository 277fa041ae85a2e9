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
    request, expect, sample = step["request"], step["expect"], step.get("sample")
    served = collections.Counter()
    # The suite allows several rounds, as weights are drawn at random. We add the rounds up.
    async with channel(port, request.get("authority")) as opened:
        count = sample["count"] * 5 if sample else 1
        replies = [await call_on(opened, request["method"]) for _ in range(count)]
    for reply in replies:
        assert reply.code == expect["code"]
        if reply.echo:
            assert reply.echo["method"] == request["method"]
            assert reply.echo["backend"].startswith(expect.get("backend", {}).get("podPrefix", ""))
            served[reply.echo["backend"]] += 1
    for name, share in sample["shares"].items() if sample else ():
        assert served[name] / served.total() == pytest.approx(
            share, abs=share and sample["tolerance"]
        )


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
