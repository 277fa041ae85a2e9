"""How `holdshort check` grows with its input, and what a refusal costs."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import yaml

from tests.support.documents import route, rule
from tests.support.stack import HOLDSHORT

RUNS = 2
TARGET = 12
FORMS = {
    "YAML documents": lambda routes: yaml.dump_all(routes, Dumper=yaml.CSafeDumper),
    "One `kind: List`": lambda routes: json.dumps({"kind": "List", "items": routes}, indent=1),
    "JSON Lines": lambda routes: "\n".join(map(json.dumps, routes)),
}
PAST_A_LIMIT = {
    "65 MiB file": lambda: "#" * 65 * 2**20,
    "A million nested lists": lambda: "[" * 10**6,
    "Aliases for 2^40 values": lambda: (
        "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
    ),
    "30 million values in one document": lambda: "[" + "1," * 30_000_000 + "1]",
    "30 million, in lists within the limit": lambda: ("---\n[" + "1," * 1_999_000 + "1]\n") * 15,
}


def check(path, status):
    """CPU seconds and peak MiB. A small process starts it, as a parent's peak is inherited."""
    script = (
        "import resource, subprocess, sys;"
        "status = subprocess.run(sys.argv[1:], capture_output=True).returncode;"
        "used = resource.getrusage(resource.RUSAGE_CHILDREN);"
        "print(status, used.ru_utime + used.ru_stime, used.ru_maxrss / 1024)"
    )
    command = [sys.executable, "-c", script, *HOLDSHORT, "check", "-f", path]
    ended, seconds, memory = map(float, subprocess.check_output(command).split())
    assert ended == status
    return seconds, memory


def routes(count):
    return [
        route(f"r{n}", rule(f"/a/{n}"), rule(f"/b/{n}", bundle="guard"), hostnames=[f"h{n}.test"])
        for n in range(count)
    ]


def main(path):
    def best(text):
        path.write_text(text)
        return min(check(path, 0) for _ in range(RUNS))

    missed = False
    print("| `check` | 1 route | 1,000 | 10,000 | Ratio | Target | Peak at 10,000 |")
    print("|---|---|---|---|---|---|---|")
    for name, spell in FORMS.items():
        (one, _), (small, _), (large, peak) = (best(spell(routes(n))) for n in (1, 1000, 10_000))
        missed |= large / small > TARGET
        times = f"{one:.2f} s | {small:.2f} s | {large:.2f} s"
        print(f"| {name} | {times} | {large / small:.1f} | at most {TARGET} | {peak:.0f} MiB |")

    print("\n| Refused | Time | Peak |\n|---|---|---|")
    for name, make in PAST_A_LIMIT.items():
        path.write_text(make())
        seconds, peak = check(path, 1)
        print(f"| {name} | {seconds:.2f} s | {peak:.0f} MiB |")
    return int(missed)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(main(Path(folder, "input.yaml")))
