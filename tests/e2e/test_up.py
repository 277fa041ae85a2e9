"""`holdshort up` as a supervisor: what it restarts, what it refuses, and what it leaves behind."""

import asyncio
import json
import os
import signal
import socket
import subprocess

import aiohttp
import psutil
import pytest

from holdshort.cli.up.plan import Choices, make_plan, nats_settings
from holdshort.runtime.programs import ENVOY, NATS, OPA
from holdshort.runtime.settings import loopback
from tests.e2e.main_job import COMPONENTS
from tests.e2e.stacks import Up
from tests.support import documents
from tests.support.envoy import traffic
from tests.support.holding import held, holding_backend
from tests.support.ports import accepts, free_port
from tests.support.stack import HOLDSHORT
from tests.support.user import User
from tests.support.waiting import eventually, has

POLICY = {"policy.rego": "package envoy.authz\nallow := true"}


async def status(url):
    try:
        async with aiohttp.request("GET", url) as response:
            return response.status
    except aiohttp.ClientConnectionError:
        return None


def alive(processes):
    def runs(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return list(filter(runs, processes))


def refusal(folder, *flags, status=1, **variables):
    """The one line with which it gives up."""
    command = [*HOLDSHORT, "up", "--dir", folder, "--free-ports", *flags]
    done = subprocess.run(
        command, env=os.environ | variables, capture_output=True, text=True, timeout=90
    )
    assert (done.returncode, done.stdout) == (status, ""), done.stderr
    (line,) = (x for x in done.stderr.splitlines() if not x.startswith("holdshort: waiting for"))
    return line


@pytest.fixture(autouse=True)
def hangups_are_heard():
    """Under nohup, `up` would inherit an ignored SIGHUP and rightly keep running."""
    before = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    yield
    signal.signal(signal.SIGHUP, before)


@pytest.mark.parametrize(
    "ending", [signal.SIGINT, signal.SIGHUP, signal.SIGKILL], ids=lambda s: s.name
)
async def test_nothing_is_left_behind(tmp_path, ending):
    async with Up(tmp_path) as up:
        user = await User.connect(up.nats_url)
        bundle = documents.bundle("open", files=POLICY, preload=True)
        await user.apply(bundle)
        await user.verdict_becomes(bundle, state="ok")
        await user.close()
        family = psutil.Process(up.child.pid).children(recursive=True)
        assert "opa" in {process.name() for process in alive(family)}

        up.child.process.send_signal(ending)
        assert await up.child.wait() == (-ending if ending == signal.SIGKILL else 0)
        await eventually(lambda: alive(family), lambda left: not left)
        assert up.run_file is None
        assert "Traceback" not in up.output


async def test_whatever_dies_is_restarted_at_the_same_address(tmp_path):
    async with Up(tmp_path) as up:
        before = up.run_file
        assert set(before["pids"]) == {*COMPONENTS, "nats", "envoy"}
        for pid in before["pids"].values():
            os.kill(pid, signal.SIGKILL)

        def all_new(now):
            return not set(now["pids"].values()) & set(before["pids"].values())

        after = await eventually(lambda: up.run_file, all_new)
        assert after | {"pids": None} == before | {"pids": None}
        await eventually(lambda: status(f"{before['health']}/health"), lambda code: code == 200)
        await eventually(lambda: status(before["gateway"]), lambda code: code == 404)
        assert "envoy was ended by signal 9; starting it again" in up.output


async def test_each_gateway_has_an_envoy_and_run_json_names_only_live_ports(tmp_path, backend):
    def gateway(name, *ports, namespace="shop"):
        listeners = (documents.listener(port, f"p{port}") for port in ports)
        return documents.gateway(name, *listeners, namespace=namespace)

    async def listens(path, *ports):
        urls = [f"http://127.0.0.1:{port}" for port in sorted(ports)]
        await eventually(lambda: up.run_file["gateways"].get(path), has(urls=urls))
        return urls

    one, two, moved = free_port(), free_port(), free_port()
    async with Up(tmp_path) as up:
        user = await User.connect(up.nats_url)
        parents = [{"name": "old"}, {"name": "new"}]
        await user.apply(documents.service("web"), documents.endpoints("web", backend.port))
        await user.apply(gateway("old", one), documents.route("web", parentRefs=parents))
        await user.send("docker-source", gateway("new", two))
        await user.verdict_becomes("httproute.shop.web", state="ok")
        urls = await listens("shop/old", one) + await listens("shop/new", two)
        assert [await status(url) for url in (*urls, up.gateway_url)] == [200, 200, 404]

        async with traffic(lambda: status(urls[1]), clients=1) as seen:
            await user.apply(gateway("old", one, two))
            verdict = await user.verdict_becomes("gateway.shop.old", reason="PortUnavailable")
            assert f"port {two} belongs to the Gateway shop/new" in verdict["message"]
            await listens("shop/old")

            with socket.create_server(("127.0.0.1", 0)) as busy:
                port = busy.getsockname()[1]
                await user.apply(gateway("old", one, port))
                await listens("shop/old", one)
                await eventually(
                    lambda: user.verdict("gateway.shop.old"),
                    lambda verdict: "Address already in use" in (verdict["message"] or ""),
                )
            await listens("shop/old", one, port)
            await user.verdict_becomes("gateway.shop.old", state="ok")

            process = psutil.Process(up.run_file["pids"]["envoy.shop.old"])
            await user.delete("gateway.shop.old")
            await eventually(lambda: "envoy.shop.old" not in up.run_file["pids"])
            assert up.run_file["gateways"].keys() == {"default/gateway", "shop/new"}
            assert not alive([process])
        assert set(seen) == {200}

        await user.apply(gateway("gateway", moved, namespace="default"))
        assert await listens("default/gateway", moved) == [up.run_file["gateway"]]
        await user.close()

        await up.stop()
        with socket.create_server(("127.0.0.1", moved)):
            await up.start()
            assert up.run_file["gateway"] is None
        await listens("default/gateway", moved)
        assert await status(up.run_file["gateway"]) == 404
        assert await status(*await listens("shop/new", two)) == 200
        assert "Traceback" not in up.output


async def test_an_envoy_drains_and_has_the_ports_of_streams_and_listener_sets(tmp_path, backend):
    async def listens(path, *urls):
        await eventually(lambda: up.run_file["gateways"].get(path), has(urls=list(urls)))

    async def slow_request(port):
        backend.requests.clear()
        slow = asyncio.create_task(status(f"http://127.0.0.1:{port}/?delay=2"))
        await eventually(lambda: backend.requests)
        return slow

    def listener_set(name, port):
        spec = {"parentRef": {"name": "edge"}, "listeners": [documents.listener(port)]}
        return documents.document(documents.GATEWAY_API, "ListenerSet", name, spec=spec)

    tcp, added, other = free_port(), free_port(), free_port()
    edge = documents.gateway("edge", documents.listener(tcp, "tcp", "TCP"))
    edge["spec"]["allowedListeners"] = {"namespaces": {"from": "Same"}}
    parents = [{"name": "added", "kind": "ListenerSet"}, {"name": "other"}]
    rules = {"backendRefs": [{"name": "held", "port": 80}]}
    stream = documents.route("held", rules, parentRefs=[{"name": "edge"}]) | {"kind": "TCPRoute"}
    async with Up(tmp_path, "--drain-seconds=600") as up, holding_backend() as holder:
        user = await User.connect(up.nats_url)
        for name, port in (("web", backend.port), ("held", holder)):
            await user.apply(documents.service(name), documents.endpoints(name, port))
        await user.apply(edge, documents.gateway("other", documents.listener(other)), stream)
        await user.apply(listener_set("added", added), documents.route("web", parentRefs=parents))
        await user.verdict_becomes("httproute.shop.web", state="ok")
        await listens("shop/edge", f"http://127.0.0.1:{added}", f"tcp://127.0.0.1:{tcp}")

        # A set that asks for another Gateway's port closes neither, and keeps a port that it has.
        await user.apply(listener_set("greedy", other))
        await user.verdict_becomes("listenerset.shop.greedy", reason="ProxyRefused")
        await user.delete("listenerset.shop.greedy")
        for port in (tcp, added):
            await user.apply(documents.gateway(f"late-{port}", documents.listener(port)))
            await user.verdict_becomes(f"gateway.shop.late-{port}", reason="PortUnavailable")

        slow = await slow_request(other)
        await user.delete("gateway.shop.other")
        assert await slow == 200
        await eventually(lambda: "envoy.shop.other" not in up.run_file["pids"])
        await user.close()

        async with held(tcp, "/", 1) as connection:
            slow = await slow_request(added)
            up.child.process.terminate()
            await eventually(lambda: accepts(added), lambda does: not does)
            assert await slow == 200
            await eventually(lambda: "envoy.shop.edge waits up to 600 s" in up.output)
            assert await connection.echo() == 1
            up.child.process.send_signal(signal.SIGINT)
            assert await up.child.wait() == 0
        assert "Traceback" not in up.output


async def test_losing_its_folder_ends_the_run_in_one_line(tmp_path):
    async with Up(tmp_path) as up:
        pids = up.run_file["pids"]
        up.state.rename(tmp_path / "elsewhere")
        os.kill(pids["intake"], signal.SIGKILL)
        assert await up.child.wait() == 1
        assert up.output.splitlines()[-1].startswith("holdshort: cannot use")
        assert not any(map(psutil.pid_exists, pids.values()))


async def test_settings_reach_the_services_and_one_folder_serves_one_run(tmp_path):
    gateway, authz = free_port(), free_port()
    variables = {
        "HOLDSHORT_AUTHZ": f"127.0.0.1:{authz}",
        "HOLDSHORT_REQUIRE": "billing",
        "DOCKER_HOST": f"unix://{tmp_path}/no-engine",
        "NATS_URL": f"nats://127.0.0.1:{free_port()}",
    }
    flags = ("--gateway", "edge/front", "--gateway-port", str(gateway), "--docker")
    async with Up(tmp_path, *flags, variables=variables) as up:
        assert up.gateway_url == f"http://127.0.0.1:{gateway}"
        assert up.run_file["authz"] == f"http://127.0.0.1:{authz}"
        assert await status(up.gateway_url) == 404
        assert await status(f"{up.run_file['health']}/health") == 503  # billing is missing
        user = await User.connect(up.nats_url)
        source = await eventually(
            lambda: user.request("holdshort.query.health.component.docker-source"),
            lambda verdict: "no-engine" in (verdict["message"] or ""),
        )
        assert (source["ready"], source["required"]) == (False, False)
        await user.close()
        node = json.loads((up.state / "envoy.json").read_text())["node"]
        assert node["id"] == "gateway.edge.front"
        assert up.state.stat().st_mode & 0o077 == 0
        assert (up.state / ".gitignore").read_text() == "*\n"

        assert "another `holdshort up` is using" in refusal(up.state)
        assert up.run_file


def test_a_busy_port(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        port = busy.getsockname()[1]
        line = refusal(tmp_path, "--nats-port", str(port))
    assert line == f"holdshort: cannot listen on 127.0.0.1:{port} for NATS: Address already in use"


def test_one_port_given_twice(tmp_path):
    port = str(free_port())
    assert "cannot both have" in refusal(tmp_path, "--nats-port", port, "--health-port", port)


@pytest.mark.parametrize("missing", [NATS, OPA, ENVOY], ids=lambda program: program.name)
def test_a_missing_program(tmp_path, missing):
    for program in {NATS, OPA, ENVOY} - {missing}:
        (tmp_path / program.name).symlink_to(program.require())
    line = refusal(tmp_path / "state", PATH=str(tmp_path), HOLDSHORT_TOOLS_DIR=str(tmp_path))
    assert missing.requirement in line
    assert "holdshort tools install" in line


def test_bad_settings(tmp_path):
    assert "--gateway" in refusal(tmp_path, "--gateway", "no-namespace", status=2)
    assert "HOLDSHORT_FILE_MODE" in refusal(tmp_path, status=2, HOLDSHORT_FILE_MODE="rw")


def test_a_folder_that_is_a_file(tmp_path):
    (tmp_path / "file").touch()
    assert "cannot use" in refusal(tmp_path / "file")


def test_a_service_that_cannot_start_is_quoted(tmp_path):
    line = refusal(tmp_path, HOLDSHORT_FILE_GROUP="no-such-group")
    assert "binder exited" in line
    assert "no-such-group" in line


@pytest.mark.parametrize("bindings_only", [False, True])
def test_the_binder_and_the_source_are_given_the_kubeconfig(tmp_path, bindings_only):
    file = tmp_path / "cluster"
    choices = Choices(tmp_path, free_ports=True, kubeconfig=file, bindings_only=bindings_only)
    launches = make_plan(choices, {}).launches
    assert launches["binder"].variables["HOLDSHORT_KUBECONFIG"] == str(file)
    assert ("kubernetes-source" in launches) != bindings_only


def test_the_kubeconfig_may_be_a_list_of_files(tmp_path):
    (tmp_path / "second").write_text("{")
    listed = f"{tmp_path / 'absent'}:{tmp_path / 'second'}"
    assert "second is not valid YAML" in refusal(tmp_path / "state", "--kubeconfig", listed)


def test_a_missing_kubeconfig(tmp_path):
    line = refusal(tmp_path / "state", "--kubeconfig", tmp_path / "absent", status=2)
    assert "--kubeconfig" in line


def test_nats_syncs_each_write():
    assert nats_settings(loopback(1))["jetstream"]["sync_interval"] == "always"
