"""`python -m tests.bench.neighbour [ACT...]`; with no act, each in turn and then `all` at once."""

import contextlib
import sys
import tempfile
from collections import Counter
from pathlib import Path

import uvloop

from holdshort.contracts.components import Component
from tests.bench.neighbour.worker import HOST, Worker
from tests.bench.xds.site import one_route, static_envoy
from tests.chaos.neighbour.acts import ACTS, CROWDED_HOST, bystanders
from tests.chaos.neighbour.name_server import silent_name_server
from tests.chaos.neighbour.running import Neighbour
from tests.chaos.neighbour.scene import Sizes, establish
from tests.support.envoy import Envoy
from tests.support.stack import Stack
from tests.support.user import User
from tests.support.waiting import eventually, has

SECONDS = 10
TARGETS = {"Event to first request": 3, "Revocation": 3, "Protected request": 5}
ANSWER = one_route(direct_response={"status": 200, "body": {"inline_string": "ok"}})


@contextlib.asynccontextmanager
async def installation():
    """Every setting has its default. Gives the two namespaces."""
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(Stack(Path(folder))) as stack:
        await stack.start_nats()
        ports = [await static_envoy(stack, f"backend-{n}", ANSWER) for n in range(2)]
        await stack.start(*Component)
        async with silent_name_server(stack.folder) as name_server:
            if not name_server:
                sys.exit("this benchmark needs `unshare --map-root-user --mount` to work")
            await Envoy.start(stack, wrapper=name_server.wrapper)
            ours, theirs = [await User.connect(stack.nats_url) for _ in range(2)]
            worker = Worker(stack, ours)
            neighbour = Neighbour(stack, theirs, ports, Sizes(), name_server)
            await establish(ours, worker.documents(neighbour.scene) + bystanders(neighbour.scene))
            await eventually(ours.overall, has(state="ok"))
            yield worker, neighbour
            await ours.close()
            await theirs.close()


def hosts_of(name):
    """Where the changes are made. The held edit is on the crowded host."""
    return {"held-edit": [CROWDED_HOST], "all": [HOST, CROWDED_HOST]}.get(name, [HOST])


def ms(seconds):
    return f"{seconds * 1000:,.1f} ms"


class Table:
    def __init__(self):
        self.notes = []
        self.has_miss = False
        timed = (f"{measure}, p50 (longest)" for measure in TARGETS)
        self.row("The neighbour", *timed, "Failed requests", "Verdicts that left `ok`")
        print("|---" * 6 + "|")
        self.row("Target", *(f"at most {target}x" for target in TARGETS.values()), 0, 0)

    def row(self, *cells):
        print(f"| {' | '.join(map(str, cells))} |", flush=True)

    def judged(self, text, is_met):
        self.has_miss |= not is_met
        return text if is_met else f"{text} MISSED"

    def compared(self, timing, quiet, target):
        text = f"{ms(timing.median)} ({ms(timing.longest)})"
        if timing is quiet:
            return text
        ratio = timing.median / quiet.median
        return self.judged(f"{text}: {ratio:.2f}x", ratio <= target)

    def add(self, name, timings, quiet, worker):
        counts = [
            self.judged(f"{len(worker.failures)} of {worker.sent:,}", not worker.failures),
            self.judged(len(worker.departures), not worker.departures),
        ]
        for host, found in timings.items():
            cells = map(self.compared, found, quiet[host], TARGETS.values())
            self.row(name if host == HOST else f"{name}, on the crowded host", *cells, *counts)
        for what, count in Counter(worker.failures + worker.departures).most_common(5):
            self.notes.append(f"{name}: MISSED {count} times, {what}")


async def main(names):
    async with installation() as (worker, neighbour):
        table = Table()
        hosts = dict.fromkeys(host for name in names for host in hosts_of(name))
        await worker.measure(HOST, 2)  # to warm up
        async with worker.watching():
            quiet = {host: await worker.measure(host, SECONDS) for host in hosts}
        table.add("quiet", quiet, quiet, worker)
        for name in names:
            acts = list(ACTS) if name == "all" else [name]
            async with worker.watching("claimed-host" in acts), neighbour.acting(*acts):
                timings = {
                    host: await worker.measure(host, SECONDS, neighbour.has_done_a_round)
                    for host in hosts_of(name)
                }
            table.add(name, timings, quiet, worker)
            for act, outcomes in neighbour.summary().items():
                table.notes.append(f"{act if act == name else f'{name}, {act}'} got {outcomes}")
    print("", *(f"- {note}" for note in table.notes), sep="\n")
    return table.has_miss


if __name__ == "__main__":
    known = [*ACTS, "all"]
    if unknown := set(sys.argv[1:]) - set(known):
        sys.exit(f"no such act: {', '.join(sorted(unknown))}; there are {', '.join(known)}")
    sys.exit(uvloop.run(main(sys.argv[1:] or known)))
