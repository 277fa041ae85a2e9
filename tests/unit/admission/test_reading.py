import json

import pytest

from holdshort.admission.composer import MAX_DEPTH
from holdshort.admission.parsing import read_documents, read_event
from holdshort.contracts.problems import InvalidError


def value(text):
    return read_event(text.encode()).value


@pytest.mark.parametrize(
    ("spelling", "expected"),
    [
        *((word, word) for word in ("no", "on", "010", "0x1F", "1:30", "2026-01-02", "1e999")),
        ("~", None),
        ("True", True),
        ("-7", -7),
        ("1.5", 1.5),
        ("'80'", "80"),
        ("!!str 80", "80"),
        (str(2**63 - 1), 2**63 - 1),
    ],
)
def test_only_json_s_own_words_and_numbers_are_not_text(spelling, expected):
    read = value(f"a: {spelling}")["a"]
    assert (read, type(read)) == (expected, type(expected))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_text_is_read_as_editors_save_it(encoding, line_end):
    source = read_event(line_end.join(["# é", "a:", "  b: é😀", ""]).encode(encoding))
    assert (source.value, source.line_of(("a", "b"))) == ({"a": {"b": "é😀"}}, 3)


@pytest.mark.parametrize("escaped", [True, False])
@pytest.mark.parametrize("indent", [None, "\t"])
def test_json_in_a_file_is_what_it_is_in_an_event(escaped, indent):
    original = {"text": '😀 \x85 \u2028 \x7f \t \\u0041 " / # : ', "numbers": [1e22, -0.5, 10**18]}
    content = json.dumps(original, ensure_ascii=escaped, indent=indent).encode()
    (source,) = read_documents(content)
    assert source.value == read_event(content).value == original


def test_a_merge_gives_way_to_own_keys_and_to_earlier_mappings():
    text = "a: &a {x: 1, y: 1}\nb: &b {y: 2, z: 2}\nc: {x: 3, <<: [*a, *b]}"
    assert value(text)["c"] == {"x": 3, "y": 1, "z": 2}


def test_aliased_values_are_copies():
    read = value("a: &a {x: 1}\nb: *a")
    assert read["a"] == read["b"]
    assert read["a"] is not read["b"]


LAUGHS = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(9))


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (b"", "empty"),
        (b"# nothing\n---\n", "empty"),
        (b"a: 1\n---\nb: 2", "several documents"),
        (b"a: 1\na: 2", "already given"),
        (b'{"a": 1, "a": 2}', "already given"),
        (b"a:\n\tb: 1", "tab"),
        (b"```yaml\na: 1\n```", "Markdown"),
        (b'// exported\n{"a": 1}', "// comments"),
        (b'{"a": 1},\n{"a": 2}', "no comma"),
        (b"a: *.example.com", "line 1"),
        (b"a: &a [*a]", "anchor"),
        (b"a: !!python/object:os.system x", "tags"),
        (b"a: caf\xe9", "UTF-8"),
        (b"a: \x00", "control characters"),
        (LAUGHS.encode(), "aliases expand"),
        (b'{"a":' * (MAX_DEPTH + 1) + b"1" + b"}" * (MAX_DEPTH + 1), "levels deep"),
        (b"[" * 100_000, "levels deep|nesting depth"),
    ],
    ids=lambda one: one if isinstance(one, str) else "",
)
def test_a_bad_event_is_refused_with_its_reason(body, words):
    with pytest.raises(InvalidError, match=words):
        read_event(body)
