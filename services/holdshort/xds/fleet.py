"""The connected proxies, by Gateway."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager

from holdshort.contracts.keys import Key
from holdshort.contracts.records import ProxyStatus
from holdshort.contracts.timestamps import timestamp
from holdshort.xds.core.ads.snapshot import Diff
from holdshort.xds.core.rollout.progress import AckStatus
from holdshort.xds.proxy import Proxy

log = logging.getLogger(__name__)

# A proxy that joins others has this long to catch up before it counts against every route.
JOINING_SECONDS = 5


class Fleet:
    def __init__(self, on_progress: Callable[[Key], None]) -> None:
        self._on_progress = on_progress
        self._proxies: dict[Key, set[Proxy]] = defaultdict(set)
        self._credit: dict[Proxy, int] = {}

    def __contains__(self, node: Key) -> bool:
        return node in self._proxies

    @contextmanager
    def connected(self, proxy: Proxy) -> Iterator[None]:
        def end_credit() -> None:
            del self._credit[proxy]
            self._on_progress(node)

        node, peer = proxy.node, proxy.peer
        others = self.delivery(node)
        self._credit[proxy] = others.acknowledged if others else 0
        timer = asyncio.get_running_loop().call_later(JOINING_SECONDS, end_credit)
        self._proxies[node].add(proxy)
        self._on_progress(node)
        log.info("a proxy of %s connected from %s", node, peer)
        try:
            yield
        finally:
            log.info("the proxy of %s at %s disconnected", node, peer)
            timer.cancel()
            self._credit.pop(proxy, None)
            self._proxies[node].remove(proxy)
            if not self._proxies[node]:
                del self._proxies[node]
            self._on_progress(node)

    def offer(self, node: Key, changes: Diff, namespaces: Collection[str]) -> None:
        for proxy in self._proxies.get(node, ()):
            proxy.offer(changes, namespaces)

    def is_behind(self, nodes: Iterable[Key]) -> bool:
        """Whether a proxy of any of these has yet to ACK something."""
        proxies = (proxy for node in nodes for proxy in self._proxies.get(node, ()))
        return any(proxy.acknowledged != proxy.snapshot.generation for proxy in proxies)

    def proxies(self, node: Key) -> list[Proxy]:
        return list(self._proxies.get(node, ()))

    def delivery(self, node: Key) -> AckStatus | None:
        if not (proxies := self._proxies.get(node)):
            return None
        return AckStatus(
            min(proxy.acknowledged or self._credit.get(proxy, 0) for proxy in proxies),
            {key: message for proxy in proxies for key, message in proxy.nacks.items()},
            any(proxy.observes for proxy in proxies),
            frozenset().union(*(proxy.lookups.unfinished(time.monotonic()) for proxy in proxies)),
        )

    def statuses(self) -> list[ProxyStatus]:
        return sorted(
            ProxyStatus(
                str(proxy.node),
                proxy.peer,
                timestamp(proxy.connected_at),
                proxy.snapshot.generation - (proxy.acknowledged or 0),
                proxy.last_nack,
                proxy.observes,
            )
            for proxies in self._proxies.values()
            for proxy in proxies
        )
