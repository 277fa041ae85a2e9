"""The components and groups that the operator declares as required or optional."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Self

_NAME = r"[-A-Za-z0-9_]{1,63}"
COMPONENT_PATTERN = rf"^{_NAME}(:[1-9][0-9]?)?\Z"
GROUP_PATTERN = rf"^{_NAME}={_NAME}\??(\+{_NAME}\??)*\Z"


@dataclass(frozen=True)
class Expectation:
    required: bool = False
    min_ready: int = 1


@dataclass(frozen=True)
class Declarations:
    components: dict[str, Expectation] = field(default_factory=dict)
    # For each group, whether it requires each of its members.
    groups: dict[str, dict[str, bool]] = field(default_factory=dict)

    @classmethod
    def parse(
        cls, required: Iterable[str] = (), optional: Iterable[str] = (), groups: Iterable[str] = ()
    ) -> Self:
        """Components are `NAME` or `NAME:MIN_READY`, and groups `NAME=MEMBER+OPTIONAL?`."""
        declared = cls()
        for group in groups:
            name, _, members = group.partition("=")
            declared.groups[name] = {m.rstrip("?"): not m.endswith("?") for m in members.split("+")}
            declared.components.update(dict.fromkeys(declared.groups[name], Expectation()))
        for texts, is_required in ((optional, False), (required, True)):
            for text in texts:
                name, _, count = text.partition(":")
                declared.components[name] = Expectation(is_required, int(count or 1))
        return declared
