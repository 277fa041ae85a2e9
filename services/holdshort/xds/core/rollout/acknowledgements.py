"""Which of Kuma's merged policies the connected proxies have ACKed."""

from collections.abc import Callable
from typing import NamedTuple

from holdshort.contracts.keys import Key
from holdshort.contracts.records import Acknowledged, Lag


class Position(NamedTuple):
    """How far the proxies of one Gateway or Dataplane have come."""

    acknowledged: int
    wanted: int  # the generation that holds all the rules known so far
    nack: str | None = None


class _Debt(NamedTuple):
    generation: int
    watermark: int  # the one that they have until they reach it


class Acknowledgements:
    """When the watermark rises, each proxy with anything outstanding owes its present generation.
    All the others have the new rules already, so the cost follows the proxies that changed."""

    def __init__(self) -> None:
        self._watermark = 0
        self._unsettled: dict[Key, Position] = {}
        self._debts: dict[Key, list[_Debt]] = {}

    @property
    def is_owed(self) -> bool:
        return bool(self._debts)

    def note(self, node: Key, position: Position | None) -> None:
        """None means that no proxy is connected."""
        if position is None or (position.acknowledged >= position.wanted and not position.nack):
            self._unsettled.pop(node, None)
            self._debts.pop(node, None)
            return
        self._unsettled[node] = position
        if not position.nack:
            debts = self._debts.pop(node, [])
            if unpaid := [debt for debt in debts if debt.generation > position.acknowledged]:
                self._debts[node] = unpaid

    def advance(self, watermark: int) -> None:
        if watermark == self._watermark:
            return
        for node, position in self._unsettled.items():
            debts = self._debts.setdefault(node, [])
            # Later debts are joined, so that a stuck proxy's list does not grow.
            earlier = debts.pop().watermark if len(debts) > 1 else self._watermark
            debts.append(_Debt(position.wanted, earlier))
        self._watermark = watermark

    def summary(self, class_of: Callable[[Key], str]) -> Acknowledged:
        behind: dict[str, Lag] = {}
        for node, debts in self._debts.items():
            proxy = f"the proxy of {node.kind.title()} {node.path}"
            lag = Lag(debts[0].watermark, proxy, self._unsettled[node].nack)
            known = behind.setdefault(name := class_of(node), lag)
            if lag.watermark < known.watermark or (
                lag.refusal and lag.watermark == known.watermark
            ):
                behind[name] = lag
        return Acknowledged(self._watermark, behind)
