"""`holdshort up --kubeconfig`, with the source's rights and with the binder's alone."""

from tests.e2e.stacks import Up
from tests.support.documents import listener
from tests.support.envoy import fetch
from tests.support.gateway_api import Source, attached
from tests.support.ports import accepts, free_port
from tests.support.waiting import eventually

REDIRECT = {"filters": [{"type": "RequestRedirect", "requestRedirect": {"hostname": "new.test"}}]}


async def test_a_clusters_gateway_gets_a_local_envoy(tmp_path, cluster, admin):
    source, port = Source(None, cluster, admin), free_port()
    gateway, route = source.gateway("edge", listener(port)), attached("moved", REDIRECT)
    await admin.apply(source.gateway_class(), gateway, route)
    file = cluster.kubeconfig("source", token=cluster.source_token)
    variables = {"HOLDSHORT_CONTROLLER_NAME": source.controller_name}

    async with Up(tmp_path, "--kubeconfig", file, variables=variables) as up:
        await source.says(gateway, "Programmed")
        addresses = (await admin.get(gateway))["status"]["addresses"]
        assert addresses == [{"type": "IPAddress", "value": "127.0.0.1"}]
        await source.says(route, "holdshort.dev/Healthy")
        assert (await fetch(port)).status == 302

        await admin.delete(gateway)
        await eventually(lambda: up.run_file["gateways"].keys() == {"default/gateway"})
        assert not await accepts(port)


async def test_an_account_with_the_binders_rights_gets_no_source(tmp_path, cluster):
    async with Up(tmp_path, "--kubeconfig", cluster.kubeconfig()) as up:
        assert "so only its bindings are served" in up.output
        assert "kubernetes-source" not in up.run_file["pids"]
        health = int(up.run_file["health"].rpartition(":")[2])
        await eventually(lambda: fetch(health, "/health?plugins"), lambda got: got.status == 200)
