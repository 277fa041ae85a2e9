"""The real docker-compose.yml and Dockerfile, on stand-ins for the base images."""

import json
import os
import shutil
import subprocess
import sys

import pytest
import yaml

from holdshort.runtime.programs import ENVOY, OPA
from holdshort.runtime.settings import CommonSettings
from holdshort.xds.core.bootstrap import bootstrap
from tests.e2e.main_job import COMPONENTS, MainJob
from tests.e2e.stacks import ROOT, Compose, run


def docker_can(*arguments):
    command = ["docker", *arguments]
    return shutil.which("docker") and not subprocess.run(command, capture_output=True).returncode


@pytest.fixture
async def stand_ins():
    if not docker_can("info"):
        pytest.skip("no Docker engine")
    if not docker_can("compose", "version"):
        pytest.skip("no docker compose")
    if os.geteuid() or not shutil.which("debootstrap"):
        pytest.skip("the stand-in images need root and debootstrap")
    script = ROOT / "tests/e2e/stand-ins.sh"
    printed = await run(script, sys.executable, OPA.require(), ENVOY.require())
    return dict(line.split("=") for line in printed.split())


@pytest.mark.timeout(900)
async def test_the_main_job(stand_ins, tmp_path):
    async with Compose(tmp_path, stand_ins) as stack:
        await check_the_containers(stack)
        await MainJob(stack).play()
        assert "overall" in await stack.compose("exec", "-T", "intake", "holdshort", "status")


async def check_the_containers(stack):
    containers = json.loads(
        await run("docker", "inspect", *(await stack.compose("ps", "--quiet")).split())
    )
    names = {each["Config"]["Labels"]["com.docker.compose.service"] for each in containers}
    assert names == {*COMPONENTS, "nats", "envoy", "shop-backend", "shop-bundles"}
    for container in containers:
        assert container["State"]["Health"]["Status"] == "healthy"
        assert container["RestartCount"] == 0
        assert container["HostConfig"]["RestartPolicy"]["Name"] == "unless-stopped"
        assert (await run("docker", "exec", container["Id"], "id", "-u")).strip() != "0"
        for bindings in (container["HostConfig"]["PortBindings"] or {}).values():
            assert [binding["HostIp"] for binding in bindings] == ["127.0.0.1"]


def test_envoys_file_is_the_bootstrap_that_xds_expects():
    expected = bootstrap(CommonSettings().default_gateway, "xds", 18000, 9901)
    path = ROOT / "deploy/envoy.yaml"
    assert yaml.safe_load(path.read_text()) == expected, yaml.safe_dump(expected, sort_keys=False)
