"""The docker-source on the real engine, with Envoy on the host."""

import asyncio
import contextlib

import pytest

from holdshort.docker_source.core.labels import own_name
from tests.e2e.stacks import run
from tests.support.bundles import only
from tests.support.docker import Project, SocketProxy, base_images
from tests.support.documents import bundle, endpoints, route, rule, service
from tests.support.envoy import Envoy, traffic
from tests.support.ports import free_port
from tests.support.waiting import eventually, has

pytestmark = [pytest.mark.compose, pytest.mark.timeout(900)]

SOURCE = "docker-source"
HOST = "shop.test"


class Site:
    """A public route of a user's own takes every request that no container's route does."""

    def __init__(self, stack, user, project, envoy):
        self.stack, self.user, self.project, self.envoy = stack, user, project, envoy

    def launch_source(self, **settings):
        self.stack.launch(
            SOURCE, projects=f"{self.project.name},guest-{self.project.name}", **settings
        )

    def key(self, kind, name):
        return f"{kind}.{self.project.name}.{name}"

    async def ask(self, path="/", host=HOST, **headers):
        """The name of the container that answers, `fallback`, or a failure's status."""
        answer = await self.envoy.get(path, host=host, headers=headers)
        if answer.status != 200:
            return answer.status
        return "fallback" if answer.body.startswith(b"{") else answer.body.decode().strip()

    async def comes_to(self, *expected, path="/", **options):
        async def answers():
            return {await self.ask(path, **options) for _ in range(8)}

        await eventually(answers, lambda found: found == set(expected))

    async def says(self, kind, name, *words, **fields):
        def accept(verdict):
            return has(**fields)(verdict) and all(w in (verdict["message"] or "") for w in words)

        await eventually(lambda: self.user.verdict(self.key(kind, name)), accept)

    async def source_says(self, **fields):
        subject = f"report.{SOURCE}.test"
        return await eventually(lambda: self.user.stored(subject), has(**fields))


@pytest.fixture
async def site(stack, user, backend):
    base_images()
    await stack.start("intake", "xds", "loader", "health-aggregator")
    await user.apply(service("web"), endpoints("web", backend.port), route("fallback"))
    async with Project() as project:
        await user.apply(bundle("staff", project.name, files={"p.rego": only("ada")}))
        site = Site(stack, user, project, await Envoy.start(stack))
        await site.comes_to("fallback")
        yield site


async def docker(*arguments):
    return await run("docker", *arguments)


async def test_endpoints_follow_the_containers(site):
    project = site.project
    first = await project.start("web-1", host=HOST)
    site.launch_source(networks=project.network, host_address="127.0.0.1")
    await site.comes_to("web-1")
    await site.says("httproute", "web", state="ok", source=SOURCE)

    check = "--health-cmd=test -e /tmp/well", "--health-interval=300ms", "--health-retries=1"
    second = await project.start("web-2", *check, "--health-start-period=1h", host=HOST)
    await project.start("web-run", "--label=com.docker.compose.oneoff=True", host=HOST)
    await docker("pause", first)
    await site.says("service", "web", f"{first} is paused", f"{second} has not passed")
    await site.comes_to(503)
    await docker("unpause", first)
    await docker("exec", second, "touch", "/tmp/well")
    await site.comes_to("web-1", "web-2")
    await docker("exec", second, "rm", "/tmp/well")
    await site.comes_to("web-1")
    await docker("rm", "--force", second)

    await project.add_network(other := f"{project.network}-a")
    await docker("network", "connect", other, first)
    await docker("network", "disconnect", project.network, first)
    words = f"{first} has an IPv4 address only on {other}", f"connect it to {project.network}"
    await site.says("service", "web", *words, state="not_ready", reason="NoAddress")
    await docker("network", "connect", project.network, first)
    await docker("kill", "--signal=HUP", first)

    # A route that came as an event names the Service of a container on the host's network.
    port = free_port()
    await project.start("api-1", f"--env=PORT=127.0.0.1:{port}", network="host", port=port)
    api = rule(backend={"name": "api", "port": port})
    await site.user.apply(route("own", api, namespace=project.name, hostnames=["api.test"]))
    await site.comes_to("api-1", host="api.test")
    await site.comes_to("web-1")

    inner = {"network": f"container:{first}", "port": 8001, "host": "inner.test"}
    await project.start("inner-1", "--env=PORT=8001", **inner)
    await site.comes_to("inner-1", host="inner.test")

    stopping = asyncio.create_task(docker("stop", "--timeout=600", first))
    await site.says("service", "web", f"{first} is stopping", reason="NoReadyContainer")
    await site.comes_to(503)
    await docker("kill", first)
    await stopping
    await docker("start", first)
    await site.comes_to("web-1")


async def test_a_protected_route_stays_closed_whatever_becomes_of_its_container(site):
    project, admin = site.project, {"host": HOST, "path": "/admin"}
    site.launch_source()
    container = await project.start("admin-1", **admin)
    await project.start("blog-1", host="blog.test")
    await site.comes_to("admin-1", path="/admin/")

    # The route was public, and the label that was to protect it is mistyped.
    await docker("rm", "--force", container)
    await site.says("service", "admin", "were removed; it is kept for 300 s")
    await site.comes_to(503, path="/admin/")
    async with traffic(lambda: site.ask("/admin/"), clients=1) as answers:
        await project.start("admin-1", **admin, bundel="staff")
        await site.says("httproute", "admin", container, "'holdshort.dev/bundel'", reason="Invalid")
        await site.comes_to(500, path="/admin/")
        await site.comes_to("blog-1", host="blog.test")

        await docker("rm", "--force", container)
        await project.start("admin-1", **admin, bundle="staff")
        await site.comes_to("admin-1", path="/admin/", **{"x-user": "ada"})
        public = await project.start("admin-2", **admin)
        await site.says("httproute", "admin", container, public, "holdshort.dev/bundle")
        await site.comes_to(503, path="/admin/", **{"x-user": "ada"})
        await docker("rm", "--force", public)
        await docker("restart", "--timeout=0", container)
        await site.comes_to("admin-1", path="/admin/", **{"x-user": "ada"})

        # Another project wants the Service, without the bundle, and its owner's container goes.
        async with Project(f"guest-{project.name}") as guest:
            intruder = await guest.start("admin-1", **admin, namespace=project.name)
            await site.says("service", own_name(intruder), f"stays with {container}")
            await docker("rm", "--force", container)
            await site.says("service", "admin", "were removed")
        await project.start("admin-1", **admin, bundle="staff")
        await site.comes_to("admin-1", path="/admin/", **{"x-user": "ada"})

        # It is removed while the source is down, and a new source finds the route an orphan.
        await site.stack.stop(SOURCE)
        await docker("rm", "--force", container)
        site.launch_source()
        await site.stack.ready(SOURCE)
        await site.says("httproute", "admin", reason="NoEndpoints")
    assert set(answers) == {403, 500, 503}

    await project.start("new-1", host=HOST, path="/new/*", port=None)
    await site.says("httproute", "new", "holdshort.dev/path", state="error")
    await site.comes_to(500, path="/new/page")

    # A service that is renamed does not wait behind its old route.
    await docker("rm", "--force", f"{project.name}-blog-1")
    renamed = await project.start("news-1", host="blog.test")
    await site.comes_to("news-1", host="blog.test")

    await site.stack.stop(SOURCE)
    site.launch_source(linger_seconds=1)
    await site.comes_to("fallback", path="/admin/")
    await docker("rm", "--force", renamed)
    await site.comes_to("fallback", host="blog.test")
    await site.says("service", "news", state="gone")


async def test_nothing_is_deleted_while_the_engine_is_away_or_refuses(site, tmp_path_factory):
    project, user = site.project, site.user
    proxy = SocketProxy(tmp_path_factory.mktemp("engine") / "s")
    settings = {"env": {"DOCKER_HOST": proxy.url}, "linger_seconds": 0}
    first = await project.start("web-1", host=HOST)
    async with contextlib.AsyncExitStack() as running:
        running.push_async_callback(proxy.stop)
        await proxy.start()
        site.launch_source(**settings)
        await site.comes_to("web-1")
        await site.source_says(state="ok")
        events = await user.record("holdshort.apply.>")

        await proxy.stop()
        await site.source_says(state="error", reason="EngineUnavailable")
        proxy.denied = "/containers/json"
        await proxy.start()
        refused = "cannot list containers: forbidden by the proxy"
        await site.source_says(message=f"{refused}; routes and endpoints stay as they are")

        # A first list, of a container that cannot be inspected.
        await site.stack.stop(SOURCE)
        proxy.denied = "/containers/[0-9a-f]+/json"
        site.launch_source(**settings)
        report = await site.source_says(state="warn", reason="ContainerUnreadable")
        assert first in report["message"]
        await site.stack.ready(SOURCE)
        proxy.denied = None
        await site.source_says(state="ok")
        assert events == []
        assert await site.ask() == "web-1"

        await proxy.stop()
        await project.start("web-2", host=HOST)
        await proxy.start()
        await site.comes_to("web-1", "web-2")

        site.launch_source(name="standby", **settings)
        await site.stack.ready("standby")
        await site.stack.kill(SOURCE)
        await docker("rm", "--force", first)
        await eventually(lambda: len(events) == 2)
        assert [len(body["endpoints"]) for _, body in events] == [2, 1]
        await site.comes_to("web-2")
