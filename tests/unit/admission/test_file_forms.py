"""Files as people really have them, read both as files and as raw events."""

import json

import pytest
import yaml

from holdshort.admission import composer
from holdshort.admission.documents import admit
from holdshort.admission.events import admit_event
from holdshort.admission.parsing import read_documents
from holdshort.contracts.keys import Key
from holdshort.contracts.kinds.base import AdmissionConfig
from holdshort.contracts.problems import InvalidError
from tests.support.documents import route, rule, service

KEY = Key("httproute", "shop", "web")
ROUTE = route("web", rule("/a"), rule("/b"))
ROUTE["metadata"]["annotations"] = {"note": "größe: 😀"}
YAML = yaml.safe_dump(ROUTE, allow_unicode=True, sort_keys=False)
JSON = json.dumps(ROUTE)
ANCHORED = """\
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: web, namespace: shop, annotations: {note: "größe: 😀"}}
spec:
  rules:
    - &first
      matches: [{path: {value: /a}}]
      backendRefs: [{name: web, port: 80}]
    - <<: *first
      matches: [{path: {value: /b}}]
"""
FROM_KUBECTL = ROUTE | {
    "metadata": ROUTE["metadata"] | {"managedFields": [{"fieldsV1": {"f:spec": {}}}]},
    "status": {"parents": []},
}
FORMS = {
    "byte-order mark": YAML.encode("utf-8-sig"),
    "PowerShell": YAML.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 big-endian": f"\ufeff{JSON}".encode("utf-16-be"),
    "CRLF": YAML.replace("\n", "\r\n").encode(),
    "Helm": f"---\n# Source: a.yaml\n\n---\n# Source: b.yaml\n{YAML}---\n...\n".encode(),
    "joined files": f"\ufeff# first\n\ufeff---\n{YAML}".encode(),
    "List": yaml.safe_dump({"apiVersion": "v1", "kind": "List", "items": [ROUTE]}).encode(),
    "List in JSON": json.dumps({"apiVersion": "v1", "kind": "List", "items": [ROUTE]}).encode(),
    "kubectl": yaml.safe_dump(FROM_KUBECTL).encode(),
    "JSON": JSON.encode(),
    "JSON with tabs": json.dumps(ROUTE, indent="\t").encode("utf-8-sig"),
    "JSON with an escaped colon": JSON.replace("e: ", "e\\u003A ").encode(),
    "anchors": ANCHORED.encode(),
}


def from_file(content):
    """The documents, and each mistake as `line: field: message`."""
    documents, mistakes = [], []
    for source in read_documents(content.encode() if isinstance(content, str) else content):
        try:
            documents.append(json.loads(admit(source, AdmissionConfig()).document))
        except InvalidError as error:
            mistakes += [f"{problem.line}: {problem}" for problem in error.problems]
    return documents, mistakes


def from_event(body, key=KEY):
    return json.loads(admit_event(key, body, {}, 0, AdmissionConfig()).document)


@pytest.mark.parametrize("form", FORMS)
def test_each_form_is_the_same_document(form):
    assert from_file(FORMS[form]) == ([ROUTE], [])
    assert from_event(FORMS[form]) == ROUTE


@pytest.mark.parametrize("indent", [None, 2])
def test_json_lines_and_what_jq_prints(indent):
    made = [ROUTE, service("web"), service("api", port=0)]
    text = "\r\n\r\n".join(json.dumps(one, indent=indent) for one in made)
    documents, (mistake,) = from_file(text)
    line = 1 + text[: text.index('"port": 0')].count("\n")
    assert (documents, mistake.split(": ")[:2]) == (made[:2], [str(line), "spec.ports[0].port"])


def test_a_broken_json_line_is_reported_on_its_own_line_and_hides_no_other():
    lines = [json.dumps(service(name)) for name in "abc"]
    lines[1] = lines[1].replace(", ", " ", 1)
    documents, (mistake,) = from_file("\n".join(lines))
    assert documents == [service("a"), service("c")]
    assert mistake.startswith("2: not JSON or YAML (line 2)")


def test_v1beta1_is_read():
    assert from_file(YAML.replace("k8s.io/v1", "k8s.io/v1beta1"))[0][0]["spec"] == ROUTE["spec"]


@pytest.mark.parametrize(
    "word", ["no", "on", "1.10", "010", "2024-01-02", "True", "1e3", "0x1F", "12:30", "1_000"]
)
def test_unquoted_text_keeps_its_spelling(word):
    text = f"""
apiVersion: v1
kind: Secret
metadata:
  name: db
  labels:
    {word}: {word}
stringData:
  value: {word}
"""
    event = from_event(text.encode(), Key("secret", "default", "db"))
    assert from_file(text) == ([event], [])
    assert (event["metadata"]["labels"], event["stringData"]) == ({word: word}, {"value": word})


def test_all_mistakes_come_at_once():
    text = """\
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: a, namspace: shop}
spec:
  hostnames: [a.test]
  hostnames: [b.test]
  rules:
    - timeouts: {request: 30}
      filtres: []
---
kind: Service
metadata:
\tname: b
---
# \x01
---
{apiVersion: v1, kind: Servce, metadata: {name: c}}
---
{apiVersion: gateway.networking.k8.io/v1, kind: HTTPRoute, metadata: {name: d}}
---
{apiVersion: networking.istio.io/v1, kind: Gateway, metadata: {name: e}}
"""
    documents, mistakes = from_file(text)
    assert [one["metadata"]["name"] for one in documents] == ["e"]
    assert mistakes == [
        "15: not JSON or YAML: it holds control characters; save it as UTF-8 text",
        "6: spec.hostnames: is already given on line 5; keep one, or add a ---",
        "3: metadata.namspace: unknown field; did you mean namespace?",
        "8: spec.rules[0].timeouts.request: must be a duration with a unit, "
        "such as 30s, 250ms or 1h30m",
        "9: spec.rules[0].filtres: unknown or unsupported field; did you mean filters?",
        "13: not JSON or YAML (line 13): it is indented with a tab; use spaces",
        "17: kind: Servce is not a supported kind of v1; did you mean Service?",
        "19: apiVersion: must be gateway.networking.k8s.io/v1 for a HTTPRoute",
    ]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (JSON.replace('"rules"', '"rules": [], "rules"'), "spec.rules: is already given"),
        ('{"deleted": false, "deleted": true}', "deleted: is already given"),
        (YAML.replace("apiVersion: ", "apiVersion:\u00a0"), "no-break spaces"),
        (f"{JSON}\n{JSON}", "several documents"),
        ('{"kind": "List", "items": []}', "the event is empty"),
    ],
)
def test_an_ambiguous_event_is_refused(body, words):
    with pytest.raises(InvalidError, match=words):
        from_event(body.encode())


def bomb(levels):
    return "a0: &a0 [x, x]\n" + "".join(
        f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, levels)
    )


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[" * 100_000, "nested more than 64 levels"),
        ('{"a":' * 65 + "1" + "}" * 65, "nested more than 64 levels"),
        (bomb(40), "aliases expand to more than"),
        ("---\n".join([bomb(12)] * 100), "aliases expand to more than"),
        (json.dumps(route("web", *[rule()] * 17)), "spec.rules: has 17 items and may have 16"),
        (json.dumps(service("web") | {"pad": "x" * 950_000}), "the limit is 921600"),
    ],
    ids=["open lists", "deep JSON", "one bomb", "many small bombs", "rules", "size"],
)
def test_past_a_limit_the_refusal_names_it(text, words):
    assert words in from_file(text)[1][-1]


def test_a_document_has_a_limit_on_its_values(monkeypatch):
    monkeypatch.setattr(composer, "MAX_VALUES", 100)
    assert from_file("---\n".join([YAML] * 3))[1] == []
    assert "more than 100 keys and values" in from_file(str([1] * 100))[1][0]


@pytest.mark.parametrize(
    "crowded",
    [
        str([1] * 102),
        str([[[1]]] * 40),
        "- 1\n" * 101,
        "".join(f"k{n}: 1\n" for n in range(51)),
        json.dumps(dict.fromkeys(range(51), 1), separators=",:"),
        "? a\n" * 60,
        "a: &a [1, 2, 3]\nb: [" + "*a, " * 30 + "]",
    ],
    ids=["flow list", "nested", "block list", "mapping", "compact JSON", "bare keys", "aliases"],
)
def test_reading_stops_at_the_first_value_past_the_limit(monkeypatch, crowded):
    monkeypatch.setattr(composer, "MAX_VALUES", 100)
    first, refused = read_documents(f"a: 1\n---\n{crowded}\n]]]\n---\nb: 2".encode())
    [problem] = refused.problems
    assert (first.value, "more than 100 keys" in problem.message) == ({"a": 1}, True)


def test_punctuation_inside_text_is_no_value(monkeypatch):
    monkeypatch.setattr(composer, "MAX_VALUES", 100)
    [source] = read_documents(f"table: '{'a, b: [c], ' * 100}'".encode())
    assert source.problems == ()


@pytest.mark.parametrize("spell", [yaml.dump, json.dumps])
def test_a_list_at_the_limit_is_read_with_its_last_applied_annotations(monkeypatch, spell):
    item = route("r", rule("/a"), rule("/b"))
    applied = json.dumps(item, separators=",:") + "\n"
    item["metadata"]["annotations"] = {"kubectl.kubernetes.io/last-applied-configuration": applied}
    text = spell({"kind": "List", "items": json.loads(json.dumps([item] * 5))})
    values = sum(isinstance(event, yaml.NodeEvent) for event in yaml.parse(text))
    monkeypatch.setattr(composer, "MAX_VALUES", values)
    assert [source.problems for source in read_documents(text.encode())] == [()] * 5
