"""Routes with something behind them that can be broken and mended, without telling Holdshort."""

import datetime
import ssl
from typing import ClassVar, NamedTuple

import aiohttp
import trustme

from tests.support import documents as make
from tests.support.bundles import ALLOW, rego
from tests.support.envoy import replicas
from tests.support.ports import free_port


class Fault(NamedTuple):
    state: str  # of the route's verdict, once the fault has been seen
    needs_traffic: bool = False


class Subject:
    """`inflict` puts it in one of `FAULTS`, whatever the last one was."""

    FAULTS: ClassVar = {}

    def __init__(self, name, site, session):
        self.name, self.host = name, f"{name}.example"
        self.route = make.route(name, make.rule(backend=name), hostnames=[self.host])
        self._site, self._session = site, session
        self._url, self._options = f"http://127.0.0.1:{site.stack.gateway_port}/", {}

    async def start(self, held):
        self.backends = await held.enter_async_context(replicas())
        await self._site.user.apply(
            make.service(self.name), make.slice_of(self.name, self.backends)
        )
        await self.inflict("none")
        await self._site.user.apply(self.route)

    async def works(self):
        """On a new connection, so that there is a handshake."""
        headers = {"Host": self.host, "Connection": "close"}
        try:
            async with self._session.post(self._url, headers=headers, **self._options) as response:
                return response.status == 200
        except aiohttp.ClientError:
            return False

    async def _leave_running(self, count):
        for backend in self.backends[count:]:
            await backend.stop()
        for backend in self.backends[:count]:
            await backend.start()


class Backends(Subject):
    FAULTS: ClassVar = {
        "none": Fault("ok"),
        "one dead": Fault("warn"),
        "two dead": Fault("warn"),
        "all dead": Fault("not_ready"),
        "500": Fault("warn", needs_traffic=True),
    }

    async def inflict(self, fault):
        await self._leave_running({"one dead": 2, "two dead": 1, "all dead": 0}.get(fault, 3))
        for backend in self.backends:
            backend.status = 500 if fault == "500" else 200


class Name(Subject):
    FAULTS: ClassVar = {
        "none": Fault("ok"),
        "unknown": Fault("not_ready"),
        "dead": Fault("not_ready"),
    }

    async def inflict(self, fault):
        self.route["spec"]["rules"][0]["backendRefs"][0]["port"] = self.backends[0].port
        await self._leave_running(0 if fault == "dead" else 1)
        host = make.NO_SUCH_HOST if fault == "unknown" else "localhost"
        await self._site.user.apply(make.external_service(self.name, host))


class Policy(Subject):
    FAULTS: ClassVar = {
        "none": Fault("ok"),
        "undefined": Fault("warn", needs_traffic=True),
        "ill-typed": Fault("warn", needs_traffic=True),
    }

    async def inflict(self, fault):
        self.route["spec"]["rules"] = [make.rule(backend=self.name, bundle=self.name)]
        broken = {"undefined": rego("allow if input.nothing"), "ill-typed": rego("allow := 7")}
        url = self._site.bundles.put(self.name, broken.get(fault, ALLOW))
        await self._site.user.apply(make.bundle(self.name, url=url, pollInterval="1s"))


class Certificate(Subject):
    FAULTS: ClassVar = {
        "none": Fault("ok"),
        "expires": Fault("not_ready"),
        "for another host": Fault("not_ready"),
    }

    def __init__(self, name, site, session):
        super().__init__(name, site, session)
        self._authority, trust, port = trustme.CA(), ssl.create_default_context(), free_port()
        self._authority.configure_trust(trust)
        everyone = {"namespaces": {"from": "All"}}
        self.listener = make.https_listener(
            port, name, name, hostname=self.host, allowedRoutes=everyone
        )
        self._url = f"https://127.0.0.1:{port}/"
        self._options = {"ssl": trust, "server_hostname": self.host}
        parent = {"name": "gateway", "namespace": "default", "sectionName": name}
        self.route["spec"]["parentRefs"] = [parent]

    async def inflict(self, fault):
        host = "other.example" if fault == "for another host" else self.host
        now, left = datetime.datetime.now(datetime.UTC), 3 if fault == "expires" else 86400
        begins, ends = (now + datetime.timedelta(seconds=seconds) for seconds in (-60, left))
        issued = self._authority.issue_cert(host, not_before=begins, not_after=ends)
        await self._site.user.apply(make.tls_secret(self.name, issued, "default"))
