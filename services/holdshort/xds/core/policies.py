"""Kuma's merged confs as Envoy's fields."""

from holdshort.contracts import durations
from holdshort.xds.core import protos
from holdshort.xds.core.protos import Fields
from holdshort.xds.core.rulebook import Confs


def _duration(text: str) -> Fields:
    return protos.duration(durations.nanoseconds(text))


def route_action(confs: Confs) -> Fields:
    """Fields of a RouteAction. The route's own settings are laid over them."""
    http = confs.get("MeshTimeout", {}).get("http", {})
    names = {"requestTimeout": "timeout", "streamIdleTimeout": "idle_timeout"}
    return {theirs: _duration(http[ours]) for ours, theirs in names.items() if ours in http}


def cluster(confs: Confs) -> Fields:
    """Fields of a Cluster."""
    return {
        "connect_timeout": _duration(confs.get("MeshTimeout", {}).get("connectionTimeout", "5s"))
    }
