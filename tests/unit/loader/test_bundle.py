import asyncio

from holdshort.contracts.kinds.bundle import POLICY_BUNDLE, PolicyBundleSpec
from holdshort.loader.bundle import Bundle, Workshop
from holdshort.loader.cache import Cache
from holdshort.loader.core.source import Source
from holdshort.loader.settings import Settings
from holdshort.loader.sources import Sources


async def test_a_failure_is_looked_at_each_minute_however_rare_the_polls(tmp_path):
    changes, settings = asyncio.Queue(), Settings()
    sources, cache = Sources(settings, tmp_path), Cache(tmp_path)
    workshop = Workshop(settings, sources, cache, None, asyncio.create_task, changes.put_nowait)
    source = Source(PolicyBundleSpec(path="forbidden", poll_interval="24h"))
    bundle = Bundle(POLICY_BUNDLE.key("shop", "orders"), source, workshop)
    bundle.tend()
    await changes.get()
    assert (bundle.standing().failure.reason, bundle.tend()) == ("SourceForbidden", 60)
