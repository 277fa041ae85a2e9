"""Token authentication for every page but the probes."""

import base64
import binascii
import hmac
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from holdshort.runtime.errors import StartupError

_SHORTEST = 16
# Basic, with the token as the password, is what makes a browser ask for it.
_CHALLENGE = {"WWW-Authenticate": 'Basic realm="Holdshort: any name, and the token as password"'}


def read_token(path: Path) -> bytes:
    try:
        token = path.read_bytes().strip()
    except OSError as error:
        raise StartupError(f"cannot read {path}: {error.strerror}") from error
    if len(token) < _SHORTEST:
        raise StartupError(f"the token in {path} must have at least {_SHORTEST} characters")
    return token


def require_token(token: bytes, open_routes: set[web.AbstractRoute]) -> Middleware:
    @web.middleware
    async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.match_info.route in open_routes or hmac.compare_digest(_given(request), token):
            return await handler(request)
        raise web.HTTPUnauthorized(headers=_CHALLENGE, text="this needs the dashboard's token\n")

    return check


def _given(request: web.Request) -> bytes:
    header = request.headers.get("Authorization", "").encode(errors="surrogateescape")
    scheme, _, value = header.partition(b" ")
    if scheme.lower() == b"basic":
        try:
            return base64.b64decode(value).partition(b":")[2]
        except binascii.Error:
            return b""
    return value if scheme.lower() == b"bearer" else b""
