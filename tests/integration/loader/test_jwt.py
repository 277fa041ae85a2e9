"""Runs docs/tasks/jwt.md as it is written, against a provider of the test's own."""

import json
import re
import time
from pathlib import Path

import jwt
import yaml
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.support.documents import endpoints, service
from tests.support.envoy import Envoy, traffic
from tests.support.waiting import eventually

PAGE = Path(__file__).parents[3] / "docs/tasks/jwt.md"
KEYS = {name: rsa.generate_private_key(65537, 2048) for name in ("old", "new")}


def key_set(*names):
    public = (jwt.algorithms.RSAAlgorithm.to_jwk(KEYS[name].public_key(), True) for name in names)
    keys = [key | {"kid": name, "alg": "RS256"} for name, key in zip(names, public, strict=True)]
    return json.dumps({"keys": keys}).encode()


def token(key, **changes):
    claims = {"sub": "ada", "iss": "https://idp.example", "aud": "orders"}
    claims = claims | {"exp": int(time.time()) + 600} | changes
    given = {name: value for name, value in claims.items() if value}
    return jwt.encode(given, KEYS[key], "RS256", {"kid": key})


async def test_keys_rotate_and_their_server_dies_with_no_failed_request(
    stack, user, server, backend
):
    text = re.search(r"(?s)```yaml\n(.*?)```", PAGE.read_text())[1].replace("60s", "100ms")
    text = text.replace("https://idp.example/jwks.json", server.put("keys", key_set("old")))
    policy, protected = yaml.safe_load_all(text)
    await stack.start("intake", "loader", "xds", "health-aggregator")
    await user.apply(service("web", port=9001), endpoints("web", backend.port), policy, protected)
    envoy = await Envoy.start(stack)
    await user.verdict_becomes(protected, state="ok")

    def status(given):
        return envoy.status("/orders", headers={"authorization": f"Bearer {given}"})

    old, new = token("old"), token("new")
    headers = {"authorization": f"Bearer {old}", "x-user": "eve"}
    assert (await envoy.get("/orders", headers=headers)).echo["headers"]["x-user"] == "ada"
    unsigned = jwt.encode(jwt.decode(old, options={"verify_signature": False}), None, "none")
    flaws = {"exp": 1}, {"exp": None}, {"aud": "other"}, {"aud": None}, {"iss": "https://eve.test"}
    for refused in (new, unsigned, "a.b.c", "", *(token("old", **flaw) for flaw in flaws)):
        assert await status(refused) == 401, refused

    in_use = old
    async with traffic(lambda: status(in_use)) as statuses:
        server.put("keys", key_set("old", "new"))
        await eventually(lambda: status(new), lambda found: found == 200)
        in_use, sent = new, len(statuses)
        await eventually(lambda: len(statuses) > sent + 10)
        server.put("keys", key_set("new"))
        await eventually(lambda: status(old), lambda found: found == 401)
        del server.bundles["keys"]
        verdict = await user.verdict_becomes(policy, state="warn")
        assert "spec.data[0]" in verdict["message"]
    assert set(statuses) == {200}

    await stack.stop("loader")
    await stack.start("loader")
    await eventually(lambda: status(new), lambda found: found == 200)
    server.put("keys", b'{"error": "maintenance"}')
    await eventually(lambda: status(new), lambda found: found == 503)
