"""A resource has one owner. The events are raw, as those of any program that is a source."""

import time

import pytest

from tests.support.documents import misspelt, route, rule
from tests.support.user import key_of
from tests.support.waiting import eventually

KEY = key_of(route("web"))
PUBLIC = route("web")
ADMIN = route("web", rule("/admin", bundle="staff"))
BILLING = route("web", rule("/billing", bundle="staff"))
PAIRS = [("docker", None), (None, "docker"), ("docker", "consul")]  # None stands for users


class Intake:
    def __init__(self, user):
        self._user = user

    async def take(self, source, document, **headers):
        """Returns the revision once it is judged. A key alone is a deletion."""
        revision = await self._user.send(source, document, **headers)
        checkpoint = "accepted.checkpoint.latest"
        await eventually(
            lambda: self._user.stored(checkpoint), lambda at: at and at["revision"] >= revision
        )
        return revision

    def accepted(self, key=KEY):
        return self._user.stored(f"accepted.resource.{key}")

    def rejection(self, key=KEY):
        return self._user.stored(f"accepted.rejection.{key}")

    async def closed(self):
        closure = (await self.rejection() or {}).get("closure") or {"matches": []}
        return [match["path"]["value"] for match in closure["matches"]]


def source_of(record):
    return record.get("origin", {}).get("source")


@pytest.fixture
async def intake(stack, user):
    await stack.start("intake")
    yield Intake(user)
    assert "Traceback" not in stack.log("intake")


async def test_only_the_owner_changes_or_deletes_a_resource(intake, user):
    for owner, stranger in PAIRS:
        first = await intake.take(owner, PUBLIC)
        refused = await intake.take(stranger, route("web", rule("/other")))
        expected = {"state": "warn", "reason": "OwnedElsewhere", "active_revision": first}
        said = await user.readiness_becomes("intake", KEY, revision=refused, **expected)
        assert said.get("source") == owner
        assert said["message"].startswith(f"{stranger or 'a user'} may not write it")

        await intake.take(stranger, KEY)
        await intake.take(stranger, KEY, if_revision=first)
        record = await intake.accepted()
        assert (record["revision"], source_of(record)) == (first, owner)

        edit = await intake.take(owner, ADMIN)
        await user.readiness_becomes("intake", KEY, state="ok", revision=edit)
        await intake.take(owner, KEY)
        assert (await intake.accepted(), await intake.rejection()) == (None, None)


async def test_whatever_a_user_sends_closes_nothing_of_a_source_and_passes(stack, intake, user):
    revision = await intake.take("docker", PUBLIC)
    for document, headers in [
        (ADMIN, {}),
        (misspelt(ADMIN), {}),
        (KEY, {}),
        (ADMIN, {"batch": "not an id"}),
        (ADMIN, {"batch": "short", "batch_commit": 2}),
    ]:
        refused = await intake.take(None, document, **headers)
        rejection = await intake.rejection()
        assert (rejection["revision"], rejection["expires"]) == (refused, True)
        assert await intake.closed() == []
    await intake.take("Not a name", ADMIN)
    assert "Holdshort-Source: must be" in (await intake.rejection())["message"]
    assert await intake.closed() == []

    await stack.kill("intake")
    await stack.start("intake", notice_seconds=0.01)
    await user.readiness_becomes("intake", KEY, state="ok", revision=revision, source="docker")


async def test_a_refused_source_closes_what_it_was_to_protect_until_it_withdraws(intake, user):
    for owner in (None, "consul"):
        revision = await intake.take(owner, PUBLIC)
        await intake.take("docker", ADMIN)
        assert await intake.closed() == ["/admin"]
        assert not (await intake.rejection()).get("expires")

        await intake.take("nomad", BILLING)
        await intake.take("nomad", KEY)
        assert await intake.closed() == ["/admin"]

        await intake.take("docker", KEY)
        await user.readiness_becomes("intake", KEY, state="ok", revision=revision)
        assert await intake.rejection() is None
        await intake.take(owner, KEY)


@pytest.mark.parametrize("has_served", [True, False])
async def test_no_stranger_opens_what_the_owners_rejection_closes(intake, has_served):
    for owner, stranger in PAIRS:
        if has_served:
            await intake.take(owner, PUBLIC)
        await intake.take(owner, misspelt(ADMIN))
        before = await intake.accepted(), await intake.rejection() | {"revision": 0}

        for document in (BILLING, misspelt(BILLING), PUBLIC, KEY, KEY):
            await intake.take(stranger, document)
            assert (await intake.accepted(), await intake.rejection() | {"revision": 0}) == before
        assert await intake.closed() == ["/admin"]

        await intake.take(owner, KEY)
        assert await intake.rejection() is None


async def test_a_users_mistake_that_closes_nothing_does_not_hold_the_name(intake):
    await intake.take(None, route("web", rule(filtres=[])))
    assert await intake.closed() == []
    await intake.take("docker", PUBLIC)
    assert (source_of(await intake.accepted()), await intake.rejection()) == ("docker", None)


async def test_a_source_has_its_own_copy_rejected_in_its_own_words(intake):
    await intake.take("docker", ADMIN, source_error="no%20such%20label", source_version="v1")
    rejection = await intake.rejection()
    assert rejection["message"] == "no such label"
    assert rejection["origin"] == {"source": "docker", "version": "v1"}
    assert (await intake.accepted(), await intake.closed()) == (None, ["/admin"])


async def test_each_member_of_a_batch_is_judged_at_the_commit(intake):
    other = key_of(route("other"))
    await intake.take("docker", PUBLIC, batch="theirs")
    await intake.take(None, KEY)  # takes nothing out of another's batch
    await intake.take(None, ADMIN, batch="ours")
    await intake.take("docker", route("second"), batch="theirs", batch_commit=2)
    await intake.take(None, route("other"), batch="ours", batch_commit=2)

    record = await intake.accepted()
    assert (source_of(record), record["document"]) == ("docker", PUBLIC)
    assert source_of(await intake.accepted(other)) is None

    await intake.take("docker", other, batch="orphans")
    await intake.take("docker", KEY, batch="orphans", batch_commit=2)
    assert await intake.accepted() is None
    assert (bool(await intake.accepted(other)), await intake.rejection(other)) == (True, None)


async def test_a_routes_age_is_its_originals_or_else_the_time_of_its_admission(stack, intake):
    async def age(source, name, **headers):
        await intake.take(source, route(name), **headers)
        return (await intake.accepted(key_of(route(name))))["created_at"] / 10**6

    began = int(time.time())
    first = await age(None, "first", source_created=began - 99)  # only a source may say
    assert first >= began
    assert await age("docker", "old", source_created=began - 60) == began - 60
    assert await age("docker", "old") == began - 60
    assert await age("docker", "old", source_created=began + 3600) == began + 3600

    await stack.kill("intake")
    await stack.start("intake")
    assert first < await age("docker", "undated") < await age(None, "last") < began + 3600
    assert await age(None, "first") == first

    await intake.take("docker", PUBLIC, source_created="yesterday")
    assert "whole seconds" in (await intake.rejection())["message"]
