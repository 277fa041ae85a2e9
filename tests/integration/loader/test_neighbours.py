"""What one namespace does to the loader, while the namespace `shop` goes on working."""

import asyncio
import contextlib
import os
import signal
import sys

import psutil
import pytest

from holdshort.contracts.authz import MAX_BODY_BYTES, OPTIONS_HEADER, CheckOptions
from tests.support.bundles import ALLOW, MIRROR, fetch, only, rego
from tests.support.documents import bundle
from tests.support.waiting import eventually, has

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="measures through /proc")

COMMENTS = ALLOW + f"# {'x' * 77}\n" * 6500
DOUBLINGS = "".join(f"a{n + 1} := [a{n}, a{n}]\n" for n in range(40))
ENDLESS = rego(f"allow if {{\na0 := 1\n{DOUBLINGS}a40 == a40\n}}")
WASTEFUL = rego("""
allow if {
    input.parsed_path == ["spin"]
    some a in numbers.range(1, 9000)
    some b in numbers.range(1, 9000)
    a + b < 0
}

allow if {
    input.parsed_path == ["grow"]
    text := sprintf("%999999d", [1])
    count(concat("", [text | some _ in numbers.range(1, 330)])) > 0
}""")
FORM = {
    OPTIONS_HEADER: CheckOptions(max_body_bytes=MAX_BODY_BYTES).to_header(),
    "content-type": "application/x-www-form-urlencoded",
}


def theirs(name, policy=ALLOW):
    return bundle(name, "noisy", preload=True, files={"p.rego": policy})


async def load_theirs(user, name, policy):
    revision = await user.apply(theirs(name, policy))
    return await eventually(
        lambda: user.readiness("loader", theirs(name)),
        lambda said: (
            said
            and said["revision"] == revision
            and said.get("reason") not in ("Downloading", "Activating", "Updating")
        ),
    )


def ask_theirs(loader, target, **options):
    return fetch(
        f"http://{loader.stack.address('loader', 'envoy_authz')}/noisy/{target}", **options
    )


def children(loader, word):
    found = []
    for child in psutil.Process(loader.stack.processes["loader"].pid).children():
        with contextlib.suppress(psutil.NoSuchProcess):
            found += [child] * (word in child.cmdline())
    return found


async def test_a_full_quota_or_budget_stops_new_bundles_and_no_update(stack, loader, user):
    await loader.start(quota_policy_mib="1000,noisy=100")
    await loader.load("orders", only("ada"))
    assert (await load_theirs(user, "first", COMMENTS))["state"] == "ok"
    said = await load_theirs(user, "large", ALLOW + "#\n" * 100_000)
    assert has(state="error", reason="QuotaExceeded")(said)
    assert said["message"].startswith("the quota policy-mib of noisy is 100, ")
    uses = (await user.request("holdshort.query.quotas.loader._all"))["quotas"]
    noisy, shop = sorted(uses, key=lambda use: use["namespace"])
    assert has(namespace="noisy", quota="policy-mib", limit=100)(noisy)
    assert 0 < shop["used"] < noisy["used"] < 100
    assert len((await user.request("holdshort.query.quotas.loader.shop"))["quotas"]) == 1

    await stack.stop("loader")
    await loader.start(quota_policy_mib="1000,noisy=1", memory_budget_mib=60)
    assert (await ask_theirs(loader, "first/")).status == 200
    assert (await load_theirs(user, "first", COMMENTS + "# edited"))["state"] == "ok"
    assert (await loader.load("more", ALLOW))["reason"] == "OverBudget"
    assert (await loader.load("orders", only("bob")))["state"] == "ok"
    assert await loader.status("orders", "ada") == 403


async def test_endless_compiles_take_one_core_and_hold_up_no_update_or_restart(loader, user):
    await loader.start(activation_seconds=600)
    await load_theirs(user, "first", ALLOW)
    (engine,) = loader.engines()
    await user.apply(theirs("first", ENDLESS), theirs("second", ENDLESS))
    await eventually(lambda: children(loader, "check"))

    assert (await loader.load("orders", ALLOW))["state"] == "ok"
    engine.kill()
    await eventually(lambda: engine not in loader.engines() and len(loader.engines()) == 2)
    await eventually(lambda: ask_theirs(loader, "first/"), lambda reply: reply.status == 200)
    (compiler,) = children(loader, "check")
    await eventually(lambda: compiler.nice() >= 10)


async def test_large_requests_are_parsed_alike_by_a_worker_of_their_namespace(loader, user):
    def post(fields):
        data = "&".join(["a=%41+b"] * fields)
        return {"method": "POST", "headers": FORM, "data": data}

    await loader.start()
    await loader.load("orders", MIRROR)
    await load_theirs(user, "forms", ALLOW)
    small = (await loader.check("orders", **post(1))).json
    assert len((await loader.check("orders", **post(500))).json["parsed_body"]["a"]) == 500
    assert not children(loader, "holdshort.runtime.worker")
    assert (await ask_theirs(loader, "forms/", **post(10_001))).status == 400
    (worker,) = children(loader, "holdshort.runtime.worker")

    worker.send_signal(signal.SIGSTOP)
    stuck = asyncio.create_task(ask_theirs(loader, "forms/", **post(9000)))
    # These need no worker, and by their end the earlier check has taken the frozen one.
    for _ in range(3):
        assert (await ask_theirs(loader, "forms/")).status == 200
    large = (await loader.check("orders", **post(9000))).json
    assert large["parsed_body"] == {"a": small["parsed_body"]["a"] * 9000}
    assert large["attributes"].keys() == small["attributes"].keys()

    with contextlib.suppress(psutil.NoSuchProcess):  # the loader may have given up on it
        worker.kill()
    assert (await stuck).status in (500, 503)
    assert (await ask_theirs(loader, "forms/", **post(9000))).status == 200


async def test_wasteful_policies_are_held_to_half_the_cores_and_to_their_quota(loader, user):
    cores = sorted(os.sched_getaffinity(0))
    await loader.start(quota_policy_mib=100, decision_seconds=5, opa_threads=min(len(cores), 64))
    await loader.load("orders", ALLOW)
    (ours,) = loader.engines()
    # The comments raise the estimate, so that the limit of one process does not come first.
    await load_theirs(user, "waste", WASTEFUL + COMMENTS.removeprefix(ALLOW))
    (engine,) = set(loader.engines()) - {ours}

    spinning = asyncio.create_task(ask_theirs(loader, "waste/spin"))
    half = cores[len(cores) // 2 :]
    await eventually(
        lambda: loader.status("orders", "ada"), lambda _: engine.cpu_affinity() == half
    )
    assert ours.cpu_affinity() == cores
    engine.kill()
    await spinning
    await eventually(lambda: ask_theirs(loader, "waste/"), lambda reply: reply.status == 500)
    await ask_theirs(loader, "waste/grow")
    await eventually(lambda: "noisy/waste: OPA grew past" in loader.stack.log("loader"))
    assert ours in loader.engines()
