"""Loading kubeconfigs. One that cannot be used gives one clear line, which quotes no credential."""

import asyncio
import base64
import json
import ssl
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import trustme
import yaml

from holdshort.kube.credentials import KubeCredentials
from holdshort.kube.errors import CredentialsError
from holdshort.kube.kubeconfig import in_cluster, load
from tests.support.waiting import eventually


def from_kubeconfig(path):
    return KubeCredentials(load(path))


async def bearer(credentials):
    return (await credentials.current()).headers["Authorization"].removeprefix("Bearer ")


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
        (kubeconfig({}, current="other"), "Context 'other' not found"),
        (kubeconfig({}).replace("user: u", "user: v"), "no cluster or user named 'v'"),
        (kubeconfig({"token": ["hunter2"]}), r"its user u: Expected .* at `\$.token`"),
        (kubeconfig({}, cluster={"server": None}), "server must be a URL"),
        (kubeconfig({"token": "hunter2", "as": "admin"}), "as is not supported"),
        (kubeconfig({"auth-provider": {"name": "hunter2"}}), "auth-provider is not supported"),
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
    with pytest.raises(CredentialsError, match=complaint) as caught:
        from_kubeconfig(tmp_path / "config")
    assert "hunter2" not in str(caught.value)


def test_outside_a_pod(tmp_path, monkeypatch):
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    with pytest.raises(CredentialsError, match="KUBERNETES_SERVICE_HOST is not set"):
        in_cluster(tmp_path)


def test_a_pod_without_a_service_account(tmp_path, monkeypatch):
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", "1")
    with pytest.raises(CredentialsError, match=r"service account: .*No such file.*token"):
        in_cluster(tmp_path)


@pytest.mark.parametrize(
    ("command", "complaint"),
    [("./absent", "cannot run"), ("false", "status 1"), ("echo", "did not print")],
)
async def test_a_plugin_that_fails(tmp_path, command, complaint):
    plugin = {"apiVersion": "v1", "command": command, "args": ["hunter2"]}
    (tmp_path / "config").write_text(kubeconfig({"exec": plugin}))
    with pytest.raises(CredentialsError, match=complaint) as caught:
        await from_kubeconfig(tmp_path / "config").current()
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("status", [{}, {"token": "a", "clientKeyData": "hunter2"}])
async def test_a_plugin_that_gives_nothing_or_half_a_pair(tmp_path, status):
    plugin = {"apiVersion": "v1", "command": "echo", "args": [json.dumps({"status": status})]}
    (tmp_path / "config").write_text(kubeconfig({"exec": plugin}))
    with pytest.raises(CredentialsError, match="a token, or a certificate and its key"):
        await from_kubeconfig(tmp_path / "config").current()


async def test_a_list_is_merged_and_each_file_has_its_own_relative_paths(tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/token").write_text("mine\n")
    (tmp_path / "mine/config").write_text(
        "current-context: c\nusers: [{name: u, user: {tokenFile: token}}]"
    )
    shared = kubeconfig({"token": "shared"}, "other", {"certificate-authority": "ca.crt"})
    (tmp_path / "config").write_text(shared)
    trustme.CA().cert_pem.write_to_path(tmp_path / "ca.crt")
    listed = Path(f"{tmp_path}/absent:{tmp_path}/mine/config::{tmp_path}/config")
    assert await bearer(from_kubeconfig(listed)) == "mine"
    with pytest.raises(CredentialsError, match="No such file"):
        load(Path(f"{tmp_path}/absent:{tmp_path}/gone"))


def test_nulls_and_what_other_contexts_use_do_not_matter(tmp_path):
    config = yaml.safe_load(kubeconfig({"exec": None}, cluster={"insecure-skip-tls-verify": None}))
    config["users"] += [{"name": "none"}, {"name": "old", "user": {"username": "a"}}]
    config["contexts"] += [{"name": "empty", "context": {"cluster": "", "user": ""}}]
    (path := tmp_path / "a:b").write_text(yaml.safe_dump(config))
    assert load(path).cluster.server == "https://127.0.0.1:1"


async def test_a_plugin_runs_again_when_its_token_expires_and_not_for_each_request(tmp_path):
    (script := tmp_path / "plugin").write_text('#!/bin/sh\nexec cat "$1"\n')
    script.chmod(0o700)
    plugin = {"apiVersion": "v1", "command": "./plugin", "args": [str(tmp_path / "issued")]}
    (tmp_path / "config").write_text(kubeconfig({"exec": plugin}))
    credentials = from_kubeconfig(tmp_path / "config")

    def issue(token, year):
        status = {"token": token, "expirationTimestamp": f"{year}-01-01T00:00:00Z"}
        (tmp_path / "issued").write_text(json.dumps({"status": status}))

    issue("first", 2000)
    assert await bearer(credentials) == "first"
    issue("second", 2999)
    await eventually(lambda: bearer(credentials), "second".__eq__)
    issue("third", 2999)
    assert set(await asyncio.gather(*(bearer(credentials) for _ in range(5)))) == {"second"}


def test_a_private_key_is_never_in_a_named_file(tmp_path, monkeypatch):
    issued = trustme.CA().issue_cert("binder")
    user = {
        "client-certificate-data": base64.b64encode(issued.cert_chain_pems[0].bytes()).decode(),
        "client-key-data": base64.b64encode(issued.private_key_pem.bytes()).decode(),
    }
    (tmp_path / "config").write_text(kubeconfig(user))
    (scratch := tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    load_cert_chain, listings = ssl.SSLContext.load_cert_chain, []

    def listing(*arguments, **options):
        listings.append(list(scratch.iterdir()))
        load_cert_chain(*arguments, **options)

    monkeypatch.setattr(ssl.SSLContext, "load_cert_chain", listing)
    from_kubeconfig(tmp_path / "config")
    assert listings == [[]]


def test_a_binder_without_a_cluster_does_not_import_lightkube():
    script = "import sys, holdshort.binder.service; sys.exit('lightkube' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
