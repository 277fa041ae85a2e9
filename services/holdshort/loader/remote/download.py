"""Downloads a file, unless it is unchanged: from a web server, an OCI registry or S3."""

import asyncio
import hashlib
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import BinaryIO

import aiohttp
from yarl import URL

from holdshort.loader.core.failures import UnauthorizedError, download_failed, download_too_large
from holdshort.loader.core.source import Fetched, Location, SecretValues
from holdshort.loader.remote import oci, s3
from holdshort.loader.remote.authorization import Authorizer
from holdshort.loader.remote.client import Client, Headers, MakeRoom, Network, shown

_LONG_POLLING = "application/vnd.openpolicyagent.bundles"


@dataclass(frozen=True)
class Download:
    namespace: str
    location: Location
    secret: SecretValues
    etag: str | None
    wait: int  # how long the server may hold the request, in seconds
    target: BinaryIO
    make_room: MakeRoom


class Downloader:
    def __init__(self, network: Network, seconds: float, max_bytes: int) -> None:
        self._network = network
        self._seconds = seconds
        self._max_bytes = max_bytes
        self._authorizer = Authorizer()

    async def fetch(self, url: str, job: Download) -> Fetched:
        by_scheme = {"oci": self._from_a_registry, "s3": self._from_a_bucket}
        fetch = by_scheme.get(url.partition(":")[0], self._from_a_server)
        try:
            async with asyncio.timeout(self._seconds + job.wait) as limit:
                return await fetch(url, job, limit)
        except TimeoutError:
            message = f"{shown(url)} took over {self._seconds:g} s (--download-seconds)"
            raise download_failed(message) from None
        except UnauthorizedError:
            self._authorizer.forget(job.secret)
            raise

    async def _from_a_server(self, url: str, job: Download, limit: asyncio.Timeout) -> Fetched:
        """By OPA's Bundle Service API."""
        address = URL(url, encoded=True)
        client = self._client(address, job)
        headers = {"Prefer": "modes=snapshot" + (f";wait={job.wait}" if job.wait else "")}
        if job.location.data_path:
            headers = {"Accept": "application/json, */*"}
        credentials = await self._authorizer.headers(client)
        async with client.request(
            "GET", address, _unless(job.etag, headers), credentials
        ) as answer:
            return await self._take(client, answer, url, job, limit)

    async def _from_a_bucket(self, url: str, job: Download, limit: asyncio.Timeout) -> Fetched:
        address = s3.address(url, job.secret)
        client = self._client(address, job)
        signed = await self._network.threads.run(job.namespace, s3.signature, address, job.secret)
        async with client.request("GET", address, _unless(job.etag, {}), signed) as answer:
            if answer.status in (301, 400) and (
                region := answer.headers.get("x-amz-bucket-region")
            ):
                raise download_failed(f"{url} is in {region[:40]}; set AWS_REGION in its Secret")
            return await self._take(client, answer, url, job, limit)

    async def _from_a_registry(self, url: str, job: Download, limit: asyncio.Timeout) -> Fetched:
        """The manifest's digest serves as the ETag."""
        reference = oci.Reference.of(job.location, job.secret)
        client = self._client(reference.registry, job)
        repository = oci.Repository(client, reference, await self._authorizer.headers(client))
        if job.etag and await repository.has(job.etag):
            return Fetched(False, job.etag)
        digest, layer = await repository.resolve()
        if digest == job.etag:
            return Fetched(False, digest)
        checksum = hashlib.sha256()
        async with repository.open(layer) as answer:
            await self._save(answer, job, limit, checksum.update)
        if f"sha256:{checksum.hexdigest()}" != layer.digest:
            raise download_failed(f"the layer of {url} does not have its digest")
        return Fetched(True, digest)

    def _client(self, home: URL, job: Download) -> Client:
        return Client(self._network, job.namespace, home, job.secret, job.make_room)

    async def _take(
        self,
        client: Client,
        answer: aiohttp.ClientResponse,
        url: str,
        job: Download,
        limit: asyncio.Timeout,
    ) -> Fetched:
        long_polls = answer.content_type == _LONG_POLLING
        if answer.status == 304 and job.etag:
            return Fetched(False, job.etag, long_polls)
        client.require_ok(answer, url)
        await self._save(answer, job, limit)
        etag = answer.headers.get("ETag", "")
        return Fetched(True, etag if re.fullmatch(r"[ -~]{1,1024}", etag) else None, long_polls)

    async def _save(
        self,
        answer: aiohttp.ClientResponse,
        job: Download,
        limit: asyncio.Timeout,
        observe: Callable[[bytes], None] = lambda _: None,
    ) -> None:
        if (answer.content_length or 0) > self._max_bytes:
            raise download_too_large(self._max_bytes)
        clock = asyncio.get_running_loop().time
        async for chunk, _ in answer.content.iter_chunks():
            # A wait for room is not the server's fault, so the download's clock stops.
            left = (limit.when() or math.inf) - clock()
            limit.reschedule(None)
            await job.make_room(len(chunk))
            limit.reschedule(clock() + left)
            job.target.write(chunk)
            observe(chunk)


def _unless(etag: str | None, headers: dict[str, str]) -> Headers:
    return headers | ({"If-None-Match": etag} if etag else {})
