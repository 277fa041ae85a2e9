import json
import random

import pytest

from holdshort.admission.parsing import read_documents, read_event
from holdshort.cli.common.pruning import parse_selector
from holdshort.cli.common.yaml_output import say_yaml

WORDS = [
    "",
    "no",
    "null",
    "~",
    "1.10",
    "010",
    "1e3",
    "a: b",
    "<<",
    "é😀",
    "\u2028",
    "\x85",
    "-",
    "=",
]


def random_value(rng, depth=0):
    shape = rng.randrange(5) if depth < 3 else 0
    if shape == 3:
        return [random_value(rng, depth + 1) for _ in range(rng.randrange(3))]
    if shape == 4:
        return {rng.choice(WORDS): random_value(rng, depth + 1) for _ in range(rng.randrange(3))}
    return rng.choice([*WORDS, "a\r\n\ufeffb\n", None, True, 0, -7, 1.5, 1e22, 2**63 - 1])


def test_any_value_is_read_back_from_json_and_from_the_yaml_that_we_print(capsysbinary):
    rng = random.Random(1)
    for _ in range(1000):
        value = {"spec": random_value(rng)}
        say_yaml([value])
        as_json = json.dumps(
            value, ensure_ascii=rng.random() < 0.5, indent=rng.choice([None, "\t"])
        )
        for text in (capsysbinary.readouterr().out, as_json.encode()):
            assert [source.value for source in read_documents(text)] == [value], text
            assert read_event(text).value == value, text


@pytest.mark.parametrize(
    ("text", "picks"),
    [
        ("app=shop", True),
        ("app == shop , tier!=db", True),
        ("app in (blog, shop),!old", True),
        ("app,tier notin (web)", False),
        ("app=", False),
    ],
)
def test_selectors_are_read_as_kubectl_reads_them(text, picks):
    assert parse_selector(text).selects({"app": "shop", "tier": "web"}) == picks


@pytest.mark.parametrize("text", ["", " ", "app=shop,", "app=shop tier=web", "=x", "app in shop"])
def test_a_damaged_selector_is_refused(text):
    with pytest.raises(ValueError, match="expected terms"):
        parse_selector(text)
