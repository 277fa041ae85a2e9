"""Holds the manual complete against the code."""

import importlib
import pkgutil
import re
from enum import StrEnum
from pathlib import Path

import msgspec
import pytest
import typer.main

from holdshort.admission import composer, documents
from holdshort.cli.app import app
from holdshort.cli.common.components import settings_type
from holdshort.contracts import reasons
from holdshort.contracts.components import SERVICES
from holdshort.contracts.kinds import kuma
from holdshort.contracts.kinds.catalog import KINDS
from holdshort.contracts.streams import HISTORY_BYTES, MIB
from holdshort.runtime.settings import flag

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"


def links(page, text=None):
    """(file, anchor) for each link within the project."""
    prose = re.sub(r"(?s)```.*?```", "", page.read_text() if text is None else text)
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose):
        yield (page.parent / path if path else page), anchor


def terms(*pages):
    """What stands in backticks in the first cell of a table's row that says more about it."""
    cells = re.findall(r"(?m)^\|([^|]+)\|.*\w", "".join(page.read_text() for page in pages))
    return set(re.findall(r"`([^`]+)`", "".join(cells)))


@pytest.mark.parametrize("component", SERVICES)
def test_every_setting_is_described(component):
    page = DOCS / "reference" / "settings.md"
    row = re.search(rf"(?m)^\| `{component}` \| (\d+) \|.*", page.read_text())
    fields = {field.name: field for field in msgspec.structs.fields(settings_type(component))}
    described = terms(page, *(path for path, _ in links(page, row[0])))
    assert set(map(flag, fields)) - described == set()
    assert fields["http"].default.port == int(row[1])


@pytest.mark.parametrize("name", [found.name for found in pkgutil.iter_modules(reasons.__path__)])
def test_every_reason_has_a_remedy(name):
    page = DOCS / "reference" / "reasons.md"
    members = vars(importlib.import_module(f"{reasons.__name__}.{name}")).values()
    enums = [one for one in members if isinstance(one, type) and issubclass(one, StrEnum)]
    codes = {code.value for enum in enums for code in enum}
    assert codes
    assert codes - terms(page, *(path for path, _ in links(page))) == set()


def test_every_command_and_kind_is_listed():
    listed = {term.split()[0] for term in terms(DOCS / "commands.md")}
    assert typer.main.get_command(app).commands.keys() - listed == set()
    kinds = {kind.name for kind in KINDS.values() if kind.group != kuma.GROUP}
    assert kinds - terms(DOCS / "reference" / "resources.md") == set()


def test_the_stated_limits_are_those_of_the_code():
    stated = (DOCS / "files.md").read_text()
    assert f"| {documents.MAX_DOCUMENT_BYTES // 1024} KiB" in stated
    for limit in (composer.MAX_VALUES, composer.MAX_ALIASED_VALUES, composer.MAX_DEPTH):
        assert f"| {limit:,}" in stated
    assert f"over {HISTORY_BYTES // MIB} MiB" in (DOCS / "tasks" / "rollback.md").read_text()


def test_every_link_leads_somewhere():
    def anchors(page):
        headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
        return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}

    broken = [
        f"{page.name}: {path.name}#{anchor}"
        for page in (ROOT / "README.md", *DOCS.rglob("*.md"))
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert broken == []


def test_the_rows_of_each_table_have_equally_many_cells():
    uneven = [
        f"{page.name}: {table.splitlines()[0]}"
        for page in (*ROOT.glob("*.md"), *DOCS.rglob("*.md"))
        for table in re.findall(r"(?m)(?:^\|.*\n)+", page.read_text())
        if len({len(re.findall(r"(?<!\\)\|", row)) for row in table.splitlines()}) > 1
    ]
    assert uneven == []
