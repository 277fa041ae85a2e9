"""What must hold of our parsers for any input. Seeded tests call these, and so can a fuzzer:

pip install atheris && python -m tests.support.parsers document -max_total_time=60
"""

import contextlib
import gzip
import io
import json
import re
import sys
import tempfile
from pathlib import Path

import msgspec

from holdshort.admission.documents import admit
from holdshort.admission.events import admit_event
from holdshort.admission.parsing import read_documents
from holdshort.binder.core import annotations, layout, paths, templates
from holdshort.binder.core.address import address_of
from holdshort.binder.core.binding import parse as parse_binding
from holdshort.binder.core.objects import Objects, UnreadError
from holdshort.binder.core.policy import BindingPolicy
from holdshort.binder.core.problems import BindingError
from holdshort.binder.core.projection import BindingData, Projection
from holdshort.cli.common.pruning import parse_selector
from holdshort.contracts import durations
from holdshort.contracts.keys import Key
from holdshort.contracts.kinds.base import AdmissionConfig
from holdshort.contracts.kinds.binding import KEY, ServiceBinding, Variable, WorkloadPaths
from holdshort.contracts.kinds.catalog import ROUTE_KINDS
from holdshort.contracts.kinds.gateway_api.route_checks import check_match
from holdshort.contracts.problems import InvalidError
from holdshort.contracts.records import Closure
from holdshort.intake.core import closures
from holdshort.kube.credentials import KubeCredentials
from holdshort.kube.errors import CredentialsError
from holdshort.kube.kubeconfig import load as load_kubeconfig
from holdshort.loader.core import diagnosis, dialects, masking
from holdshort.loader.core.archive import memory_needed
from holdshort.loader.core.bodies import BadRequestError, parse_body
from holdshort.loader.core.decision import UndecidedError, read_decision
from holdshort.loader.core.failures import MIB, BundleError
from holdshort.loader.core.request import input_document, merge_headers
from holdshort.xds.core.explain.incoming import Incoming


def document(data):
    """It is refused with a reason, or stored in a form that is admitted again unchanged."""
    with contextlib.suppress(InvalidError):
        admit_event(Key("httproute", "shop", "web"), data, {}, 0, AdmissionConfig())
    admitted = []
    with contextlib.suppress(InvalidError):
        for source in read_documents(data):
            with contextlib.suppress(InvalidError):
                admitted.append(admit(source, AdmissionConfig()))
    for one in admitted:
        again = admit_event(one.key, one.document, {}, 0, AdmissionConfig())
        assert json.loads(again.document) == json.loads(one.document)


def closure(data):
    """Whatever is read of a rejected route can be stored, and given to Envoy."""
    readers = closures.of_new_route, closures.of_edit
    for found in filter(None, (read(k, data, 1) for read in readers for k in ROUTE_KINDS.values())):
        assert msgspec.json.decode(msgspec.json.encode(found), type=Closure) == found
        assert not [problem for match in found.matches for problem in check_match(match)]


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


def archive(data):
    """A tar file, with its headers' checksums mended so that damage gets past them."""
    plain = bytearray(data)
    for start in range(0, len(plain) - 511, 512):
        if plain.startswith(b"ustar", start + 257):
            plain[start + 148 : start + 156] = b" " * 8
            plain[start + 148 : start + 155] = b"%06o\0" % sum(plain[start : start + 512])
    with contextlib.suppress(BundleError):
        assert memory_needed(io.BytesIO(gzip.compress(plain, 1)), MIB) > 0


def body(data):
    """A content type, a line end and a body. What is not refused can be sent to OPA."""
    content_type, _, content = data.partition(b"\n")
    with contextlib.suppress(BadRequestError):
        parsed = parse_body(merge_headers([(b"content-type", content_type)]), content)
        msgspec.json.encode(parsed).decode()


def check(data):
    """A target, then a header a line. What is not refused can be sent to OPA, and logged."""
    target, *lines = data.split(b"\n")
    for dialect in (dialects.Envoy(), dialects.ForwardAuth()):
        with contextlib.suppress(BadRequestError):
            _, rest = dialect.locate(target.decode(errors="replace"))
            headers = merge_headers(line.partition(b": ")[::2] for line in lines)
            request = dialect.read("POST", rest, headers, "")
            dialect.saw_whole_body(request)
            asked = input_document(request, "")
            msgspec.json.encode(asked)
            logged = masking.masked_input(asked)["attributes"]["request"]["http"]["headers"]
            assert logged.get("authorization", masking.MASK) == masking.MASK


def decision(data):
    """No header of it can break a line, or pass for one of ours."""
    with contextlib.suppress(UndecidedError):
        found = read_decision(data)
        for name, value in found.headers + found.response_headers:
            assert not re.search(r"[\r\n\0]|^x-holdshort-", name + value)
        msgspec.json.encode(masking.masked_result(found))


def opa_output(data):
    for ending in (1, 2):
        assert diagnosis.failure(ending, data.decode(errors="replace")).reason


def address(data):
    """A uri, a host and a port, a line each. Nothing but a host's characters reaches Envoy."""
    entries = dict(zip(("uri", "host", "port"), data.split(b"\n"), strict=False))
    if found := address_of(entries, 1):
        assert re.fullmatch(r"[-a-z0-9_.:]{1,253}", found.host)
        assert 0 < found.port < 65536
        assert found.tls or not entries["uri"].lower().startswith(b"https:")


SERVICE = {
    "spec": {"port": 5432, "login": "db", "tags": ["a", None], "limits": {"a.b": 1, "../c": 2}},
    "status": {"host": "db.test", "urls": [{"type": "rw", "url": "pg://a", "n": 1.5}, {}]},
}


def json_path(data):
    with contextlib.suppress(ValueError):
        assert isinstance(paths.find(data.decode(errors="replace"), SERVICE), list)


def annotation(data):
    """A name, a line end and a value. Every key that it gives is safe as a file's name."""
    name, _, text = data.decode(errors="replace").partition("\n")
    with contextlib.suppress(BindingError, UnreadError):
        given = {f"{annotations.PREFIX}{name}": text}
        for key in annotations.collect(given, SERVICE, Objects(), BindingPolicy()):
            assert re.fullmatch(KEY, key)


def workload(data):
    """A ledger, a line end and a spec. Binding twice changes nothing, and unbinding never fails."""
    ledger, _, spec = data.partition(b"\n")
    try:
        noted = {layout.APPLIED: ledger.decode()}
        found = {"metadata": {"annotations": noted}, "spec": msgspec.json.decode(spec)}
    except (ValueError, RecursionError):
        return
    projection = Projection("db", BindingData({}), {"type": "t"}, (Variable("A", "a"),))
    mount, where = templates.Mount(projection, "db"), WorkloadPaths("*")
    with contextlib.suppress(BindingError):
        found = templates.bind(found, "db", mount, where)
        assert templates.bind(found, "db", mount, where) == found
    templates.bind(found, "db", None, where)


def binding(data):
    """The spec of a binding in a cluster, where intake has not seen it."""
    with contextlib.suppress(BindingError, msgspec.DecodeError, UnicodeError):
        head = {"apiVersion": "servicebinding.io/v1", "kind": "ServiceBinding"}
        spec = msgspec.json.decode(data)
        found = parse_binding(head | {"metadata": {"name": "a"}, "spec": spec}, ServiceBinding)
        assert found.folder not in (".", "..")
        assert "/" not in found.folder + found.spec.service.name


def kubeconfig(data):
    with tempfile.NamedTemporaryFile() as file, contextlib.suppress(CredentialsError):
        Path(file.name).write_bytes(data)
        assert KubeCredentials(load_kubeconfig(Path(file.name))).cluster.server.startswith("http")


if __name__ == "__main__":
    import atheris

    atheris.instrument_all()
    atheris.Setup([sys.argv[0], *sys.argv[2:]], globals()[sys.argv[1]])
    atheris.Fuzz()
