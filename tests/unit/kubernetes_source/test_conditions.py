from holdshort.kubernetes_source.core.conditions import false, merged, true

THEN, NOW = "2026-01-01T00:00:00Z", "2026-01-02T00:00:00Z"
THEIRS = {"type": "example.test/Other", "status": "True"}
BEFORE = merged([THEIRS], {"Accepted": true("Accepted")}, 1, THEN)


def test_the_time_changes_only_with_the_status():
    theirs, same = merged(BEFORE, {"Accepted": true("Accepted")}, 2, NOW)
    assert (theirs, same["observedGeneration"], same["lastTransitionTime"]) == (THEIRS, 2, THEN)
    _, other = merged(BEFORE, {"Accepted": false("Invalid", "no")}, 2, NOW)
    assert other["lastTransitionTime"] == NOW


def test_what_is_not_known_stands_for_its_own_generation_only():
    assert merged(BEFORE, {"Accepted": None}, 1, NOW) == BEFORE
    assert merged(BEFORE, {"Accepted": None}, 2, NOW)[1]["status"] == "Unknown"


def test_a_reason_that_the_api_server_would_refuse_is_replaced():
    (condition,) = merged(None, {"Accepted": false("no such-thing", "")}, 1, NOW)
    assert condition["reason"] == "Reported"
