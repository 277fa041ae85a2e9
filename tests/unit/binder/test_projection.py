"""From a binding and its service to files and an address."""

import msgspec
import pytest

from holdshort.binder.core import paths, status
from holdshort.binder.core.address import address_of
from holdshort.binder.core.binding import parse
from holdshort.binder.core.objects import CrdReference, on_demand
from holdshort.binder.core.policy import BindingPolicy
from holdshort.binder.core.problems import BindingError
from holdshort.binder.core.projection import project, resolve
from holdshort.contracts.kinds.binding import ServiceBinding
from holdshort.contracts.records import BindingAddress
from holdshort.kube.scopes import ApiResource
from tests.support.bindings import DATABASE, annotated, binding, database, selecting
from tests.support.documents import document, secret

SPEC = {
    "host": "db.test",
    "port": 5432,
    "login": "login",
    "settings": "settings",
    "tags": ["a", "b"],
    "limits": {"idle": 5, "tls": True},
    "urls": [{"type": "read", "url": "r.test"}, {"type": "write", "url": "w.test"}],
    "odd": {"../escape": "hunter2"},
}
STORED = [
    secret("login", user="ann", password="hunter2"),
    document("v1", "ConfigMap", "settings", data={"timeout": "5s"}),
]


async def files(bound, *documents, kinds=(), read=None):
    async def find(wanted):
        if isinstance(wanted, CrdReference):
            return None
        if read is not None:
            read.append(str(wanted))
        named = (
            d for d in documents if (d["kind"], d["metadata"]["name"]) == (wanted.kind, wanted.name)
        )
        return next(named, None)

    parsed = parse(bound, ServiceBinding)
    rules = BindingPolicy(kinds=kinds)
    source = await on_demand(lambda known: resolve(parsed.spec.service, rules, known), find)
    return {key: value.decode() for key, value in project(parsed, source).files.items()}


async def gathered(key, text, **options):
    service = annotated(database(spec=SPEC), {f"service.binding/{key}".rstrip("/"): text})
    found = await files(
        binding(service=DATABASE | {"name": "db"}, type="t"), service, *STORED, **options
    )
    return {key: value for key, value in found.items() if key != "type"}


async def test_a_provisioned_service_is_read_and_then_its_secret_and_nothing_else():
    read = []
    bound = binding(service=DATABASE | {"name": "db"}, type="t")
    assert (await files(bound, database(secret="login"), *STORED, read=read))["user"] == "ann"
    assert read == ["Database db", "Secret login"]


async def test_the_type_comes_from_the_binding_then_the_entry_then_the_secrets_own_type():
    typed = {"type": "servicebinding.io/own"}
    assert await files(binding(type="b"), secret("db", type="e") | typed) == {"type": "b"}
    assert await files(binding(), secret("db", type="e") | typed) == {"type": "e"}
    assert await files(binding(), secret("db") | typed) == {"type": "own"}


@pytest.mark.parametrize(
    ("key", "text", "expected"),
    [
        ("provider", "acme, inc", {"provider": "acme, inc"}),
        ("", "path={.spec.port}", {"port": "5432"}),
        ("uri", "path=pg://{.spec.host}:{.spec.port}", {"uri": "pg://db.test:5432"}),
        ("w", 'path={.spec.urls[?(@.type=="write")].url}', {"w": "w.test"}),
        ("", "path={.spec.login},objectType=Secret", {"user": "ann", "password": "hunter2"}),
        ("name", "path={.spec.login}, objectType=Secret, sourceKey=user", {"name": "ann"}),
        ("", "objectType=ConfigMap,path={.spec.settings}", {"timeout": "5s"}),
        ("max", "path={.spec.limits},elementType=map", {"max_idle": "5", "max_tls": "true"}),
        ("tag", "path={.spec.tags},elementType=sliceOfStrings", {"tag_0": "a", "tag_1": "b"}),
        (
            "url",
            "path={.spec.urls},elementType=sliceOfMaps,sourceKey=type,sourceValue=url",
            {"url_read": "r.test", "url_write": "w.test"},
        ),
        ("a", "path={.spec.absent},optional=true", {}),
        ("", "path={.spec.host},objectType=Secret,optional=true", {}),
    ],
)
async def test_annotations(key, text, expected):
    assert await gathered(key, text) == expected


@pytest.mark.parametrize(
    ("key", "text", "reason"),
    [
        ("a", "path={.spec.absent}", "ServiceNotBindable"),
        ("", "path={.spec.host},objectType=Secret", "SecretNotFound"),
        ("", "path={.spec.host},objectType=ConfigMap", "ConfigMapNotFound"),
        ("", "path={.spec.odd},objectType=Secret", "InvalidAnnotation"),
        ("", "path={.spec.odd},elementType=map", "InvalidAnnotation"),
        ("..data", "literal", "InvalidAnnotation"),
        ("", "literal", "InvalidAnnotation"),
        ("a", "path=.spec.host", "InvalidAnnotation"),
        ("a", "path={.spec[}", "InvalidAnnotation"),
        ("a", "path={..a..b}", "InvalidAnnotation"),
        ("a", "path={.spec.tags[?match(@, 'a')]}", "InvalidAnnotation"),
        ("a", "path={.spec.host},objecttype=hunter2", "InvalidAnnotation"),
        ("a", "path={.spec.host},elementType=sliceOfMaps", "InvalidAnnotation"),
    ],
)
async def test_a_bad_annotation_is_refused_without_its_values(key, text, reason):
    with pytest.raises(BindingError) as caught:
        await gathered(key, text)
    assert caught.value.reason == reason
    assert "hunter2" not in str(caught.value)


async def test_an_annotation_cannot_reach_a_kind_that_is_not_allowed():
    with pytest.raises(BindingError, match="Secret is not among"):
        await gathered("", "path={.spec.login},objectType=Secret", kinds=("*.example.com",))


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        (r".data.tls\.crt", [1]),
        (".data['tls.crt']", [1]),
        ("$.data.my-key", [2]),
        (".list[*].n", [1.5, 3]),
        (".list[?(@.n > 1.5)].n", [3]),
        (".list[-1:].n", [3]),
        ("..my-key", [2]),
    ],
)
def test_paths_as_kubernetes_spells_them(path, expected):
    found = {"data": {"tls.crt": 1, "my-key": 2}, "list": [{"n": 1.5}, {"n": 3}]}
    assert paths.find(path, found) == expected


@pytest.mark.parametrize(
    ("entries", "expected"),
    [
        ({"uri": "http://Web.test"}, ("web.test", 80)),
        ({"uri": "https://u:p@web.test:8443/a?b\n"}, ("web.test", 8443, True)),
        ({"uri": "http://[::1]:81"}, ("::1", 81)),
        ({"uri": "grpc://a.test:9", "host": "b", "port": "1"}, ("a.test", 9)),
        ({"uri": "jdbc:x", "host": "10.0.0.1\n", "port": "81\n"}, ("10.0.0.1", 81)),
        ({"uri": "http://user:123/secret@web.test"}, None),
        ({"uri": "https://web.test:none", "host": "web.test", "port": "80"}, None),
        ({"host": "web.test"}, None),
        ({"host": "web.test", "port": "0"}, None),
        ({"host": "web.test", "port": "65536"}, None),
        ({"host": "a b", "port": "80"}, None),
        ({"host": "999.1.1.1", "port": "80"}, None),
        ({"host": "fe80::1%eth0", "port": "80"}, None),
    ],
)
def test_addresses(entries, expected):
    found = address_of({key: text.encode() for key, text in entries.items()}, 7)
    assert found == (expected and BindingAddress(7, *expected))


@pytest.mark.parametrize(
    ("bad", "field"),
    [
        (binding(workload={"apiVersion": "apps/v1", "kind": "Deployment"}), "spec.workload"),
        (binding(workload=selecting(**{"a=b": "c"})), "spec.workload.selector.matchLabels"),
        (binding(service=DATABASE | {"name": "db", "namespace": "bank"}), "spec.service"),
        (binding(service=DATABASE | {"apiVersion": "../v1", "name": "db"}), "spec.service.api"),
        (binding(env=[{"name": "A=b\nC", "key": "k"}]), "spec.env[0].name"),
        (binding(env=[{"name": "A", "key": "k"}] * 2), "spec.env[1].name"),
        (binding(env=[{"name": "A", "key": "../k"}]), "spec.env[0].key"),
        (binding(annotations={"holdshort.dev/follow": "no"}), "metadata.annotations"),
    ],
)
def test_an_invalid_binding_names_its_field(bad, field):
    with pytest.raises(BindingError) as caught:
        parse(bad, ServiceBinding)
    assert str(caught.value).startswith(field)


def test_a_mappings_own_version_wins_over_the_wildcard():
    def at(api_version):
        return ApiResource(api_version, "App", "apps")

    versions = [{"version": "*", "volumes": ".any"}, {"version": "v2", "volumes": ".two"}]
    mapping = {"spec": {"versions": versions}}
    assert status.paths_for(mapping, at("a.test/v2")).volumes == ".two"
    assert status.paths_for(mapping, at("a.test/v1")).volumes == ".any"
    assert msgspec.to_builtins(status.paths_for(None, at("v1"))) == {"version": "*"}
