import json

import pytest

from holdshort.admission.documents import admit
from holdshort.admission.parsing import read_event
from holdshort.contracts.keys import Key
from holdshort.contracts.kinds.base import AdmissionConfig
from holdshort.contracts.records import Accepted
from holdshort.rules_compiler.core.compiler import Compiler


@pytest.fixture
def compiled():
    """A compiler of the zone `east` that has been given documents, through admission."""

    def compiled(*documents, **site):
        site = AdmissionConfig("east", **site)
        compiler = Compiler(site, Key("gateway", "default", "gateway"))
        for revision, document in enumerate(documents, 1):
            admitted = admit(read_event(json.dumps(document).encode()), site)
            record = Accepted("", revision, revision, 0, json.loads(admitted.document))
            compiler.accept(admitted.key, record)
        compiler.settle()
        return compiler

    return compiled
