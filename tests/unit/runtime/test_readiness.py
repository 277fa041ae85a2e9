from holdshort.contracts.health import Condition, Dependency, Readiness, Role, State, Target
from holdshort.contracts.keys import Key
from holdshort.runtime.readiness import ReadinessBudget

WEB = Key("service", "shop", "web")
PROBLEMS = tuple(Condition("Accepted", "False", State.WARN, "No", f"{n:1000}") for n in range(60))
LARGE = Readiness(
    State.WARN,
    "No",
    "x" * 1000,
    conditions=PROBLEMS,
    depends_on=(Dependency.on(WEB, Role.NEEDS), Dependency.on(WEB, Role.USES)),
    targets=((Target(WEB),),),
)


def test_past_its_budget_a_namespace_loses_only_detail_and_only_its_own():
    budget, keys = ReadinessBudget(), [Key("httproute", "evil", str(n)) for n in range(200)]
    first, *_, last = (budget.fit(key, LARGE) for key in keys)
    assert first == LARGE == budget.fit(Key("httproute", "shop", "web"), LARGE)
    assert (last.state, last.reason, last.targets) == (LARGE.state, LARGE.reason, LARGE.targets)
    assert (len(last.conditions), last.depends_on) == (1, LARGE.depends_on[:1])
    budget.release(keys[0])
    assert budget.fit(keys[-1], LARGE) == LARGE


def test_a_report_that_no_message_could_hold_becomes_an_error_of_its_resource():
    huge = Readiness(State.OK, revision=7, targets=LARGE.targets * 30_000)
    fitted = ReadinessBudget().fit(WEB, huge)
    assert (fitted.state, fitted.reason, fitted.revision) == ("error", "ReportTooLarge", 7)
