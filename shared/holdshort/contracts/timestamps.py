"""How a moment is written in messages and logs."""

from datetime import UTC, datetime


def timestamp(seconds: float) -> str:
    """`2026-01-02T03:04:05.678Z`"""
    moment = datetime.fromtimestamp(seconds, UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")
