"""`parsed_body`. A body that a backend might read differently is refused, never guessed at."""

from email.message import Message
from email.parser import HeaderParser
from email.utils import collapse_rfc2231_value
from urllib.parse import parse_qs

import msgspec

_MAX_FIELDS = 10_000
_MAX_PARTS = 200
_MAX_PART_HEAD_BYTES = 2048


class BadRequestError(Exception):
    """The request cannot be put to a policy. The message is for the client."""

    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status


def parse_form(text: str) -> dict[str, list[str]]:
    try:
        return parse_qs(text, keep_blank_values=True, max_num_fields=_MAX_FIELDS)
    except ValueError:
        raise BadRequestError(f"the request has over {_MAX_FIELDS} fields") from None


def parse_body(content_type: str, body: bytes) -> object:
    """None for a type that is not JSON, a form or multipart."""
    media_type = content_type.partition(";")[0].strip().lower()
    if "," in content_type:
        raise BadRequestError("the request has more than one Content-Type")
    if _is_json(media_type):
        return _json(body)
    if media_type == "application/x-www-form-urlencoded":
        return parse_form(body.decode(errors="replace"))
    if media_type == "multipart/form-data":
        return _multipart(content_type, body)
    return None


def _is_json(media_type: str) -> bool:
    return media_type.startswith("application/json") or media_type.endswith("+json")


def _json(text: bytes) -> msgspec.Raw:
    """Checked but not converted, so that OPA sees each number as it was written."""
    try:
        text.decode()
        return msgspec.json.decode(text, type=msgspec.Raw)
    except (ValueError, RecursionError):
        raise BadRequestError("the body is not valid JSON") from None


def _multipart(content_type: str, body: bytes) -> dict[str, list[object]]:
    malformed = BadRequestError(f"the body is not a multipart form of at most {_MAX_PARTS} parts")
    header = Message()
    header["content-type"] = content_type[:_MAX_PART_HEAD_BYTES]
    if not (boundary := header.get_boundary()):
        raise malformed
    delimiter = b"--" + boundary.encode(errors="replace")
    _, *parts = (b"\r\n" + body).split(b"\r\n" + delimiter, _MAX_PARTS + 1)
    # Some parsers also take a delimiter after a bare line feed, or after the closing one.
    if body.count(delimiter) != len(parts) or not parts or not parts.pop().startswith(b"--"):
        raise malformed
    fields: dict[str, list[object]] = {}
    for part in parts:
        head, gap, content = part.partition(b"\r\n\r\n")
        if not (gap and head.startswith(b"\r\n") and len(head) <= _MAX_PART_HEAD_BYTES):
            raise malformed
        headers = HeaderParser().parsestr(head[2:].decode(errors="replace"))
        if name := headers.get_param("name", header="content-disposition"):
            is_json = _is_json(headers.get_content_type())
            value = _json(content) if is_json else content.decode(errors="replace")
            fields.setdefault(collapse_rfc2231_value(name), []).append(value)
    return fields
