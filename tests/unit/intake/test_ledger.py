import json

from holdshort.contracts.keys import Key
from holdshort.contracts.kinds.base import AdmissionConfig
from holdshort.contracts.reasons.intake import IntakeReason
from holdshort.intake.core.changes import Change
from holdshort.intake.core.ledger import Ledger, Refusal
from holdshort.intake.core.reading import read
from tests.support.documents import misspelt, route, rule, service
from tests.support.kuma import MESH, timeout
from tests.support.user import key_of

ROUTE = Key("httproute", "shop", "web")
POLICY = timeout("slow", "shop", MESH, "5s")


def accept(ledger, document, revision):
    key = Key.parse(key_of(document))
    return ledger.accept(
        key, read(key, json.dumps(document).encode(), {}, AdmissionConfig()), revision
    )


def said(ledger):
    readiness = ledger.readiness(ROUTE)
    return readiness.state, readiness.revision, readiness.active_revision


def test_a_rejection_stands_beside_the_last_good_revision_until_the_next():
    ledger = Ledger()
    ledger.rejections[ROUTE] = ledger.rejection(ROUTE, 1, Refusal("no"))
    assert said(ledger) == ("error", 1, None)
    accept(ledger, route("web"), 2)
    ledger.rejections[ROUTE] = ledger.rejection(ROUTE, 3, Refusal("no"))
    assert (said(ledger), ledger.newest(ROUTE)) == (("warn", 3, 2), 3)
    accept(ledger, route("web"), 4)
    assert said(ledger) == ("ok", 4, 4)


def test_age_survives_an_edit_but_not_a_deletion():
    ledger = Ledger()
    accept(ledger, route("web"), 1)
    assert accept(ledger, route("web"), 2).created == 1
    farewell = ledger.delete(ROUTE, 3)
    assert (farewell.state, farewell.revision, farewell.owner) == ("gone", 3, "xds")
    assert ledger.resources() == set()
    assert accept(ledger, route("web"), 4).created == 4


def test_a_route_waits_for_the_rules_only_while_there_is_a_policy():
    ledger = Ledger()
    accept(ledger, service("web"), 1)
    assert accept(ledger, route("web"), 2).rules_revision == 0
    accept(ledger, POLICY, 3)
    assert accept(ledger, route("web"), 4).rules_revision == 3

    restarted = Ledger(dict(ledger.accepted), {}, ledger.rules_mark)
    assert accept(restarted, route("web"), 5).rules_revision == 3
    restarted.delete(Key("meshtimeout", "shop", "slow"), 6)
    assert (restarted.rules_mark, accept(restarted, route("web"), 7).rules_revision) == (6, 0)


def test_a_service_waits_for_its_rules_only_when_it_is_new():
    ledger = Ledger()
    accept(ledger, POLICY, 1)
    assert [accept(ledger, service("web"), n).rules_revision for n in (2, 3)] == [2, 2]


def test_a_policy_that_was_overtaken_still_raises_the_rules_mark():
    ledger = Ledger()
    accept(ledger, service("web"), 9)
    assert accept(ledger, POLICY, 5).rules_mark == ledger.rules_mark == 10
    assert Ledger(dict(ledger.accepted), {}, 9).rules_mark == 10


def test_an_event_that_an_unread_one_overtook_still_closes_its_requests():
    ledger, body = Ledger(), json.dumps(misspelt(route("web", rule("/a", bundle="staff")))).encode()
    unread = Refusal("too many wait", reason=IntakeReason.QUOTA_EXCEEDED)
    ledger.rejections[ROUTE] = ledger.rejection(ROUTE, 9, unread)
    change = Change(ROUTE, 5, 0, 0, body, {}, read(ROUTE, body, {}, AdmissionConfig()))
    rejection = ledger.rejection(ROUTE, 5, Refusal("invalid", change))
    assert (rejection.revision, rejection.closure.matches[0].path.value) == (9, "/a")
