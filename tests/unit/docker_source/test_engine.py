import contextlib

import pytest

from holdshort.docker_source.engine import Engine, EngineError


@pytest.mark.parametrize(
    ("host", "said"),
    [("unix://{}/none", "cannot list containers: .*/none"), ("{}/none", "DOCKER_HOST .* unusable")],
)
async def test_docker_host_comes_before_a_context_and_is_named_when_wrong(
    host, said, tmp_path, monkeypatch
):
    async def list_containers():
        async with contextlib.aclosing(Engine(())) as engine:
            await engine.containers()

    monkeypatch.setenv("DOCKER_CONTEXT", "absent")
    monkeypatch.setenv("DOCKER_HOST", host.format(tmp_path))
    with pytest.raises(EngineError, match=said):
        await list_containers()
