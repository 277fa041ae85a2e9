"""Registries, buckets, OAuth2 and proxies."""

import asyncio
import base64
import hashlib
import io
import json
import socket
import ssl

import pytest
import trustme
from aiohttp import web

from holdshort.contracts.kinds.bundle import PolicyBundleSpec, SecretRef
from holdshort.loader.core.failures import BundleError
from holdshort.loader.core.source import BundleSource
from holdshort.loader.fetcher import Fetcher
from holdshort.loader.settings import Settings
from tests.support import stores
from tests.support.bundles import BundleServer, only, tarball
from tests.support.documents import secret

GZIPPED = "bundle.tar.gz:application/vnd.oci.image.layer.v1.tar+gzip"


async def fetch(fetcher, url, etag=None, **values):
    """What came and its ETag, or else the failure."""
    spec = PolicyBundleSpec(url, secret_ref=SecretRef("login") if values else None)
    source = BundleSource(spec, namespace="shop")
    secrets = {key: {n: v.encode() for n, v in values.items()} for key in source.secret_keys}
    source = BundleSource(spec, namespace="shop", secrets=secrets)
    try:
        async with fetcher.turn("shop", is_serving=False) as fetch_into:
            fetched = await fetch_into(source, source.locations[0], etag, file := io.BytesIO())
    except BundleError as error:
        return error.reason, error.message
    return file.getvalue(), fetched.etag


@pytest.fixture
def fetcher(tmp_path):
    return lambda **settings: Fetcher(Settings(**settings), tmp_path)


async def test_a_registry(stack, user, loader, server, fetcher):
    registry = stores.Registry(stack, server)
    await asyncio.gather(registry.start(), loader.start())
    first = await registry.push("shop/orders:1", (ada := tarball(only("ada")), GZIPPED))
    login = {"username": stores.USERNAME, "password": stores.PASSWORD}
    pair = base64.b64encode(":".join(login.values()).encode()).decode()
    config = json.dumps({"auths": {"other.test": {"auth": "YTpi"}, registry.host: {"auth": pair}}})
    await user.apply(secret("login", **login), secret("docker", **{".dockerconfigjson": config}))
    name = f"oci://{registry.host}/shop/orders"
    await loader.load("tag", url=f"{name}:1", secretRef={"name": "login"}, pollInterval="100ms")
    await loader.load("digest", url=f"{name}@{first}", secretRef={"name": "docker"})
    assert [await loader.status(one) for one in ("tag", "digest")] == [200, 200]
    await registry.push("shop/orders:1,latest", (bob := tarball(only("bob")), "bundle.tar.gz"))
    await loader.comes_to(200, "tag", "bob")

    content, etag = await fetch(fetcher(), name, **login)
    assert (content, await fetch(fetcher(), name, etag, **login)) == (bob, (b"", etag))
    assert "check the credentials" in (await fetch(fetcher(), name))[1]
    assert "answered 404" in (await fetch(fetcher(), f"{name}:2", **login))[1]
    await registry.push("shop/orders:two", (ada, GZIPPED), (bob, f"other-{GZIPPED}"))
    assert (await fetch(fetcher(), f"{name}:two", **login))[0] == "BundleMalformed"
    await registry.push("shop/orders:large", (bytes(2_000_000), GZIPPED))
    small = fetcher(max_download_mib=1)
    assert (await fetch(small, f"{name}:large", **login))[0] == "BundleTooLarge"

    (blob,) = registry.storage.rglob(f"blobs/*/*/{hashlib.sha256(ada).hexdigest()}/data")
    blob.write_bytes(ada[:-1] + b"!")
    assert "not have its digest" in (await fetch(fetcher(), f"{name}@{first}", **login))[1]


async def test_a_registry_cannot_lead_past_the_guards(server, fetcher):
    def challenge(realm):
        async def handle(_):
            return web.Response(status=401, headers={"WWW-Authenticate": f'Bearer realm="{realm}"'})

        return handle

    async def move(_):
        return web.Response(status=307, headers={"Location": mirror.url("m")})

    guarded, name = fetcher(denied_networks=("127.0.0.2/32",)), f"oci://127.0.0.1:{server.port}"
    async with BundleServer(host="127.0.0.2") as denied, BundleServer() as mirror:
        server.put("v2/a/manifests/latest", challenge(denied.url("token")))
        assert (await fetch(guarded, f"{name}/a"))[0] == "SourceForbidden"
        server.put("v2/b/manifests/latest", move)
        mirror.put("m", challenge(mirror.url("token")))
        assert (await fetch(guarded, f"{name}/b", username="ada"))[0] == "DownloadFailed"
    assert not denied.requests
    assert [request.headers.get("Authorization") for request in mirror.requests] == [None]

    server.put(f"v2/c/manifests/sha256:{'0' * 64}", b'{"layers": []}')
    assert "another digest" in (await fetch(guarded, f"{name}/c@sha256:{'0' * 64}"))[1]


async def test_a_bucket(stack, user, loader, fetcher, monkeypatch):
    bucket = stores.Bucket(stack)
    await asyncio.gather(bucket.start(), loader.start())
    await bucket.put("shop/a b+ü=.tar.gz", tarball(only("ada")))
    url, place = "s3://policies/shop/a%20b+%C3%BC=.tar.gz", {"AWS_ENDPOINT_URL": bucket.endpoint}
    keys = {"AWS_ACCESS_KEY_ID": stores.KEY_ID, "AWS_SECRET_ACCESS_KEY": f"{stores.SECRET_KEY}\n"}
    await user.apply(secret("s3", **place, **keys))
    said = await loader.load("a", url=url, secretRef={"name": "s3"}, pollInterval="100ms")
    assert (said["state"], await loader.status("a")) == ("ok", 200)
    await bucket.put("shop/a b+ü=.tar.gz", tarball(only("bob")))
    await loader.comes_to(200, "a", "bob")

    _, etag = await fetch(fetcher(), url, **place, **keys)
    assert await fetch(fetcher(), url, etag, **place, **keys) == (b"", etag)
    for name, value in keys.items():
        monkeypatch.setenv(name, value.strip())
    for given in {}, keys | {"AWS_SECRET_ACCESS_KEY": "wrong"}:
        assert "403; check the credentials" in (await fetch(fetcher(), url, **place, **given))[1]
    guarded = fetcher(denied_networks=("127.0.0.0/8",))
    assert (await fetch(guarded, url, **place, **keys))[0] == "SourceForbidden"


async def test_an_oauth2_token_is_kept_until_it_is_refused(server, fetcher):
    issued, forms = [], []

    async def issue(request):
        forms.append(dict(await request.post()))
        if request.headers["Authorization"] != f"Basic {base64.b64encode(b'a%3Ab:s%2B').decode()}":
            return web.json_response({"error": "invalid_client"}, status=401)
        issued.append(f"t{len(forms)}")
        return web.json_response({"access_token": issued[-1], "expires_in": "3600"})

    async def serve(request):
        is_valid = request.headers["Authorization"].removeprefix("Bearer ") in issued
        return web.Response(body=b"bundle") if is_valid else web.Response(status=401)

    client = {"token_url": server.put("token", issue), "client_id": "a:b", "client_secret": "s+"}
    client["scope"], url, shared = "read list", server.put("b", serve), fetcher()
    assert [(await fetch(shared, url, **client))[0] for _ in range(2)] == [b"bundle"] * 2
    assert forms == [{"grant_type": "client_credentials", "scope": "read list"}]
    issued.clear()
    assert [(await fetch(shared, url, **client))[0] for _ in range(2)] == [
        "DownloadFailed",
        b"bundle",
    ]

    _, message = await fetch(shared, url, **client | {"client_secret": "wrong"})
    assert message.endswith("answered 401 (invalid_client), and gave no token")
    for flawed in {"client_id": "a"}, client | {"token_url": "http://a:hush@127.0.0.1:1/"}:
        reason, message = await fetch(shared, url, **flawed)
        assert (reason, "hush" in message) == ("SecretUnusable", False)
    guarded = fetcher(denied_networks=("127.0.0.2/32",))
    elsewhere = client | {"token_url": client["token_url"].replace("127.0.0.1", "127.0.0.2")}
    assert (await fetch(guarded, url, **elsewhere))[0] == "SourceForbidden"


async def copy(reader, writer):
    while data := await reader.read(65536):
        writer.write(data)
    writer.close()


async def start_proxy(asked, ports, refusal=407):
    """It wants `a:hush`, and relays each method to its port on loopback."""

    async def relay(reader, writer):
        head = await reader.readuntil(b"\r\n\r\n")
        asked.append(method := head.split()[0].decode())
        if b"Basic YTpodXNo" not in head:
            writer.write(b"HTTP/1.1 %d No\r\nContent-Length: 0\r\n\r\n" % refusal)
            writer.close()
            return
        back, forth = await asyncio.open_connection("127.0.0.1", ports[method])
        if method == "CONNECT":
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        else:
            forth.write(head)
        await asyncio.gather(copy(reader, forth), copy(back, writer), return_exceptions=True)

    return await asyncio.start_server(relay, "127.0.0.2")


async def test_a_proxy_is_used_and_the_guards_still_hold(server, fetcher, monkeypatch):
    asked, look_up = [], socket.getaddrinfo
    addresses = {"bundles.test": "127.0.0.1", "direct.test": "127.0.0.1", "bad.test": "127.0.0.2"}

    def getaddrinfo(host, *rest, **options):
        if host == "unknown.test":
            raise socket.gaierror
        return look_up(addresses.get(host, host), *rest, **options)

    def through(login):
        for name in "http_proxy", "https_proxy":
            monkeypatch.setenv(name, f"{login}@127.0.0.2:{proxy.sockets[0].getsockname()[1]}")

    async def outcome(url, host, **settings):
        guarded = fetcher(denied_networks=("127.0.0.2/32",), **settings)
        return await fetch(guarded, url.replace("127.0.0.1", host), **trust)

    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("bundles.test", "unknown.test").configure_cert(context)
    trust = {"ca.crt": authority.cert_pem.bytes().decode()}
    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    monkeypatch.setenv("no_proxy", "direct.test,10.0.0.0/8")
    async with (
        BundleServer(context) as secure,
        await start_proxy(asked, {"CONNECT": secure.port, "GET": server.port}) as proxy,
    ):
        through("a:hush")
        plain, tls = server.put("b", b"x"), secure.put("b", b"x")
        for url, host in (tls, "bad.test"), (tls, "unknown.test"), (plain, "bundles.test"):
            assert (await outcome(url, host))[0] == "SourceForbidden"
        assert (await outcome(tls, "bad.test", allowed_hosts=("*.test",)))[0] == "SourceForbidden"
        for host in "127.0.0.1", "direct.test":
            assert (await outcome(plain, host))[0] == b"x"
        assert not asked
        assert (await outcome(tls, "bundles.test"))[0] == b"x"
        for url in tls, plain:
            assert (await outcome(url, "unknown.test", allowed_hosts=("*.test",)))[0] == b"x"
        assert asked == ["CONNECT", "CONNECT", "GET"]
        through("a:wrong")
        _, message = await outcome(tls, "bundles.test")
        assert (message.startswith("the proxy answered 407"), "wrong" in message) == (True, False)


@pytest.mark.parametrize(
    ("scheme", "status", "expected"),
    [
        ("https", 401, "the proxy answered 401 for {}; check the credentials in HTTPS_PROXY"),
        ("https", 407, "the proxy answered 407 for {}; check the credentials in HTTPS_PROXY"),
        ("http", 407, "the proxy answered 407 for {}; check the credentials in HTTP_PROXY"),
        (
            "http",
            401,
            "{} or the proxy answered 401; check the credentials in its Secret and in HTTP_PROXY",
        ),
    ],
)
async def test_a_proxys_refusal_is_not_blamed_on_the_secret(
    fetcher, monkeypatch, scheme, status, expected
):
    look_up = socket.getaddrinfo

    def getaddrinfo(host, *rest, **options):
        return look_up("127.0.0.1" if host == "bundles.test" else host, *rest, **options)

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    monkeypatch.setenv("no_proxy", "direct.test")
    url = f"{scheme}://bundles.test/b"
    async with await start_proxy([], {}, status) as proxy:
        monkeypatch.setenv(f"{scheme}_proxy", f"127.0.0.2:{proxy.sockets[0].getsockname()[1]}")
        found = await fetch(fetcher(allowed_hosts=("*.test",)), url, token="right")
    assert found == ("DownloadFailed", expected.format(url))
