"""What all bundles share."""

import asyncio
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any

from holdshort.contracts.keys import Key
from holdshort.loader.cache import BundleCache
from holdshort.loader.fetcher import Fetcher
from holdshort.loader.launcher import OpaLauncher


@dataclass(frozen=True)
class BundleContext:
    fetcher: Fetcher
    cache: BundleCache
    launcher: OpaLauncher
    spawn: Callable[[Coroutine[Any, Any, object]], asyncio.Task[object]]
    changed: Callable[[Key], None]
