"""What a site uses, sampled over a run, and whether that is flat."""

import contextlib
import statistics
from collections import defaultdict
from typing import NamedTuple

import psutil

from tests.support.bindings import counted

MIB = 1024 * 1024


class Measure(NamedTuple):
    """It is flat if it grows by no more than `share` of itself, or by `slack` if that is more."""

    name: str
    share: float = 0
    slack: float = 0


MEMORY = Measure("memory, KiB", slack=2048)
COLLECTED_MEMORY = Measure("memory, KiB", share=0.25)  # Go lets its heap double between collections
BLOCKS = Measure("Python blocks", share=0.02)
DESCRIPTORS = Measure("descriptors", share=0.1, slack=2)
TASKS = Measure("tasks", slack=2)
STORED = Measure("stored, KiB", share=0.1, slack=64)  # the log is trimmed an eighth at a time


class Trend(NamedTuple):
    """The medians of a run's thirds. Bounded histories fill during the first."""

    owner: str
    measure: Measure
    first: float
    second: float
    last: float

    @classmethod
    def of(cls, owner, measure, samples):
        third = len(samples) // 3
        parts = samples[:third], samples[third:-third], samples[-third:]
        return cls(owner, measure, *map(statistics.median, parts))

    @property
    def allowance(self):
        return max(self.measure.share * self.second, self.measure.slack)

    @property
    def is_flat(self):
        return self.last - self.second <= self.allowance


class Usage:
    def __init__(self, site):
        self._site = site
        self._samples = defaultdict(list)

    async def sample(self):
        async for owner, measure, value in self._measure():
            self._samples[owner, measure].append(value)

    def trends(self):
        return [Trend.of(*which, samples) for which, samples in self._samples.items()]

    async def _measure(self):
        site = self._site
        for role, names in site.roles.items():
            for name in names:
                process = site.process(name)
                memory = COLLECTED_MEMORY if role == "nats" else MEMORY
                yield name, memory, process.memory_info().rss / 1024
                yield name, DESCRIPTORS, process.num_fds()
                if role in site.services:
                    yield name, BLOCKS, await counted(site.stack, "holdshort_memory_blocks", name)
                    yield name, TASKS, await counted(site.stack, "holdshort_tasks", name)
        yield "every OPA", COLLECTED_MEMORY, sum(map(_memory, site.engines())) / 1024
        for stream in (await site.ask_jetstream("STREAM.LIST"))["streams"]:
            yield stream["config"]["name"], STORED, stream["state"]["bytes"] / 1024
        stores = [site.stack.folder / name for name in site.roles["nats"]]
        for folder in (*stores, site.cache, site.bindings_root):
            yield f"the folder {folder.name}", STORED, _size(folder) / 1024


def _memory(process):
    try:
        return process.memory_info().rss
    except psutil.NoSuchProcess:
        return 0


def _size(path):
    """On disk, so that many small files count too."""
    with contextlib.suppress(FileNotFoundError):
        is_folder = path.is_dir() and not path.is_symlink()
        return path.lstat().st_blocks * 512 + (sum(map(_size, path.iterdir())) if is_folder else 0)
    return 0


def table(trends):
    head = "first third", "second", "last", "growth", "allowed"
    rows = [f"{'':40}{''.join(f'{title:>12}' for title in head)}"]
    for one in sorted(trends, key=lambda one: one.measure.name.lower()):
        figures = one.first, one.second, one.last, one.last - one.second, one.allowance
        rows.append(
            f"{one.measure.name:<16}{one.owner:<24}{''.join(f'{n:>12,.0f}' for n in figures)}"
            f"  {'flat' if one.is_flat else 'GROWS'}"
        )
    return "\n".join(rows)
