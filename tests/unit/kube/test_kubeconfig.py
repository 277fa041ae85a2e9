"""A kubeconfig that cannot be used gives one clear line, which quotes nothing from it."""

import json

import pytest
import yaml

from holdshort.kube.credentials import from_kubeconfig, from_pod
from holdshort.kube.errors import CredentialsError
from holdshort.runtime.errors import StartupError


def kubeconfig(user, current="c", cluster=()):
    return yaml.safe_dump(
        {
            "current-context": current,
            "contexts": [{"name": "c", "context": {"cluster": "k", "user": "u"}}],
            "clusters": [
                {"name": "k", "cluster": {"server": "https://127.0.0.1:1", **dict(cluster)}}
            ],
            "users": [{"name": "u", "user": user}],
        }
    )


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "no current-context"),
        ("token: hunter2: [", "not valid YAML at line 1"),
        ("token: !!int hunter2", "not valid YAML"),
        ("token: !!int ''", "not valid YAML"),
        ("current-context: c\ncontexts: hunter2", "Expected `array`"),
        (kubeconfig({}, current="other"), "no context named other"),
        (kubeconfig({"username": "a", "password": "hunter2"}), "username is not supported"),
        (kubeconfig({"token": "hunter2\nHost: x"}), "characters that no token has"),
        (kubeconfig({}, cluster={"proxy-url": "socks5://a:hunter2@127.0.0.1:1"}), "with http://"),
        (kubeconfig({"tokenFile": "absent"}), "cannot read"),
        (kubeconfig({"client-key-data": "hunter2"}), "not base64"),
        (kubeconfig({"client-key-data": "hunter22"}), "certificates cannot be used"),
    ],
)
def test_a_bad_kubeconfig(tmp_path, text, complaint):
    (tmp_path / "config").write_text(text)
    with pytest.raises(StartupError, match=complaint) as caught:
        from_kubeconfig(tmp_path / "config")
    assert "hunter2" not in str(caught.value)


def test_outside_a_pod(tmp_path):
    with pytest.raises(StartupError, match="KUBERNETES_SERVICE_HOST is not set"):
        from_pod({}, tmp_path)


@pytest.mark.parametrize(
    ("command", "complaint"),
    [("./absent", "cannot run"), ("false", "status 1"), ("echo", "did not print")],
)
async def test_a_plugin_that_fails(tmp_path, command, complaint):
    plugin = {"apiVersion": "v1", "command": command, "args": ["hunter2"]}
    (tmp_path / "config").write_text(kubeconfig({"exec": plugin}))
    with pytest.raises(CredentialsError, match=complaint) as caught:
        await from_kubeconfig(tmp_path / "config").identity()
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("status", [{}, {"token": "a", "clientKeyData": "hunter2"}])
async def test_a_plugin_that_gives_nothing_or_half_a_pair(tmp_path, status):
    plugin = {"apiVersion": "v1", "command": "echo", "args": [json.dumps({"status": status})]}
    (tmp_path / "config").write_text(kubeconfig({"exec": plugin}))
    with pytest.raises(CredentialsError, match="a token, or a certificate and its key"):
        await from_kubeconfig(tmp_path / "config").identity()
