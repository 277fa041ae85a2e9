"""The cases derived from the Gateway API conformance suite, on a real Envoy."""

import contextlib
import json
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
import pytest_asyncio

from holdshort.admission.documents import admit
from holdshort.admission.parsing import read_documents
from holdshort.contracts.kinds.base import AdmissionConfig
from holdshort.contracts.problems import InvalidError
from tests.support.cases import each_case
from tests.support.documents import endpoints, gateway, listener, service
from tests.support.envoy import Envoy, echo_backend
from tests.support.stack import Stack
from tests.support.user import User, key_of
from tests.support.waiting import eventually

INFRA = "gateway-conformance-infra"
BACKENDS = {
    INFRA: ["infra-backend-v1", "infra-backend-v2", "infra-backend-v3"],
    "gateway-conformance-app-backend": ["app-backend-v1", "app-backend-v2"],
    "gateway-conformance-web-backend": ["web-backend"],
}


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def site(tmp_path_factory):
    async with contextlib.AsyncExitStack() as cleanup:
        stack = Stack(tmp_path_factory.mktemp("gateway-api"))
        cleanup.callback(stack.close)
        await stack.start_nats()
        await stack.start("intake", "xds")
        user = await User.connect(stack.nats_url)
        cleanup.push_async_callback(user.close)
        backends = []
        for namespace, names in BACKENDS.items():
            for name in names:
                backends.append(await cleanup.enter_async_context(echo_backend(name)))
                port = backends[-1].port
                await user.apply(service(name, namespace, 8080), endpoints(name, port, namespace))
        entrance = gateway("same-namespace", listener(stack.gateway_port), namespace=INFRA)
        await user.apply(entrance)
        envoy = await Envoy.start(stack, key_of(entrance))
        yield SimpleNamespace(user=user, envoy=envoy, backends=backends)


async def in_effect(user, route, revision):
    await user.readiness_becomes("xds", route, revision=revision, active_revision=revision)


def check(answer, expect):
    assert answer.status == expect["status"]
    if "backend" in expect:
        assert answer.echo["backend"] == expect["backend"]
    if upstream := expect.get("upstream"):
        echo = answer.echo
        assert echo["path"] == upstream.get("path", echo["path"])
        assert echo["headers"]["host"] == upstream.get("host", echo["headers"]["host"])
        for name, value in upstream.get("headers", {}).items():
            assert echo["headers"][name.lower()] == value
        assert not {name.lower() for name in upstream.get("absent_headers", ())} & {
            *echo["headers"]
        }
    for name, value in expect.get("headers", {}).items():
        assert ",".join(answer.headers.getall(name)) == value
    assert not any(name in answer.headers for name in expect.get("absent_headers", ()))
    if redirect := expect.get("redirect"):
        url = urlsplit(answer.headers["Location"])
        found = {"scheme": url.scheme, "host": url.hostname, "port": url.port, "path": url.path}
        assert {part: str(found[part]) for part in redirect} == {
            part: str(value) for part, value in redirect.items()
        }


@pytest.mark.asyncio(loop_scope="module")
@each_case("gateway-api/*.json")
async def test_requests(site, path):
    case_file = json.loads(path.read_text())
    routes = [document for document in case_file["resources"] if document["kind"] == "HTTPRoute"]
    others = [document for document in case_file["resources"] if document not in routes]
    try:
        for document in others:
            await site.user.apply(document)
        for route in routes:
            await in_effect(site.user, route, await site.user.apply(route))
        for case in case_file["cases"]:
            request = dict(case["request"])
            sets_headers = request.pop("backend_sets_headers", case.get("backend_sets_headers", {}))
            for backend in site.backends:
                backend.response_headers = sets_headers
            check(await site.envoy.get(**request), case["expect"])
    finally:
        for document in routes + others:
            await site.user.delete(document)
        for route in routes:
            await eventually(lambda r=route: site.user.readiness("xds", r), lambda said: not said)


def admit_all(path):
    return [admit(source, AdmissionConfig()) for source in read_documents(path.read_bytes())]


@each_case("gateway-api/valid/*.yaml")
def test_a_valid_manifest_is_accepted(path):
    assert admit_all(path)


@each_case("gateway-api/invalid/*.yaml")
def test_an_invalid_manifest_is_refused_with_its_field_and_line(path):
    with pytest.raises(InvalidError) as refusal:
        admit_all(path)
    assert all(problem.path[0] == "spec" and problem.line for problem in refusal.value.problems)
