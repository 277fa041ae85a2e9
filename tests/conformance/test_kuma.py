"""Kuma's golden answers, from documents read as `holdshort rules -f` reads them."""

import json

import msgspec
import pytest
import typer

from holdshort.cli.rules.sources import read_index
from holdshort.rules_compiler.core import queries
from holdshort.rules_compiler.core.entries import order_entries
from holdshort.runtime.settings import CommonSettings
from tests.support.cases import each_case


def answer(book, query):
    asked = {key: value for key, value in query.items() if not key.startswith("expect")}
    found = json.loads(msgspec.json.encode(queries.respond(book, json.dumps(asked).encode())))
    return {
        "expect": found["conf"],
        "expect_origins": found["origins"],
        "expect_origin_names": list(dict.fromkeys(name for name, _ in found["origins"])),
        "expect_matched": found["matched"],
        "expect_selected": found.get("selected"),
    }


def order(book, query):
    policies = (p for p in book.policies.values() if p.type == query["policy_type"])
    return {"expect_order": [[entry.policy.name, entry.index] for entry in order_entries(policies)]}


def read(case, folder):
    file = folder / "resources.json"
    file.write_text(json.dumps(case["resources"]))
    context = case.get("context") or {}
    settings = CommonSettings(**context, producers_by_labels=case["version"].startswith("3."))
    return read_index([str(file)], settings, as_stored=not context)


@each_case("kuma/*.json")
def test_case(path, tmp_path, capsys):
    case = json.loads(path.read_text())
    assert case["queries"]
    if "builtin-gateway" in case["features"]:
        with pytest.raises((ValueError, typer.Exit)) as refusal:
            answer(read(case, tmp_path), case["queries"][0])
        assert "built-in gateways are not supported" in f"{refusal.value}{capsys.readouterr().err}"
        return
    book = read(case, tmp_path)
    for query in case["queries"]:
        expected = {key: value for key, value in query.items() if key.startswith("expect")}
        found = answer(book, query) if "proxy" in query else order(book, query)
        assert {key: found[key] for key in expected} == expected, query
