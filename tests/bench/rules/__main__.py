import asyncio
import gc
import random
import statistics
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

from holdshort.contracts.keys import Key
from holdshort.contracts.kinds.base import AdmissionConfig
from holdshort.rules_compiler.core.policy_index import PolicyIndex
from tests.bench.rules import bus, mesh
from tests.support.naive_rules import NaiveRules
from tests.support.user import key_of

APPS, REPLICAS, PRODUCERS, CONSUMERS = 1000, 10, 1580, 400
SAMPLE, LOOKUPS, EDITS = 20, 50_000, 500
SITE = AdmissionConfig()
MB = 10**6


def keyed(documents):
    return {Key.parse(key_of(document)): document for document in documents}


def members(replicas):
    default = {"type": "Mesh", "name": "default"}
    return keyed([default, *mesh.services(APPS), *mesh.proxies(APPS, replicas)])


def fill(book, documents):
    for key, document in documents.items():
        book.put(key, document)
    book.take_changes()
    return book


def timed(work):
    gc.collect()
    began = time.perf_counter()
    result = work()
    return time.perf_counter() - began, result


def weighed(work):
    """The bytes that the work leaves allocated."""
    gc.collect()
    tracemalloc.start()
    result = work()
    gc.collect()
    size = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    return size, result


def rule_memory(replicas, consumers):
    """What the policies add to a book that holds the proxies and services, classes included."""
    book, policies = (
        fill(PolicyIndex(SITE), members(replicas)),
        mesh.policies(APPS, PRODUCERS, consumers),
    )
    documents = keyed(policies)
    return weighed(lambda: fill(book, documents))[0]


def lookup_seconds(book):
    chance = random.Random(0)
    proxies = chance.choices(list(book.proxies.members), k=LOOKUPS)
    services = [one.identity for one in book.destinations.members.values() if one.ports]
    pairs = list(zip(proxies, chance.choices(services, k=LOOKUPS), strict=True))

    def look_up_all():
        for proxy, service in pairs:
            selectors = book.aimed_at(service, "main")
            book.merge(
                book.lookup("MeshTimeout", book.proxies.classes[proxy], "default", selectors)
            )

    return timed(look_up_all)[0] / LOOKUPS


def edit_seconds(book):
    """The mean over edits of producers' and consumers' policies, in their proportion."""
    edits = keyed(
        mesh.producer(number, APPS, variant=1)
        if number % 5
        else mesh.consumer(number // 5, APPS, variant=1)
        for number in range(EDITS)
    )
    return timed(lambda: [fill(book, dict([edit])) for edit in edits.items()])[0] / EDITS


def structure():
    documents = members(REPLICAS) | keyed(mesh.policies(APPS, PRODUCERS, CONSUMERS))
    size = weighed(lambda: fill(PolicyIndex(SITE), documents))[0]
    build = statistics.median(
        timed(lambda: fill(PolicyIndex(SITE), documents))[0] for _ in range(3)
    )
    book, naive = fill(PolicyIndex(SITE), documents), NaiveRules(documents, SITE)
    sample = random.Random(0).sample(list(naive.proxies.values()), SAMPLE)
    scale = len(naive.proxies) / SAMPLE

    def build_sample():
        return [naive.build(proxy, kind) for proxy in sample for kind in mesh.TYPES]

    naive_build, naive_size = timed(build_sample)[0] * scale, weighed(build_sample)[0] * scale
    yield (
        "Build time, naive against shared",
        f"{naive_build:.0f} s",
        f"{build:.2f} s",
        naive_build / build,
        ">=",
        300,
    )
    yield (
        "Memory, naive against shared",
        f"{naive_size / MB:.0f} MB",
        f"{size / MB:.1f} MB",
        naive_size / size,
        ">=",
        200,
    )
    edit = edit_seconds(book)
    yield (
        "A full build against one edit",
        f"{build:.2f} s",
        f"{edit * 1e6:.0f} us",
        build / edit,
        ">=",
        1000,
    )
    classes = len(set(book.proxies.classes.values()))
    lookup = lookup_seconds(book) * 1e6
    print(f"{len(naive.proxies)} proxies in {classes} classes; {lookup:.1f} us a lookup.")
    print(f"The naive side is built for {SAMPLE} proxies and scaled to all of them.\n")


def growth():
    few, many = rule_memory(1, CONSUMERS), rule_memory(30, CONSUMERS)
    yield (
        "Rule memory, 30,000 proxies against 1,000",
        f"{many / MB:.2f} MB",
        f"{few / MB:.2f} MB",
        many / few,
        "<=",
        1.05,
    )
    usual, crowded = rule_memory(REPLICAS, CONSUMERS), rule_memory(REPLICAS, 10 * CONSUMERS)
    yield (
        "Rule memory, 4,000 consumer policies against 400",
        f"{crowded / MB:.2f} MB",
        f"{usual / MB:.2f} MB",
        crowded / usual,
        "<=",
        10,
    )


def traffic():
    with tempfile.TemporaryDirectory() as scratch:
        (few, classes), (many, same) = (
            asyncio.run(bus.bytes_for_one_edit(Path(scratch, str(n)), n)) for n in (1, 100)
        )
    assert classes == same
    measure = f"Bus bytes for a producer's edit, 10,000 proxies against 100, in {classes} classes"
    yield measure, f"{many} B", f"{few} B", many / few, "<=", 2


def main(names):
    parts = {part.__name__: part for part in (structure, growth, traffic)}
    rows = [row for name in names or parts for row in parts[name]()]
    print("| Measure | First | Second | Ratio | Target |\n|---|---|---|---|---|")
    missed = 0
    for measure, first, second, ratio, sense, target in rows:
        is_met = ratio >= target if sense == ">=" else ratio <= target
        missed += not is_met
        goal = f"at {'least' if sense == '>=' else 'most'} {target}{'' if is_met else ' (missed)'}"
        print(f"| {measure} | {first} | {second} | {ratio:,.2f} | {goal} |")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
