"""Each parser that we wrote, on seeded damage to sound input."""

import gzip
import json
import random
from pathlib import Path

import pytest
import yaml

from tests.support import parsers
from tests.support.bindings import binding, selecting
from tests.support.bundles import ALLOW, tarball

EXAMPLES = sorted((Path(__file__).parents[2] / "deploy" / "examples").glob("*/*.yaml"))
SAMPLES = {
    "document": [
        text
        for path in EXAMPLES
        for text in (path.read_bytes(), json.dumps(yaml.safe_load(path.read_bytes())).encode())
    ],
    "closure": [
        b"spec:\n  hostnames: [a.test]\n  parentRefs: [{name: a, port: 80}]\n  rules:\n"
        b"  - filters: [{type: ExtensionRef}]\n    matches:\n    - path: {value: /a/b}\n"
        b"      method: GET\n      headers: [{name: a, value: 1}, {name: A, value: b}]\n"
        b"    - path: {type: RegularExpression, value: '/a/(b|c)'}\n"
        b"      queryParams: [{name: q, type: RegularExpression, value: a+}]\n"
    ],
    "url": [b"https://user@a.example.:8443/a/../%2e%2E//b%20c?q=1&q#f", b"[::1]:80/a"],
    "selector": [b"app=shop,tier!=db, env in (a, b),!old,kuma.io/zone"],
    "duration": [b"1h30m2.5s", b"-250ms"],
    "key": [b"httproute.shop.a.b"],
    "archive": [gzip.decompress(tarball({"é" * 80 + ".rego": ALLOW, "data.json": "{}"}))[:3584]],
    "body": [
        b'application/json; charset="utf-8"\n{"a": [1.0, "\\u00e9"]}',
        b"application/x-www-form-urlencoded\na=%ff&b+c",
        b'multipart/form-data; boundary="b"\n--b\r\nContent-Disposition: form-data; name="a"\r\n'
        b"Content-Type: application/json\r\n\r\n{}\r\n--b--",
        b"multipart/form-data; boundary=b\n--b\r\nContent-Disposition: form-data; name=a; "
        b"filename*0*=utf-8''%c3; filename*1*=%a9\r\n\r\n1\r\n--b--",
    ],
    "check": [
        b"/shop/a/b?token=1\nx-holdshort-length: =12\nx-holdshort-options: e30=\nauthorization: a",
        b"/authz/shop/a?team=b\nx-forwarded-uri: /a/%61//b?c\nx-original-method: GET\n"
        b"content-length: 0\nreferer: http://a:b@c/?key=1",
    ],
    "decision": [
        b'{"result": {"allowed": true, "http_status": 200, "headers": [{"a": ["b"]}], "body": "c",'
        b' "request_headers_to_remove": ["d"], "response_headers_to_add": {"e": "f"}}}'
    ],
    "opa_output": [b"error: load error: 1 error occurred: p.rego:2: undefined function http.send"],
    "address": [b"https://a:b@[::1]:8443/c?d\na.test\n80", b"pg://a.test/db\n[::1]\n5432"],
    "json_path": [b".status.urls[?(@.n >= 1.5 && @.type == 'rw')].url", b"..a\\.b[0:2,-1][*]"],
    "annotation": [
        b"/uri\npath=pg://{.status.host}:{.spec.port},optional=true",
        b"\npath={.spec.login},objectType=Secret,sourceKey=a",
        b"/a\npath={.spec.limits},elementType=map",
        b"/a\npath={.spec.tags},elementType=sliceOfStrings",
        b"\npath={.status.urls[0]},elementType=sliceOfMaps,sourceKey=type,sourceValue=url",
    ],
    "workload": [
        b'{"bindings": {"db": {"paths": {"version": "*"}, "env": {"a": [{"name": "A"}]}}},'
        b' "roots": ["a"], "made": [["a", ["env"]], [".", ["spec", "template", "metadata"]]]}\n'
        b'{"template": {"spec": {"volumes": [{"name": "v"}], "containers": [{"name": "a",'
        b' "env": [{"name": "A"}], "volumeMounts": [{"name": "v", "mountPath": "/v"}]}]}}}'
    ],
    "binding": [json.dumps(binding(workload=selecting(a="b"))["spec"] | {"name": "a"}).encode()],
    "kubeconfig": [
        b"current-context: c\ncontexts: [{name: c, context: {cluster: k, user: u}}]\n"
        b"clusters: [{name: k, cluster: {server: 'https://127.0.0.1:1', tls-server-name: k}}]\n"
        b"users: [{name: u, user: {token: a, client-key-data: YQ==, exec: null}}]"
    ],
}
PIECES = [
    *(bytes([byte]) for byte in b"\n\r\t :-,.[]{}()&*!|>?%#'\"\\/=0\x00\xff"),
    *(b"\n---\n", b"&a ", b"*a", b"<<: ", b"null", b"!!str ", b"\\ud800", b"1e999", b"\xc2\x85"),
]


def mutated(rng, data):
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        start = rng.randrange(len(data) + 1)
        data[start : start + rng.choice([0, 0, 1, 8])] = rng.choice([b"", *PIECES])
    return bytes(data)


@pytest.mark.parametrize("name", SAMPLES)
def test_damaged_input_is_refused_or_read_soundly(name, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", "")  # or each kubeconfig loads the system's authorities
    rng = random.Random(name)
    for _ in range(2000):
        getattr(parsers, name)(mutated(rng, rng.choice(SAMPLES[name])))
