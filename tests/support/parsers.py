"""What must hold of our parsers for any input. Seeded tests call these, and so can a fuzzer:

pip install atheris && python -m tests.support.parsers document -max_total_time=60
"""

import contextlib
import json
import sys

from holdshort.cli.data.pruning import parse_selector
from holdshort.contracts import durations
from holdshort.contracts.keys import Key
from holdshort.contracts.kinds.base import Site
from holdshort.contracts.problems import InvalidError
from holdshort.intake.core.admission import admit
from holdshort.intake.core.events import judge
from holdshort.intake.core.reading import read_documents
from holdshort.xds.core.incoming import Incoming


def document(data):
    """It is refused with a reason, or stored in a form that is admitted again unchanged."""
    with contextlib.suppress(InvalidError):
        judge(Key("httproute", "shop", "web"), data, {}, 0, Site())
    admitted = []
    with contextlib.suppress(InvalidError):
        for source in read_documents(data):
            with contextlib.suppress(InvalidError):
                admitted.append(admit(source, Site()))
    for one in admitted:
        again = judge(one.key, one.document, {}, 0, Site())
        assert json.loads(again.document) == json.loads(one.document)


def url(data):
    """What is matched has no dot segment and no empty one."""
    try:
        path = Incoming.parse(data.decode(errors="replace")).request.path
    except ValueError:
        return
    assert path.startswith("/")
    assert "//" not in path
    assert not {".", ".."} & set(path.split("/"))


def selector(data):
    """It never comes to one without terms, which would pick everything."""
    with contextlib.suppress(ValueError):
        found = parse_selector(data.decode(errors="replace"))
        assert found.match_expressions
        assert not list(found.problems())


def duration(data):
    with contextlib.suppress(ValueError):
        assert isinstance(durations.nanoseconds(data.decode(errors="replace")), int)


def key(data):
    with contextlib.suppress(ValueError):
        found = Key.parse(text := data.decode(errors="replace"))
        assert str(found) == text
        assert not set(text) & set("*> \r\n")


if __name__ == "__main__":
    import atheris

    atheris.instrument_all()
    atheris.Setup([sys.argv[0], *sys.argv[2:]], globals()[sys.argv[1]])
    atheris.Fuzz()
