from pathlib import Path
from typing import Annotated

import pytest

from holdshort.cli.common.components import settings_type
from holdshort.contracts.components import SERVICES
from holdshort.runtime.errors import UsageError
from holdshort.runtime.settings import Address, CommonSettings, doc, load


class Example(CommonSettings, frozen=True, kw_only=True):
    listen: Annotated[Address | None, doc("where")] = None
    folder: Annotated[Path, doc("which")] = Path()
    names: Annotated[tuple[str, ...], doc("who")] = ()
    loud: Annotated[bool, doc("100% so")] = False
    seconds: Annotated[float, doc("how long", ge=0)] = 1


def test_flags_win_over_variables_and_an_empty_variable_is_unset():
    variables = {"HOLDSHORT_ZONE": "a", "HOLDSHORT_PREFIX": "", "NATS_URL": "nats://127.0.0.1:1"}
    chosen = load(Example, ["--zone", "b"], variables)
    assert (chosen.zone, chosen.prefix, chosen.nats_url) == ("b", "holdshort", "nats://127.0.0.1:1")


def test_text_becomes_each_type():
    flags = ["--listen=[::1]:80", "--folder=a/b", "--names=x, y,", "--seconds=0.5", "--loud"]
    assert load(Example, flags, {}) == Example(
        listen=Address("::1", 80), folder=Path("a/b"), names=("x", "y"), seconds=0.5, loud=True
    )
    assert str(Address("::1", 80)) == "[::1]:80"


@pytest.mark.parametrize(
    ("flags", "variables", "source"),
    [
        (["--listen=80"], {}, "--listen"),
        (["--listen=host:65536"], {}, "--listen"),
        (["--seconds=nan"], {}, "--seconds"),
        (["--zon=a"], {}, "--zon"),
        ([], {"HOLDSHORT_PREFIX": "a.>"}, "HOLDSHORT_PREFIX"),
        ([], {"HOLDSHORT_GATEWAY": "nameless"}, "HOLDSHORT_GATEWAY"),
        ([], {"HOLDSHORT_LOUD": "perhaps"}, "HOLDSHORT_LOUD"),
    ],
)
def test_a_bad_value_is_a_usage_error_that_names_its_source(flags, variables, source):
    with pytest.raises(UsageError, match=source):
        load(Example, flags, variables)


@pytest.mark.parametrize("component", SERVICES)
def test_each_service_has_help_and_listens_on_loopback_by_default(component, capsys):
    with pytest.raises(SystemExit):
        load(settings_type(component), ["--help"], {})
    assert "HOLDSHORT_HTTP" in capsys.readouterr().out
    defaults = load(settings_type(component), [], {})
    values = (getattr(defaults, name) for name in defaults.__struct_fields__)
    assert {value.host for value in values if isinstance(value, Address)} == {"127.0.0.1"}


def test_help_gives_a_default_list_as_it_is_typed(capsys):
    with pytest.raises(SystemExit):
        load(settings_type("xds"), ["--help"], {})
    assert "4222,9901)" in capsys.readouterr().out
