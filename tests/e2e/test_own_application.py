"""Runs docs/tasks/compose.md as it is written, with names and ports of the test's own."""

import collections
import re
import shutil
import ssl

import aiohttp
import pytest
import trustme
import yaml

from tests.e2e.stacks import ROOT, Compose, run
from tests.support.envoy import traffic
from tests.support.ports import free_port
from tests.support.waiting import eventually

HOST = "shop.example"


class Page(Compose):
    """`checkout` and `application` are the two folders in which the page's reader works."""

    def __init__(self, folder, images):
        super().__init__(folder, images)
        self.checkout, self.application = folder / "checkout", folder / "application"
        self.project = self.variables["COMPOSE_PROJECT_NAME"]
        self.namespace = f"{self.project}-shop"
        self.ports = {80: free_port(), 443: free_port()}
        self.variables |= {
            "HOLDSHORT_PROJECTS": self.namespace,
            "HOLDSHORT_PUBLIC_ADDRESS": "127.0.0.1",
            "HOLDSHORT_HTTP_PORT": str(self.ports[80]),
            "HOLDSHORT_HTTPS_PORT": str(self.ports[443]),
        }
        text = (ROOT / "docs/tasks/compose.md").read_text()
        text = re.sub(r"holdshort(?=_default|-intake-1)", self.project, text)
        text = re.sub(r"(?<=: )shop\b(?!\.)", self.namespace, text)
        self.files = dict(re.findall(r"(?s)```yaml\n# (\S+)\n(.*?)```", text))
        self._start, self._function, *self.steps = re.findall(r"(?s)```sh\n(.*?)```", text)
        (self.shown,) = re.findall(r"(?s)```text\n(.*?)```", text)

    async def type(self, commands):
        variables = self.variables | {
            "COMPOSE_PROJECT_NAME": self.namespace,
            "CURL_HOME": str(self.application),
        }
        script = self._function + commands
        return await run("sh", "-ec", script, cwd=self.application, env=variables)

    async def open(self):
        shutil.copytree(ROOT / "deploy", self.checkout / "deploy")
        shutil.copy(ROOT / "docker-compose.yml", self.checkout)
        self.application.mkdir()
        for name, content in (self.files | self._own_files()).items():
            (self.application / name).write_text(content)
        await run("sh", "-ec", self._start, cwd=self.checkout, env=self.variables)

    async def close(self):
        await self.type("docker compose down --timeout 0")
        await super().close()

    def _own_files(self):
        """What the reader brings: a certificate, a name that leads to the machine, and images."""
        authority = trustme.CA()
        self.tls = ssl.create_default_context(cadata=authority.cert_pem.bytes().decode())
        issued = authority.issue_cert(HOST)
        leads = (
            f"connect-to {HOST}:{usual}:127.0.0.1:{port}" for usual, port in self.ports.items()
        )
        service = {
            "image": self.variables["PYTHON_IMAGE"],
            "command": ["python3", "/application.py"],
            "volumes": [f"{ROOT}/tests/e2e/application.py:/application.py:ro"],
        }
        check = {"test": ["CMD", "bash", "-c", ": </dev/tcp/127.0.0.1/8000"], "interval": "1s"}
        services = {"web": service | {"healthcheck": check | {"retries": 60}}, "admin": service}
        return {
            "ca.crt": authority.cert_pem.bytes().decode(),
            "tls.crt": issued.cert_chain_pems[0].bytes().decode(),
            "tls.key": issued.private_key_pem.bytes().decode(),
            ".curlrc": "\n".join(["cacert ca.crt", "noproxy *", *leads]),
            "compose.override.yaml": yaml.safe_dump({"services": services}),
        }


@pytest.mark.timeout(900)
@pytest.mark.compose
async def test_no_request_fails_while_it_is_scaled_and_replaced(stand_ins, tmp_path):
    async def ask():
        url = f"https://127.0.0.1:{page.ports[443]}/"
        options = {"ssl": page.tls, "server_hostname": HOST, "headers": {"Host": HOST}}
        async with session.get(url, **options) as answer:
            return answer.status, await answer.text()

    async def replicas():
        listed = await page.type("docker compose ps --all --quiet web")
        return {container[:12] for container in listed.split()}

    async with Page(tmp_path, stand_ins) as page, aiohttp.ClientSession() as session:
        gateway, up, check, scale, replace = page.steps
        await page.type(gateway + up)
        await eventually(lambda: page.type(f"set +e\n{check}true"), page.shown.__eq__)

        first = await replicas()
        async with traffic(ask, clients=8) as answers:
            for step in (*scale.splitlines(), replace):
                await page.type(step)
                now = await replicas()
                await eventually(lambda now=now: {one[1] for one in answers[-200:]} == now)
        assert len(now) == 2
        assert now.isdisjoint(first)
        failed = collections.Counter(one for one in answers if one[0] != 200)
        print(f"{failed.total()} of {len(answers)} requests failed")
        assert not failed

        listed = await page.compose("config", "--format", "json")
        services = yaml.safe_load(listed)["services"]
        assert [name for name in services if "docker.sock" in str(services[name])] == [
            "docker-source"
        ]
