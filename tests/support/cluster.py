"""A `Stack` whose bus is a JetStream cluster of three real servers on loopback."""

import json
import os
import signal

import aiohttp

from holdshort.cli.up.plan import nats_settings
from holdshort.runtime.programs import NATS
from holdshort.runtime.settings import Address
from tests.support.stack import Stack
from tests.support.waiting import eventually

NODES = ("nats-1", "nats-2", "nats-3")
# As 2.10.27 starts, its Raft sender races the setting of the system account. If it wins, the node
# can never answer its peers. On one thread it waits its turn.
ONE_THREAD = {"GOMAXPROCS": "1"}


class Cluster(Stack):
    """Each node is a process like any other: `kill("nats-2")`, then `start_node("nats-2")`."""

    def __init__(self, folder, nodes=NODES):
        super().__init__(folder)
        self.nodes = nodes
        self.nats_urls = [f"nats://{self.address(node, 'clients')}" for node in nodes]
        self.nats_url = ",".join(self.nats_urls)

    def launch(self, component, **settings):
        return super().launch(component, **{"stream_replicas": len(self.nodes), **settings})

    async def start_nats(self):
        """Starts the nodes that are not running, and waits until all have caught up."""
        for node in self.nodes:
            if node not in self.processes or self.processes[node].process.returncode is not None:
                self.launch_node(node)
        for node in self.nodes:
            await self.caught_up(node)
        if len(self.nodes) > 1:
            await eventually(self._is_whole)

    async def _is_whole(self):
        """A node may call itself healthy before the leader counts it as a member."""
        for node in self.nodes:
            group = json.loads((await self.probe(node, "/jsz"))[1])["meta_cluster"]
            if sum(peer["current"] for peer in group.get("replicas", ())) == len(self.nodes) - 1:
                return True
        return False

    async def start_node(self, node):
        self.launch_node(node)
        await self.caught_up(node)

    def launch_node(self, node):
        host, port = self.address(node, "clients").split(":")
        settings = nats_settings(Address(host, int(port)))
        settings |= {"server_name": node, "http": self.address(node)}
        if len(self.nodes) > 1:
            settings["cluster"] = {
                "name": "holdshort",
                "pool_size": -1,  # these two as in deploy/cluster/nats.conf
                "ping_interval": "2s",
                "listen": self.address(node, "routes"),
                "routes": [f"nats://{self.address(peer, 'routes')}" for peer in self.nodes],
            }
        file = self.folder / f"{node}.conf"
        file.write_text(json.dumps(settings, indent=2))
        command = [NATS.require(), "--config", file, "--store_dir", self.folder / node]
        self.spawn(node, command, env=os.environ | ONE_THREAD)

    async def caught_up(self, node):
        await eventually(lambda: self.probe(node, "/healthz"), lambda got: got and got[0] == 200)

    def freeze(self, name):
        self.processes[name].process.send_signal(signal.SIGSTOP)

    async def leader(self, stream):
        """The node that leads a stream, such as `HOLDSHORT_APPLY`. Waits out an election."""

        async def claimant():
            for node in self.nodes:
                if (await self._streams(node)).get(stream, {}).get("leader") == node:
                    return node
            return None

        return await eventually(claimant)

    async def _streams(self, node):
        """What a node knows of each stream's replicas. Nothing, if it is dead or frozen."""
        url = f"http://{self.address(node)}/jsz?streams=true"
        try:
            async with aiohttp.request("GET", url, timeout=aiohttp.ClientTimeout(1)) as response:
                accounts = (await response.json()).get("account_details", ())
        except (aiohttp.ClientError, TimeoutError):
            return {}
        return {
            stream["name"]: stream.get("cluster", {})
            for account in accounts
            for stream in account.get("stream_detail", ())
        }
