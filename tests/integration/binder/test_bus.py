"""Bindings published on the bus, with intake and the binder as real processes."""

import json
import stat
import subprocess

import pytest
from pyservicebinding.binding import ServiceBinding

from tests.support.bindings import (
    DATABASE,
    ROUTE,
    annotated,
    binding,
    database,
    deployment,
    held_watches,
    selecting,
)
from tests.support.documents import secret
from tests.support.waiting import eventually, has

DB = secret("db", type="postgresql", password="hunter2")
ONCE = {"holdshort.dev/follow": "false"}


@pytest.fixture
async def root(stack):
    await stack.start("intake", "binder")
    return stack.folder / "bindings"


def files(folder):
    try:
        return {path.name: path.read_text() for path in folder.iterdir() if path.is_file()}
    except FileNotFoundError:
        return None


async def becomes(user, document, **fields):
    return await user.readiness_becomes("binder", document, **fields)


async def address(user):
    return await user.stored("output.binding.servicebinding.shop.db")


async def test_a_library_reads_the_folder_until_the_binding_is_deleted(user, root, monkeypatch):
    variable = {"name": "DB_PASSWORD", "key": "password"}
    revision = await user.apply(DB, deployment(), binding(provider="acme", env=[variable]))
    await becomes(user, binding(), state="ok", revision=revision, active_revision=revision)
    monkeypatch.setenv("SERVICE_BINDING_ROOT", str(root / "shop/web"))
    assert ServiceBinding().all_bindings() == [
        {"type": "postgresql", "provider": "acme", "password": "hunter2"}
    ]
    assert (root / "shop/web/db.env").read_text() == "DB_PASSWORD=hunter2\n"
    assert stat.S_IMODE((root / "shop/web/db/password").stat().st_mode) == 0o600
    assert await held_watches(user) == {
        ("Secret", "db"): ["shop/db"],
        ("Deployment", "web"): ["shop/db"],
    }

    await user.apply(secret("db", type="postgresql", password="rotated"))
    await eventually(lambda: files(root / "shop/web/db"), has(password="rotated"))
    await eventually(lambda: subprocess.run(["grep", "-rq", "hunter2", root]).returncode == 1)

    await user.delete(binding())
    await eventually(lambda: user.readiness("binder", binding()), lambda found: found is None)
    assert list((root / "shop/web").iterdir()) == []
    assert await held_watches(user) == {}


async def test_names_each_missing_piece_and_follows_a_provisioned_service(stack, user, root):
    bound = binding(service=DATABASE | {"name": "db"})
    await user.apply(bound)
    await becomes(user, bound, state="not_ready", reason="ServiceNotFound")
    await user.apply(database())
    await becomes(user, bound, reason="ServiceNotBindable")
    await user.apply(database(secret="db"))
    found = await becomes(user, bound, reason="SecretNotFound")
    waits = {"kind": "secret", "namespace": "shop", "name": "db", "role": "waits"}
    assert waits in found["depends_on"]
    await user.apply(DB)
    await becomes(user, bound, reason="WorkloadNotFound")
    await user.apply(deployment())
    await becomes(user, bound, state="ok")

    await user.apply(secret("next", type="mysql"), database(secret="next"))
    await eventually(lambda: files(root / "shop/web/db") == {"type": "mysql"})
    await eventually(lambda: held_watches(user), lambda found: ("Secret", "db") not in found)

    await user.delete(database())
    await becomes(user, bound, state="not_ready", reason="ServiceNotFound")
    assert files(root / "shop/web/db") == {"type": "mysql"}
    await user.delete(bound)
    await eventually(lambda: files(root / "shop/web/db") is None)
    assert "hunter2" not in stack.log("binder")


async def test_annotations_gather_from_a_service_that_is_not_provisioned(user, root):
    recipe = {
        "service.binding": "path={.spec.login},objectType=Secret",
        "service.binding/host": "path={.spec.host}",
    }
    service = annotated(database(spec={"login": "db", "host": "db.test"}), recipe)
    await user.apply(DB, service, deployment(), binding(service=DATABASE | {"name": "db"}))
    await eventually(lambda: files(root / "shop/web/db"), has(host="db.test", password="hunter2"))


async def test_selecting_relabelling_and_retargeting_leave_nothing_bound(user, root):
    def bound():
        return sorted(str(path.relative_to(root / "shop")) for path in root.glob("shop/[!.]*/*"))

    await user.apply(DB, deployment("a", "bank", {"db": "y"}), binding(workload=selecting(db="y")))
    await becomes(user, binding(), state="ok", reason="NoWorkloads")
    await user.apply(*(deployment(name, labels={"db": "y"}) for name in "ab"), deployment("c"))
    await eventually(lambda: bound() == ["a/db", "b/db"])
    await user.apply(deployment("a", labels={"db": "n"}))
    await eventually(lambda: bound() == ["b/db"])
    renamed = binding(workload="c")
    renamed["spec"]["name"] = "main"
    await user.apply(renamed)
    await eventually(lambda: bound() == ["c/main"])
    await user.delete(deployment("c"))
    await eventually(lambda: bound() == [])
    assert not (root / "bank").exists()


async def test_the_second_binding_of_a_folder_waits_for_the_first_to_go(user, root):
    second = binding("second", type="other")
    second["spec"]["name"] = "db"
    await user.apply(DB, deployment(), binding())
    await becomes(user, binding(), state="ok")
    await user.apply(second)
    await becomes(user, second, state="error", reason="Conflict")
    assert files(root / "shop/web/db")["type"] == "postgresql"
    await user.delete(binding())
    await becomes(user, second, state="ok")
    assert files(root / "shop/web/db")["type"] == "other"


async def test_a_strangers_folder_is_left_alone_and_tried_again(user, root):
    (root / "shop/web/db").mkdir(parents=True)
    (root / "shop/web/db/notes").write_text("mine")
    await user.apply(DB, deployment(), binding())
    await becomes(user, binding(), state="error", reason="WriteFailed")
    assert files(root / "shop/web/db") == {"notes": "mine"}
    (root / "shop/web/db/notes").unlink()
    await becomes(user, binding(), state="ok")


async def test_a_binding_for_a_route_gives_an_address_and_no_folder(user, root):
    await user.apply(secret("db", password="x"), binding(workload=ROUTE | {"name": "orders"}))
    await becomes(user, binding(), state="error", reason="NoAddress")
    await user.apply(secret("db", uri="https://me:hunter2@api.test/v1"))
    found = await eventually(lambda: address(user), has(host="api.test", port=443, tls=True))
    assert "hunter2" not in json.dumps(found)
    await becomes(user, binding(), state="ok")
    await user.delete(secret("db"))
    await eventually(lambda: address(user), lambda found: found is None)
    assert not root.exists()


async def test_a_restart_rewrites_nothing_and_removes_what_was_deleted(stack, user, root):
    with_address = secret("db", type="http", host="db.test", port="80")
    await user.apply(with_address, deployment(), binding(), binding("old"))
    for name in ("db", "old"):
        await becomes(user, binding(name), state="ok")
    await eventually(lambda: address(user))
    version = (root / "shop/web/db/..data").readlink()
    await stack.kill("binder")
    await user.delete(binding("old"))
    await eventually(lambda: user.readiness("intake", binding("old")), lambda found: not found)
    readiness = await user.record("holdshort.output.binding.servicebinding.shop.db")
    await stack.start("binder")
    assert [path.name for path in (root / "shop/web").iterdir()] == ["db"]
    assert (root / "shop/web/db/..data").readlink() == version
    assert readiness == []


async def test_binding_once_outlasts_a_restart_and_ends_with_an_edit(stack, user, root):
    def at(host):
        return secret("db", type="http", host=host, port="80")

    await user.apply(at("first"), deployment(), binding(annotations=ONCE))
    await becomes(user, binding(), state="ok", reason="BoundOnce")
    assert await held_watches(user) == {}
    await user.apply(at("second"))
    await stack.stop("binder")
    await stack.start("binder")
    assert files(root / "shop/web/db")["host"] == (await address(user))["host"] == "first"
    await user.apply(binding(annotations=ONCE, provider="acme"))
    await eventually(lambda: files(root / "shop/web/db"), has(host="second"))


async def test_many_watches_are_listed_in_pages(user, root):
    names = [f"{number}".ljust(250, "x") for number in range(300)]
    await user.apply(*(binding(name, service=name, workload=name) for name in names))
    await eventually(lambda: held_watches(user), lambda found: len(found) == 2 * len(names))
    assert (await user.request("holdshort.query.watches"))["next"] is not None


async def test_the_administrators_rules(stack, user):
    await stack.start(
        "intake", "binder", kinds="Secret,*.apps", namespaces="shop", follow=False, file_mode="0640"
    )
    other_kind = binding("kind", service=DATABASE | {"name": "db"})
    followed = binding("followed", annotations={"holdshort.dev/follow": "true"})
    await user.apply(DB, deployment(), binding(), other_kind, binding(namespace="bank"), followed)
    await becomes(user, other_kind, state="error", reason="NotAllowed")
    await becomes(user, binding(namespace="bank"), state="error", reason="NotAllowed")
    await becomes(user, binding(), reason="BoundOnce")
    await becomes(user, followed, state="ok")
    assert list((await held_watches(user)).values()) == [["shop/followed"]] * 2
    password = stack.folder / "bindings/shop/web/db/password"
    assert stat.S_IMODE(password.stat().st_mode) == 0o640


@pytest.mark.parametrize("name", ["db.password", "DB-PASSWORD"])
async def test_a_variable_that_a_shell_would_run_as_a_command_is_refused(user, root, name):
    await user.apply(DB, deployment(), binding(env=[{"name": name, "key": "password"}]))
    readiness = await becomes(user, binding(), state="error", reason="Invalid")
    assert name in readiness["message"]
    assert not root.exists()


async def test_a_folder_that_a_power_failure_emptied_is_written_again(stack, user, root):
    await user.apply(DB, deployment(), binding())
    await becomes(user, binding(), state="ok")
    await stack.kill("binder")
    for path in (root / "shop/web/db/..data").iterdir():
        path.write_bytes(b"")
    await stack.start("binder")
    await eventually(lambda: files(root / "shop/web/db"), has(password="hunter2"))
    await becomes(user, binding(), state="ok")
    assert "Traceback" not in stack.log("binder")


async def test_a_namespace_past_its_disk_quota_is_refused_until_it_makes_room(stack, user):
    await stack.start("intake", "binder", quota_binding_mib=1)
    root, large = stack.folder / "bindings", secret("db", type="t", value="x" * 400_000)
    first, second, third = (binding(name) for name in ("a", "b", "c"))
    await user.apply(large, deployment(), first, second)
    for one in first, second:
        await becomes(user, one, state="ok")
    await stack.stop("binder")
    await user.apply(third)
    await stack.start("binder", quota_binding_mib=1)
    said = await becomes(user, third, state="error", reason="QuotaExceeded")
    assert "the quota binding-mib of shop is 1, 0.797 is in use" in said["message"]
    assert not (root / "shop/web/c").exists()
    (use,) = (await user.request("holdshort.query.quotas.binder.shop"))["quotas"]
    assert (round(use["used"], 1), use["limit"]) == (0.8, 1)

    await user.apply(secret("db", type="t", value="y" * 400_000))
    await eventually(lambda: files(root / "shop/web/a")["value"].startswith("y"))
    await user.delete(first)
    await becomes(user, third, state="ok")
