"""Structured logging: one JSON object a line, on standard error."""

import logging

import msgspec

from holdshort.contracts.timestamps import timestamp
from holdshort.runtime import telemetry


class _JsonFormatter(logging.Formatter):
    def __init__(self, component: str) -> None:
        super().__init__()
        self._component = component

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "at": timestamp(record.created),
            "level": record.levelname.lower(),
            "component": self._component,
            "message": record.getMessage().encode(errors="replace").decode(),
        }
        if trace := telemetry.current_trace():
            line["trace_id"] = trace.split("-")[1]
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return msgspec.json.encode(line).decode()


def start(component: str, level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonFormatter(component))
    logging.basicConfig(level=level.upper(), handlers=[handler], force=True)
