"""The rules-compiler's outputs, as xds looks them up."""

from dataclasses import dataclass, field
from typing import Any

from holdshort.contracts.keys import CLUSTER_SCOPE, Key
from holdshort.contracts.records import ProxyClass, Rules
from holdshort.contracts.tables import ALL_PORTS, RulesKey

Confs = dict[str, dict[str, Any]]

DEFAULT_MESH = Key("mesh", CLUSTER_SCOPE, "default")


@dataclass
class Rulebook:
    classes: dict[Key, ProxyClass] = field(default_factory=dict)
    rules: dict[RulesKey, Rules] = field(default_factory=dict)
    watermark: int = 0

    def confs(self, proxy: Key, destination: Key, section: str = ALL_PORTS) -> Confs:
        """Each record is already merged with the broader ones, so the first found is the answer."""
        if proxy_class := self.classes.get(proxy):
            for port, key in (
                (section, destination),
                (ALL_PORTS, destination),
                (ALL_PORTS, DEFAULT_MESH),
            ):
                if found := self.rules.get(RulesKey(proxy_class.name, port, key)):
                    return found.confs
        return {}
