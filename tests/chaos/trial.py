"""A site under traffic, a publisher that keeps the model, and the count of broken promises."""

import asyncio
import contextlib
import functools
import itertools
import json
import random
import time

import aiohttp

from tests.chaos.changes import Changes
from tests.chaos.model import Model
from tests.chaos.outcome import Comparison, missing_from_the_log
from tests.chaos.resources import Batch, Invalid, Resource
from tests.chaos.site import Site
from tests.chaos.traffic import Traffic
from tests.support.waiting import eventually

PATIENCE = 90


class Trial:
    def __init__(self, site, session, seed):
        self.site = site
        self.model = Model()
        self.changes = Changes(random.Random(f"changes {seed}"))
        self.traffic = Traffic(site, self.model, session)
        self.acknowledged = 0
        self.lost = []
        self.is_alone = True  # nothing is applied that the model does not know
        self._receipts = []

    @classmethod
    @contextlib.asynccontextmanager
    async def running(cls, folder, layout="single", seed=0, requests_per_second=100, **options):
        """Begins with everything working, and ends by checking the three promises."""
        async with (
            Site.running(folder, layout, **options) as site,
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(30)) as session,
        ):
            trial = cls(site, session, seed)
            await trial.publish(*trial.changes.opening())
            await trial.converge()
            requests = asyncio.create_task(trial.traffic.run(requests_per_second))
            try:
                yield trial
                await trial.converge()
                await trial.publish(*trial.changes.closing())
                await trial.converge()
            finally:
                print(trial.summary())
                requests.cancel()
                with contextlib.suppress(asyncio.CancelledError):
                    await requests
            assert trial.traffic.counts["public"] > 0
            assert trial.traffic.counts["protected"] > 0

    async def offer(self, event):
        """Sends an event once. Returns the bus's refusal or silence, or None if it is stored."""
        version, body = self.model.sending(event), self._body(event)
        ack = await self.site.user.request(f"holdshort.apply.{event.key}", body)
        if ack is None or "error" in ack:
            return ack["error"]["description"] if ack else "no answer"
        self._note(event, version, body, ack["seq"])
        return None

    async def flood(self, events, stay_in_log=True):
        """Sends events in order as fast as the bus takes them. It has to take each."""
        for is_batch, run in itertools.groupby(events, lambda event: isinstance(event, Batch)):
            await self._flood(iter(run), is_batch, stay_in_log)

    async def _flood(self, events, are_batches, stay_in_log):
        if are_batches:
            await self.publish(*events)
        request = self.site.user.nats.request
        while some := list(itertools.islice(events, 128)):
            sent = [(event, self.model.sending(event), self._body(event)) for event in some]
            acks = await asyncio.gather(
                *(request(f"holdshort.apply.{one.key}", body, PATIENCE) for one, _, body in sent)
            )
            for one, ack in zip(sent, acks, strict=True):
                self._note(*one, json.loads(ack.data)["seq"])
            if not stay_in_log:
                self._receipts.clear()

    def _body(self, event):
        if isinstance(event, Resource):
            return json.dumps(event.document(self.site)).encode()
        return event.body

    def _note(self, event, version, body, revision):
        self.model.acknowledged(event, version, revision)
        self._receipts.append((revision, event.key, body))
        self.acknowledged += 1

    async def publish(self, *events, pause=0):
        """Sends each event until it is acknowledged, and only then the next."""
        for event in events:
            if isinstance(event, Batch):
                await self._publish_batch(event, pause)
            else:
                await eventually(lambda e=event: self.offer(e), lambda no: not no, seconds=PATIENCE)
                await asyncio.sleep(pause)

    async def _publish_batch(self, batch, pause):
        """No event of it may take effect before its commit is sent. A short one's are rejected."""
        meant = [Invalid(one.key, b"") if batch.is_short else one for one in batch.events]
        revisions = []
        for place, event in enumerate(batch.events, 1):
            # The id keeps an event that is sent again from being counted twice.
            headers = {"Holdshort-Batch": batch.name, "Nats-Msg-Id": f"{batch.name}-{place}"}
            if place == len(batch.events):
                headers["Holdshort-Batch-Commit"] = str(place + batch.is_short)
                versions = [self.model.sending(one) for one in meant]
            send = functools.partial(
                self.site.user.request, f"holdshort.apply.{event.key}", self._body(event), headers
            )
            ack = await eventually(send, lambda ack: ack and "error" not in ack, seconds=PATIENCE)
            revisions.append(ack["seq"])
            await asyncio.sleep(pause)
        for one, event, version, revision in zip(
            meant, batch.events, versions, revisions, strict=True
        ):
            self._note(one, version, self._body(event), revision)

    async def converge(self, seconds=PATIENCE):
        """Waits until the system agrees with the model, and fails if any promise was broken."""
        receipts, self._receipts = self._receipts, []
        self.lost += [event async for event in missing_from_the_log(self.site, receipts)]
        deadline = time.monotonic() + seconds
        while True:
            comparison = Comparison(self.site, self.model, self.traffic, self.is_alone)
            differences = await comparison.differences()
            if not differences or time.monotonic() > deadline:
                break
            await asyncio.sleep(0.3)
        self.lost += comparison.lost
        await self.traffic.drain()
        self.check_promises()
        assert not differences, _listed(f"not converged after {seconds} s", differences)
        self.model.agreed(comparison.serving)

    def _broken(self):
        return {
            "acknowledged events lost": self.lost,
            "wrongly allowed requests": self.traffic.wrongly_allowed,
            "failed public requests": self.traffic.failed_public,
        }

    def check_promises(self):
        for title, cases in self._broken().items():
            assert not cases, _listed(title, cases)

    def summary(self):
        rows = {"acknowledged events": self.acknowledged}
        rows |= {f"requests, {sort}": count for sort, count in sorted(self.traffic.counts.items())}
        rows |= {title: len(cases) for title, cases in self._broken().items()}
        return "".join(f"\n{title:<32}{count:>8,}" for title, count in rows.items())


def _listed(title, cases):
    return "\n".join([f"{title}: {len(cases)}", *cases[:10]])
