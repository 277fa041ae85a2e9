"""What the binder watches in a cluster, how it signs in, and what its watches survive."""

import asyncio
import base64
import contextlib
import json
import sys

import aiohttp
import pytest
import yaml
from aiohttp import web

from holdshort.kube import kubeconfig
from holdshort.kube.client import KubeClient
from holdshort.kube.credentials import KubeCredentials
from holdshort.kube.errors import ApiUnavailableError
from tests.e2e.stacks import Up
from tests.support.bindings import (
    ROUTE,
    binding,
    counted,
    deployment,
    held_watches,
    open_watches,
    pod,
    selecting,
)
from tests.support.documents import document, secret
from tests.support.kubernetes import BINDER, DEPLOY, definition, manifests, opt_in
from tests.support.ports import free_port
from tests.support.waiting import eventually, has

pytestmark = pytest.mark.cluster

DB = secret("db", type="postgresql", host="first", port="80")
EVENTS, REQUESTS = "holdshort_watch_events", "holdshort_binder_api_requests"


def for_route(name):
    """A binding that needs one watch."""
    return binding(name, service=name, workload=ROUTE | {"name": "r"})


async def follows(admin, user, host, name="db"):
    await admin.apply(secret(name, type="postgresql", host=host, port="80"))
    subject = f"output.binding.servicebinding.{admin.namespace}.{name}"
    await eventually(lambda: user.stored(subject), has(host=host))


async def watches_become(user, expected):
    await eventually(lambda: held_watches(user), lambda found: set(found) == expected)


def report(user):
    return user.stored("report.binder.test")


async def test_watches_only_what_bindings_name(stack, admin, user, start_binder):
    await start_binder()
    standing = {"ServiceBinding", "ClusterWorkloadResourceMapping"}
    assert {watch["kind"] for watch in await open_watches(user)} == standing

    selected = binding("b", workload=selecting(uses="db"))
    await admin.apply(DB, deployment(), binding(), selected)
    await admin.settles(binding())
    await admin.settles(selected, "NoWorkloads")
    a, b = (f"{admin.namespace}/{name}" for name in ("db", "b"))
    assert await held_watches(user) == {
        ("Secret", "db"): [b, a],
        ("Deployment", "web"): [a],
        ("Deployment", "uses=db"): [b],
    }
    await follows(admin, user, "second")
    before = await counted(stack, EVENTS)
    await admin.apply(secret("other", a="b"), deployment("other"))
    await follows(admin, user, "third")
    assert await counted(stack, EVENTS) == before + 1

    await admin.delete(binding())
    await watches_become(user, {("Secret", "db"), ("Deployment", "uses=db")})
    await admin.delete(selected)
    await eventually(lambda: open_watches(user), lambda found: len(found) == 2)


async def test_many_names_share_one_watch_and_part_again(admin, user, start_binder):
    await start_binder()
    bindings = [for_route(f"s{number}") for number in range(20)]
    await admin.apply_many(bindings)
    await watches_become(user, {("Secret", "*")})
    await follows(admin, user, "first", "s0")
    await asyncio.gather(*map(admin.delete, bindings[2:]))
    await watches_become(user, {("Secret", "s0"), ("Secret", "s1")})
    await follows(admin, user, "second", "s0")


async def test_a_binding_over_the_watch_limit_waits_for_room(admin, user, start_binder):
    await start_binder(max_watches=1)
    await admin.apply(DB, deployment(), binding())
    await admin.settles(binding(), "TooManyWatches")
    await admin.apply(for_route("db"), for_route("other"))
    await admin.settles(binding())
    await watches_become(user, {("Secret", "*")})
    await follows(admin, user, "first", "other")


async def test_at_the_watch_limit_a_kind_may_be_watched_everywhere(cluster, stack, admin, user):
    namespaces = [f"{admin.namespace}-{number}" for number in range(13)]
    await asyncio.gather(*map(admin.add_namespace, namespaces))
    route = ROUTE | {"name": "r"}
    await admin.apply_many([for_route("db"), *(binding("db", n, "db", route) for n in namespaces)])
    settings = {"max_watches": 12, "cluster_wide_watches": True}
    await stack.start("binder", kubeconfig=cluster.kubeconfig(), **settings)
    await follows(admin, user, "first")
    await admin.settles(binding("db", namespaces[0]), "SecretNotFound")
    watches = await open_watches(user)
    assert [watch["namespace"] for watch in watches if watch["kind"] == "Secret"] == ["*"]


async def test_rights_to_single_names_are_enough(cluster, admin, user, start_binder):
    names = [f"s{number}" for number in range(18)]
    rbac = "rbac.authorization.k8s.io"
    account = document("v1", "ServiceAccount", "narrow")
    rule = {"apiGroups": [""], "resources": ["secrets"], "verbs": ["get", "list", "watch"]}
    own = {"apiGroups": ["servicebinding.io"], "resources": ["*"], "verbs": ["*"]}
    subjects = [{"kind": "ServiceAccount", "name": "narrow", "namespace": admin.namespace}]
    role = {"apiGroup": rbac, "kind": "ClusterRole", "name": "narrow"}
    rules = [own, rule | {"resourceNames": names}]
    await admin.apply(
        account,
        document(f"{rbac}/v1", "ClusterRole", "narrow", None, rules=rules),
        document(f"{rbac}/v1", "ClusterRoleBinding", "n", None, roleRef=role, subjects=subjects),
    )
    await admin.apply_many([for_route(name) for name in names])
    _, issued = await admin.call("POST", admin.path(account) + "/token", {"spec": {}})
    await start_binder(kubeconfig=cluster.kubeconfig("narrow", token=issued["status"]["token"]))
    await watches_become(user, {("Secret", name) for name in names})
    await follows(admin, user, "first", "s17")


async def test_a_kind_and_the_right_to_it_may_come_later_and_go(admin, user, start_binder):
    await start_binder()
    cache = document("late.test/v1", "Cache", "c", status={"binding": {"name": "db"}})
    bound = binding(service={"apiVersion": "late.test/v1", "kind": "Cache", "name": "c"})
    await admin.apply(DB, deployment(), bound)
    await admin.settles(bound, "KindNotFound")
    await admin.apply(definition("Cache", "late.test"), cache)
    await admin.settles(bound, "Forbidden")
    await admin.apply(opt_in("late.test", "caches"))
    await admin.settles(bound)
    await watches_become(user, {("Cache", "c"), ("Secret", "db"), ("Deployment", "web")})
    await admin.delete(definition("Cache", "late.test"))
    await admin.settles(bound, "KindNotFound")
    await admin.delete(bound)


async def test_failed_bindings_ask_for_nothing_at_rest(stack, admin, start_binder):
    async def requests():
        return await counted(stack, REQUESTS) - await counted(stack, REQUESTS, verb="watch")

    await start_binder(watch_seconds=2)
    unknown = binding("b", service={"apiVersion": "never.test/v1", "kind": "Nothing", "name": "x"})
    await admin.apply(deployment(), binding(), unknown)
    await admin.settles(binding(), "SecretNotFound")
    await admin.settles(unknown, "KindNotFound")
    before, opened = await requests(), await counted(stack, REQUESTS, verb="watch")
    await eventually(lambda: counted(stack, REQUESTS, verb="watch"), lambda n: n >= opened + 5)
    assert await requests() == before


async def test_what_changed_while_the_binder_was_away(stack, admin, user, start_binder):
    await start_binder()
    selected = binding(workload=selecting(uses="db"))
    await admin.apply(DB, deployment(labels={"uses": "db"}), selected, for_route("gone"))
    await admin.settles(selected)
    for name in ("db", "gone"):
        await follows(admin, user, "first", name)
    await stack.kill("binder")
    await admin.apply(deployment(labels={"uses": "nothing"}))
    await admin.delete(for_route("gone"))
    addresses = f"output.binding.servicebinding.{admin.namespace}"
    readiness = await user.record(f"holdshort.{addresses}.db")
    await start_binder()
    await admin.settles(selected, "NoWorkloads")
    assert await admin.pod_view(deployment()) == {}
    await eventually(lambda: user.stored(f"{addresses}.gone"), lambda found: found is None)
    assert readiness == []


async def test_survives_a_restart_of_the_api_server(cluster, admin, user, start_binder):
    await start_binder()
    await admin.apply(DB, deployment(), binding())
    await admin.settles(binding())
    await follows(admin, user, "second")
    readiness = await user.record(
        f"holdshort.readiness.binder.test.servicebinding.{admin.namespace}.db"
    )
    cluster.kill_server()
    try:
        await eventually(lambda: report(user), has(state="warn", reason="ClusterUnavailable"))
    finally:
        await cluster.start_server()
    await follows(admin, user, "third")
    await eventually(lambda: report(user), has(state="ok"))
    assert [readiness for _, readiness in readiness if readiness["state"] != "ok"] == []


class Relay:
    """Stands before the API server, and spoils the next watch on Secrets as it is told to."""

    def __init__(self, session):
        self.faults = []
        self._session = session

    async def handle(self, request):
        query = dict(request.query)
        spoil = self.faults and "watch" in query and request.path.endswith("/secrets")
        fault = self.faults.pop() if spoil else None
        if fault == "429":
            return web.Response(status=429, headers={"Retry-After": "1"})
        if fault == "410":
            query["resourceVersion"] = "1"
        names = ("Authorization", "Accept", "Content-Type")
        async with self._session.request(
            request.method,
            request.path,
            params=query,
            data=await request.read() or None,
            headers={name: request.headers[name] for name in names if name in request.headers},
        ) as answer:
            response = web.StreamResponse(status=answer.status)
            await response.prepare(request)
            if fault == "silence":
                await asyncio.Future()
            async for chunk in answer.content.iter_any():
                await response.write(chunk)
        return response


@pytest.fixture
async def relay(cluster):
    connector = aiohttp.TCPConnector(ssl=cluster.tls())
    async with aiohttp.ClientSession(cluster.url, connector=connector) as session:
        relay, port = Relay(session), free_port()
        runner = web.ServerRunner(
            web.Server(relay.handle, handler_cancellation=True), shutdown_timeout=0.01
        )
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", port).start()
        relay.kubeconfig = cluster.kubeconfig("relayed", server=f"http://127.0.0.1:{port}")
        yield relay
        await runner.cleanup()


@pytest.mark.parametrize("fault", ["410", "429", "silence"])
async def test_a_watch_survives(admin, user, start_binder, relay, fault):
    relay.faults.append(fault)
    await start_binder(kubeconfig=relay.kubeconfig, watch_seconds=2)
    await admin.apply(DB, for_route("db"))
    await eventually(lambda: not relay.faults)
    await follows(admin, user, "second")


async def test_an_absent_cluster_does_not_hold_up_the_bus(cluster, stack, user):
    nowhere = cluster.kubeconfig("nowhere", server=f"https://127.0.0.1:{free_port()}")
    await stack.start("intake", "binder", kubeconfig=nowhere)
    await user.apply(DB, deployment(), binding())
    await user.readiness_becomes("binder", binding(), state="ok")
    await eventually(lambda: report(user), has(state="warn", reason="ClusterUnavailable"))


def signed_in(path):
    return KubeCredentials(kubeconfig.load(path))


def client_for(found):
    return KubeClient(found, user_agent="test", max_requests=1, metric="test.requests")


async def who_am_i(found):
    client = client_for(found)
    try:
        path = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
        answer = await eventually(lambda: attempt(client.write("POST", path, {})), seconds=15)
        return json.loads(answer)["status"]["userInfo"]["username"]
    finally:
        await client.close()


async def attempt(request):
    (answer,) = await asyncio.gather(request, return_exceptions=True)
    return None if isinstance(answer, Exception) else answer


async def test_signs_in_with_a_client_certificate(cluster):
    key = base64.b64encode((cluster.folder / "client.key").read_bytes()).decode()
    user = {"client-certificate": "client.crt", "client-key-data": key}
    assert await who_am_i(signed_in(cluster.kubeconfig("c", **user))) == BINDER


async def test_runs_a_plugin_again_when_its_token_is_refused(cluster, tmp_path):
    script = (
        "import json, os, pathlib, sys; ran = pathlib.Path(sys.argv[1]);"
        "assert json.loads(os.environ['KUBERNETES_EXEC_INFO'])['spec']['cluster']['server'];"
        "token = os.environ['TOKEN'] if ran.exists() else 'expired'; ran.touch();"
        "print(json.dumps({'status': {'token': token}}))"
    )
    plugin = {
        "apiVersion": "client.authentication.k8s.io/v1",
        "command": sys.executable,
        "args": ["-c", script, str(tmp_path / "ran")],
        "env": [{"name": "TOKEN", "value": cluster.binder_token}],
        "provideClusterInfo": True,
    }
    assert await who_am_i(signed_in(cluster.kubeconfig("e", exec=plugin))) == BINDER


async def test_signs_in_with_a_certificate_from_a_plugin(cluster, tmp_path):
    status = {
        "clientCertificateData": (cluster.folder / "client.crt").read_text(),
        "clientKeyData": (cluster.folder / "client.key").read_text(),
    }
    (issued := tmp_path / "issued").write_text(json.dumps({"status": status}))
    version = "client.authentication.k8s.io/v1"
    path = cluster.kubeconfig(
        "p", exec={"apiVersion": version, "command": "cat", "args": [str(issued)]}
    )
    assert await who_am_i(signed_in(path)) == BINDER


async def test_the_certificate_is_checked_against_tls_server_name(cluster):
    def naming(name):
        path = cluster.kubeconfig("named", fields={"tls-server-name": name})
        return signed_in(path)

    assert await who_am_i(naming("cluster.test")) == BINDER
    client = client_for(naming("other.test"))
    with pytest.raises(ApiUnavailableError, match=r"not valid for 'other\.test'"):
        await client.get("/version")
    await client.close()


async def test_a_cluster_is_reached_through_its_proxy(cluster, admin, user, start_binder):
    asked = set()

    async def pipe(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(ConnectionError):
            while chunk := await reader.read(65536):
                writer.write(chunk)

    async def tunnel(reader, writer):
        asked.add((await reader.readuntil(b"\r\n\r\n")).partition(b" HTTP/")[0])
        answers, requests = await asyncio.open_connection("127.0.0.1", cluster.port)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(pipe(reader, requests), pipe(answers, writer))

    port, closed = free_port(), f"127.0.0.1:{free_port()}"
    with contextlib.closing(await asyncio.start_server(tunnel, "127.0.0.1", port)):
        fields = {"proxy-url": f"http://127.0.0.1:{port}", "tls-server-name": "cluster.test"}
        await start_binder(kubeconfig=cluster.kubeconfig("proxied", f"https://{closed}", fields))
        await admin.apply(DB, for_route("db"))
        await follows(admin, user, "second")
    assert asked == {f"CONNECT {closed}".encode()}


async def test_up_serves_a_cluster(cluster, admin, tmp_path):
    relative = f"../{cluster.folder.name}/{cluster.kubeconfig().name}"
    variables = {"HOLDSHORT_NAMESPACES": admin.namespace}
    async with Up(tmp_path, "--kubeconfig", relative, variables=variables):
        await admin.apply(DB, deployment(), binding())
        await admin.settles(binding())
        assert (await admin.pod_view(deployment()))["/bindings/db/host"] == "first"


async def test_a_cluster_that_serves_only_v1beta1(new_cluster, stack, tmp_path):
    def older(made):
        return made | {"apiVersion": "servicebinding.io/v1beta1"}

    definitions = manifests(DEPLOY / "crds.yaml")
    for found in definitions:
        found["spec"]["versions"] = [found["spec"]["versions"][-1] | {"storage": True}]
    [mapping] = manifests(DEPLOY / "mappings.yaml")
    (path := tmp_path / "older.yaml").write_text(yaml.safe_dump_all([*definitions, older(mapping)]))
    template = {"spec": pod(restartPolicy="Never")}
    spec = {"schedule": "@daily", "jobTemplate": {"spec": {"template": template}}}
    job = document("batch/v1", "CronJob", "nightly", spec=spec)
    bound = older(
        binding(workload={"apiVersion": "batch/v1", "kind": "CronJob", "name": "nightly"})
    )

    with new_cluster() as cluster:
        await cluster.start([path])
        await stack.start("binder", kubeconfig=cluster.kubeconfig())
        async with cluster.admin("older") as admin:
            before = await admin.apply(DB, job)
            await admin.apply(bound)
            await admin.settles(bound)
            assert (await admin.get(job))["spec"] != before["spec"]
            await admin.delete(bound)
            assert (await admin.get(job))["spec"] == before["spec"]


async def test_signs_in_as_a_pod_and_reads_a_rotated_token(cluster, tmp_path, monkeypatch):
    (tmp_path / "ca.crt").write_bytes(cluster.authority.read_bytes())
    (tmp_path / "token").write_text("expired")
    (tmp_path / "namespace").write_text("holdshort")
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(cluster.port))
    found = KubeCredentials(kubeconfig.in_cluster(tmp_path))
    (tmp_path / "token").write_text(cluster.binder_token + "\n")
    assert await who_am_i(found) == BINDER


async def test_a_binding_on_the_bus_hides_its_namesake_until_it_is_deleted(
    stack, admin, user, start_binder
):
    async def leads_to(host):
        await eventually(lambda: user.stored(f"output.binding.{key}"), has(host=host))

    key, route = f"servicebinding.{admin.namespace}.db", ROUTE | {"name": "r"}
    await stack.start("intake")
    await start_binder()
    once = binding(workload=route, annotations={"holdshort.dev/follow": "false"})
    await admin.apply(DB, once)
    await leads_to("first")
    on_bus = binding(namespace=admin.namespace, workload=route)
    await user.apply(secret("db", admin.namespace, host="bus", port="80"), on_bus)
    await leads_to("bus")
    readiness = await user.readiness_becomes("binder", key, state="warn", reason="Namesake")
    assert "(BoundOnce)" in readiness["message"]

    await stack.stop("binder")  # the hidden address is stored nowhere
    await start_binder()
    await user.delete(on_bus)
    await leads_to("first")
    await user.readiness_becomes("binder", key, state="ok", reason="BoundOnce")
