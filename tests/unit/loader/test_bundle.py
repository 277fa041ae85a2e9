import asyncio

from holdshort.contracts.kinds.bundle import POLICY_BUNDLE, PolicyBundleSpec
from holdshort.loader.bundle import Bundle
from holdshort.loader.cache import BundleCache
from holdshort.loader.context import BundleContext
from holdshort.loader.core.source import BundleSource
from holdshort.loader.fetcher import Fetcher
from holdshort.loader.settings import Settings


async def test_a_failure_is_reconciled_each_minute_however_rare_the_polls(tmp_path):
    changes, settings = asyncio.Queue(), Settings()
    fetcher, cache = Fetcher(settings, tmp_path), BundleCache(tmp_path)
    context = BundleContext(fetcher, cache, None, asyncio.create_task, changes.put_nowait)
    source = BundleSource(PolicyBundleSpec(path="forbidden", poll_interval="24h"))
    bundle = Bundle(POLICY_BUNDLE.key("shop", "orders"), source, context)
    bundle.reconcile()
    await changes.get()
    assert (bundle.status().failure.reason, bundle.reconcile()) == ("SourceForbidden", 60)
