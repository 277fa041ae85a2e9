"""Runs a kubeconfig's exec credential plugin.

lightkube's runner is not used: it refuses the v1 protocol, ignores certificates and expiry, has no
timeout, and puts the plugin's output in its errors.
"""

import asyncio
import contextlib
import os
from datetime import datetime

import msgspec
from msgspec import Struct

from holdshort.kube.errors import CredentialsError
from holdshort.kube.kubeconfig import Cluster, ExecConfig

_TIMEOUT_SECONDS = 30


class ExecCredentialStatus(Struct, rename="camel"):
    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""
    expiration_timestamp: datetime | None = None


class _ExecCredential(Struct):
    status: ExecCredentialStatus


async def run(plugin: ExecConfig, cluster: Cluster) -> ExecCredentialStatus:
    spec = {"interactive": False} | ({"cluster": cluster} if plugin.provide_cluster_info else {})
    request = {"apiVersion": plugin.apiVersion, "kind": "ExecCredential", "spec": spec}
    variables = {variable.name: variable.value for variable in plugin.env or ()}
    variables["KUBERNETES_EXEC_INFO"] = msgspec.json.encode(request).decode()
    who = f"the credential plugin {plugin.command}"
    try:
        process = await asyncio.create_subprocess_exec(
            plugin.command,
            *(plugin.args or ()),
            env=os.environ | variables,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
        )
    except OSError as error:
        raise CredentialsError(f"cannot run {who}: {error.strerror}") from None
    try:
        async with asyncio.timeout(_TIMEOUT_SECONDS):
            output, _ = await process.communicate()
        if process.returncode:
            raise CredentialsError(f"{who} ended with status {process.returncode}")
        status = msgspec.json.decode(output, type=_ExecCredential).status
    except TimeoutError:
        raise CredentialsError(f"{who} took longer than {_TIMEOUT_SECONDS} s") from None
    except ValueError:
        raise CredentialsError(f"{who} did not print an ExecCredential") from None
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
    pair = status.client_certificate_data, status.client_key_data
    if any(pair) != all(pair) or not (status.token or all(pair)):
        raise CredentialsError(f"{who} must give a token, or a certificate and its key")
    return status
