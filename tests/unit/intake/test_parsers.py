import json
import random
from pathlib import Path

import pytest
import yaml

from holdshort.cli.data.getting import say_yaml
from holdshort.cli.data.pruning import parse_selector
from holdshort.intake.core.reading import read_documents, read_event
from tests.support import parsers

EXAMPLES = sorted((Path(__file__).parents[3] / "deploy" / "examples").glob("*/*.yaml"))
SAMPLES = {
    "document": [
        text
        for path in EXAMPLES
        for text in (path.read_bytes(), json.dumps(yaml.safe_load(path.read_bytes())).encode())
    ],
    "url": [b"https://user@a.example.:8443/a/../%2e%2E//b%20c?q=1&q#f", b"[::1]:80/a"],
    "selector": [b"app=shop,tier!=db, env in (a, b),!old,kuma.io/zone"],
    "duration": [b"1h30m2.5s", b"-250ms"],
    "key": [b"httproute.shop.a.b"],
}
PIECES = [
    *(bytes([byte]) for byte in b"\n\r\t :-,.[]{}()&*!|>?%#'\"\\/=0\x00\xff"),
    *(b"\n---\n", b"&a ", b"*a", b"<<: ", b"null", b"!!str ", b"\\ud800", b"1e999", b"\xc2\x85"),
]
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


def mutated(rng, data):
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        start = rng.randrange(len(data) + 1)
        data[start : start + rng.choice([0, 0, 1, 8])] = rng.choice([b"", *PIECES])
    return bytes(data)


@pytest.mark.parametrize("name", SAMPLES)
def test_damaged_input_is_refused_or_read_soundly(name):
    rng = random.Random(name)
    for _ in range(2000):
        getattr(parsers, name)(mutated(rng, rng.choice(SAMPLES[name])))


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
