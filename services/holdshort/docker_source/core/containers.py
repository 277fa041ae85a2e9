"""A container as the source sees it, and whether it may be sent requests."""

import signal
from collections.abc import Mapping
from typing import NamedTuple

from holdshort.docker_source.core.labels import Labels

_FIRST_REAL_TIME_SIGNAL = 34  # as Docker numbers them


class Attachment(NamedTuple):
    network: str
    address: str  # IPv4
    is_bridge: bool


class Container(NamedTuple):
    name: str
    labels: Labels
    created_at: float
    status: str  # Docker's word for it, or `stopping`
    health: str | None = None  # None without a health check
    attachments: tuple[Attachment, ...] = ()
    is_on_host: bool = False  # on the host's network
    started_at: float = 0
    stop_signal: str = ""
    is_read: bool = True  # if not, only its name, labels, age and status are known

    @property
    def is_up(self) -> bool:
        return self.status in ("running", "paused", "restarting")

    @property
    def why_not_ready(self) -> str | None:
        if not self.is_read:
            return "cannot be inspected"
        if self.status != "running":
            return "has exited" if self.status == "exited" else f"is {self.status}"
        if self.health == "starting":
            return "has not passed its health check yet"
        return "is unhealthy" if self.health == "unhealthy" else None

    def after(self, signals: Mapping[str, float]) -> "Container":
        """Docker calls a container that was told to stop `running`. Only its events tell.

        `signals` says when it was last sent each, by number. One such as SIGHUP stops nothing.
        """
        stopping = {signal.SIGTERM, signal.SIGKILL, _number(self.stop_signal)}
        is_stopping = any(signals.get(str(number), 0) > self.started_at for number in stopping)
        return self._replace(status="stopping") if is_stopping and self.is_up else self


def _number(stop_signal: str) -> int | None:
    name = stop_signal.upper().removeprefix("SIG")
    base, _, offset = name.partition("+")
    if base == "RTMIN" and offset.isdecimal():
        return _FIRST_REAL_TIME_SIGNAL + int(offset)
    return int(name) if name.isdecimal() else signal.Signals.__members__.get(f"SIG{name}")
