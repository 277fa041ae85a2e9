"""What the binder is measured against. Each runs as a process of its own.

An informer keeps every Secret and Deployment, and answers `bench.informer` with its counts.
"""

import asyncio
import json
import ssl
import sys

import aiohttp
import nats
import uvloop

objects = {}
counts = {"events": 0}


async def answer_for_informer(client):
    async def answer(request):
        await request.respond(json.dumps(counts | {"objects": len(objects)}).encode())

    await client.subscribe("bench.informer", cb=answer)


async def bus_informer(client):
    async def keep(message):
        counts["events"] += 1
        objects[message.subject] = json.loads(message.data or b"null")

    await client.subscribe("holdshort.changed.>", cb=keep)
    await answer_for_informer(client)


async def cluster_informer(client, url, authority, token):
    async def follow(path):
        async with session.get(path, params={"watch": "true"}) as response:
            async for line in response.content:
                found = json.loads(line)["object"]
                counts["events"] += 1
                objects[found["metadata"]["uid"]] = found

    session = aiohttp.ClientSession(
        url,
        headers={"Authorization": f"Bearer {token}"},
        connector=aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=authority)),
        timeout=aiohttp.ClientTimeout(),
    )
    await answer_for_informer(client)
    await asyncio.gather(follow("/api/v1/secrets"), follow("/apis/apps/v1/deployments"))


async def relay(client, source, destination):
    async def pass_on(message):
        await client.publish(destination, message.data)

    await client.subscribe(source, cb=pass_on)


async def main(role, bus, *arguments):
    roles = {"bus-informer": bus_informer, "cluster-informer": cluster_informer, "relay": relay}
    await roles[role](await nats.connect(bus), *arguments)
    await asyncio.Future()


if __name__ == "__main__":
    uvloop.run(main(*sys.argv[1:]))
