"""A user of the contract, with nothing but a NATS client."""

import json

import nats

from tests.support.waiting import PATIENCE, eventually, has

KNOWN_GROUPS = {
    *("", "apps", "batch", "discovery.k8s.io", "gateway.networking.k8s.io"),
    *("servicebinding.io", "kuma.io", "holdshort.dev"),
}


def key_of(document):
    """`<kind>.<namespace>.<name>`. Text is taken to be a key already."""
    if isinstance(document, str):
        return document
    if "apiVersion" not in document:
        return f"{document['type'].lower()}.{document.get('mesh', '_')}.{document['name']}"
    group = document["apiVersion"].rpartition("/")[0]
    suffix = "" if group in KNOWN_GROUPS else "_" + group.replace(".", "_")
    metadata = document["metadata"]
    return f"{document['kind'].lower()}{suffix}.{metadata.get('namespace', '_')}.{metadata['name']}"


class User:
    def __init__(self, client):
        self.nats = client

    @classmethod
    async def connect(cls, url):
        async def stay_quiet(error):
            pass

        return cls(
            await nats.connect(
                url.split(","),
                reconnect_time_wait=0.05,
                max_reconnect_attempts=-1,
                error_cb=stay_quiet,
            )
        )

    async def close(self):
        if self.nats.is_connected:
            await self.nats.flush()
        await self.nats.close()

    async def request(self, subject, body=b"", headers=None):
        """The JSON answer, or None when nobody listens or the bus is away."""
        if not self.nats.is_connected:
            return None
        try:
            answer = await self.nats.request(subject, body, timeout=5, headers=headers)
        except (nats.errors.NoRespondersError, nats.errors.TimeoutError):
            return None
        return json.loads(answer.data)

    async def publish(self, key, body, headers=None):
        """Publishes raw bytes as a change event, and returns the revision."""
        ack = await eventually(lambda: self.request(f"holdshort.apply.{key}", body, headers))
        return ack["seq"]

    async def apply(self, *documents):
        """Returns the last one's revision."""
        for document in documents:
            revision = await self.publish(key_of(document), json.dumps(document).encode())
        return revision

    async def send(self, source, document, **headers):
        """An event of a source, or of users for None. A key alone is a deletion.

        `batch_commit=2` stands for the header `Holdshort-Batch-Commit: 2`.
        """
        given = ({"source": source} | headers).items()
        named = {f"Holdshort-{n.title().replace('_', '-')}": str(v) for n, v in given if v}
        body = {"deleted": True} if isinstance(document, str) else document
        return await self.publish(key_of(document), json.dumps(body).encode(), named or None)

    async def batch(self, name, *documents, commit=None):
        """Events of one batch, of which the last may commit it. A key alone is a deletion."""
        for place, document in enumerate(documents, 1):
            count = commit if place == len(documents) else None
            revision = await self.send(None, document, batch=name, batch_commit=count)
        return revision

    async def delete(self, document):
        return await self.publish(key_of(document), b'{"deleted": true}')

    async def update_stream(self, config):
        api = f"$JS.API.STREAM.UPDATE.{config['name']}"
        assert "error" not in await self.request(api, json.dumps(config).encode())

    async def verdict(self, document):
        return await self.request(f"holdshort.query.health.resource.{key_of(document)}")

    async def verdict_becomes(self, document, seconds=PATIENCE, **fields):
        return await eventually(lambda: self.verdict(document), has(**fields), seconds=seconds)

    async def overall(self):
        return await self.request("holdshort.query.health.overall")

    async def stored(self, subject):
        """The newest value on a subject under the prefix, or None if it is absent or gone."""
        root = subject.split(".")[: 2 if subject.startswith("own.") else 1]
        stream = "_".join(["HOLDSHORT", *root]).upper()
        try:
            message = await self.nats.jetstream().get_last_msg(stream, f"holdshort.{subject}")
        except nats.errors.Error:
            return None
        return None if "Holdshort-Deleted" in (message.headers or {}) else json.loads(message.data)

    async def readiness(self, component, document, instance="test"):
        """What one service says of a resource."""
        return await self.stored(f"own.readiness.{component}.{instance}.{key_of(document)}")

    async def readiness_becomes(self, component, document, **fields):
        return await eventually(lambda: self.readiness(component, document), has(**fields))

    async def record(self, subject):
        """A list that collects (subject, JSON body) for each message from now on."""
        seen = []

        async def keep(message):
            seen.append((message.subject, json.loads(message.data) if message.data else None))

        await self.nats.subscribe(subject, cb=keep)
        await self.nats.flush()
        return seen
