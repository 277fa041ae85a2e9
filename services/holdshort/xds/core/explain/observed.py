"""What has been observed along one request's chain, as the verdicts have it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from holdshort.contracts.explanation import Link
from holdshort.contracts.health import Condition, ResourceVerdict, Target
from holdshort.contracts.keys import Key


class Problem(NamedTuple):
    link: Link
    key: Key
    condition: Condition
    breaks: bool  # otherwise some such requests work


class ObservedLinks:
    def __init__(self) -> None:
        self._targets: dict[Link, list[Target]] = defaultdict(list)

    def add(self, link: Link, key: Key, part: str = "") -> None:
        self._targets[link].append(Target(key, part))

    def resources(self) -> set[Key]:
        return {target.key for targets in self._targets.values() for target in targets}

    def problems(self, verdicts: Mapping[Key, ResourceVerdict]) -> Iterator[Problem]:
        for link, targets in self._targets.items():
            seen = [_worst(verdicts.get(target.key), target.part) for target in targets]
            all_fail = all(one and not one.state.ready for one in seen)
            for target, one in zip(targets, seen, strict=True):
                if one:
                    yield Problem(link, target.key, one, all_fail)


def _worst(verdict: ResourceVerdict | None, part: str) -> Condition | None:
    """Those with a cause were seen of something else, which this request may not pass."""
    own = (one for one in (verdict.conditions if verdict else ()) if one.observer and not one.cause)
    return next((one for one in own if one.part in ("", part)), None)
