import functools
import json
import re
from pathlib import Path

import jsonschema

from holdshort.cli.schemas import asyncapi

PUBLISHED = Path(__file__).parents[3] / "docs/api"


def test_the_published_schemas_are_those_of_the_code():
    published = {path.name: json.loads(path.read_bytes()) for path in PUBLISHED.iterdir()}
    made = {name: json.loads(content) for name, content in asyncapi.documents().items()}
    assert published == made, "run: holdshort schemas docs/api"


def test_each_schema_is_valid_and_tells_good_from_bad(tmp_path):
    asyncapi.write(tmp_path / "api")
    loaded = {p.name: json.loads(p.read_bytes()) for p in (tmp_path / "api").glob("*.schema.json")}
    for schema in loaded.values():
        jsonschema.Draft202012Validator.check_schema(schema)
    report = jsonschema.Draft202012Validator(loaded["Report.schema.json"])
    assert report.is_valid({"state": "not_ready", "message": "seeding the cache", "ttl": 6})
    assert not any(map(report.is_valid, [{}, {"state": "fine"}, {"state": "ok", "ttl": -1}]))


def test_every_reference_in_the_asyncapi_document_leads_somewhere():
    text = asyncapi.documents()["asyncapi.json"].decode()
    document, references = json.loads(text), set(re.findall(r'"\$ref": "#/(.*)"', text))
    assert "components/schemas/RootCause" in references
    for reference in references:
        assert functools.reduce(dict.get, reference.split("/"), document), reference


def test_every_subject_in_the_manual_is_described():
    manual = (PUBLISHED.parent / "reference/subjects.md").read_text()
    cells = re.findall(r"(?m)^\| (.*?) \| (?:publish|subscribe|request)", manual)
    listed = {subject.partition("<")[0] for subject in re.findall(r"`(.*?)`", "".join(cells))}
    described = [channel.subject for channel in asyncapi.CHANNELS.values()]
    assert len(listed) > 10
    assert [start for start in listed if not any(s.startswith(start) for s in described)] == []
