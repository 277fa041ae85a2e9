"""Static analysis of Rego: what a bundle decides and reads, from OPA's syntax trees.

A rule that denies on a field which is never there would allow everything.
"""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw, Struct

from holdshort.contracts.reasons.loader import LoaderReason as Reason
from holdshort.loader.core.diagnosis import include_of
from holdshort.loader.core.failures import BundleError
from holdshort.loader.core.projection import Projection, input_paths, projection_of

Path = tuple[str | None, ...]  # None for a step that is not a constant

# Under `input.attributes`, what OPA-Envoy can be given and no proxy tells us.
_NEVER_GIVEN = (
    *(f"destination.{field}" for field in ("principal", "certificate", "service", "labels")),
    *("source.service", "source.labels"),
    "request.http.headerMap",
    "metadataContext.typedFilterMetadata",
    "routeMetadataContext",
    # The spellings of Envoy's v2 API.
    *("source.address.Address", "destination.address.Address", "request.http.raw_body"),
    *("context_extensions", "metadata_context"),
)
_CONNECTION_FIELDS = (
    "destination",
    "request.http.protocol",
    "request.http.size",
    "source.address.socketAddress.portValue",
    *("source.principal", "source.certificate", "source.certificateSubject"),
    *("source.uriSans", "source.dnsSans"),
    "tlsSession",
)
_METADATA = ("attributes", "metadataContext", "filterMetadata")
_OUR_METADATA = "open_policy_agent"
_USUAL_METADATA = ("envoy.", "istio")


class _Term(Struct):
    type: str
    value: Any = None


class _Head(Struct):
    ref: list[_Term]
    args: list[_Term] = []


class _Headed(Struct):
    head: _Head


class _Package(Struct):
    path: list[_Term]


class _Module(Struct):
    package: _Package
    rules: list[Raw] = []


class _Policy(Struct):
    ast: _Module
    id: str = ""  # the path of its file


class _Policies(Struct):
    result: list[_Policy] = []


class _Rule(NamedTuple):
    name: str
    path: Path
    is_function: bool
    tree: Raw
    include: str | None  # None in the bundle's own content


class Findings(NamedTuple):
    needs_envoy: str | None  # a field that the decision reads, and other proxies do not give
    projection: Projection


def inspect(policies: bytes, decision: str) -> Findings:
    """Raises BundleError."""
    rules, wanted = list(_rules(policies)), tuple(decision.split("/"))
    # OPA answers a misspelt path with 200. It may name a package, or a field of a rule's value.
    if not any(_overlap(rule.path, wanted) for rule in rules if not rule.is_function):
        known = ", ".join(sorted({rule.name for rule in rules if not rule.is_function})[:10])
        message = f"no rule {decision}; set spec.decision to one of: {known}"
        raise BundleError(
            Reason.DECISION_MISSING, message if known else "the bundle defines no rule"
        )
    reads = _Reads(rules, wanted)
    if field := reads.unavailable():
        message = (
            f"it reads {field}, which no proxy gives a policy here; decide without it, or if it "
            "only seems to, refer to the fields beside that one by their whole paths"
        )
        error = BundleError(Reason.INPUT_UNAVAILABLE, message)
        include = _include_that_reads(field, reads.rules)
        raise error.about(include) if include else error
    # Every rule counts here, so that a mistake about what the decision leads to hides no field.
    paths = (path for rule in rules for path in input_paths(msgspec.json.decode(rule.tree)))
    return Findings(reads.first_of(_CONNECTION_FIELDS), projection_of(paths))


def _include_that_reads(field: str, rules: list[_Rule]) -> str | None:
    """One that reads it by itself, or else would if it were passed the input."""
    for is_given_input in False, True:
        for include in sorted({rule.include for rule in rules}, key=lambda one: one or ""):
            its = [rule for rule in rules if rule.include == include]
            if _Reads(its, (), is_given_input).unavailable() == field:
                return include
    return None


class _Reads:
    """Of the rules that the decision leads to.

    Values are not followed through variables and calls. A field counts as read if a reference
    leads to it, or leads towards it while the names of the remaining steps appear as text.
    """

    def __init__(self, rules: list[_Rule], decision: Path, is_given_input: bool = False) -> None:
        self.rules: list[_Rule] = []
        self._inputs: set[Path] = {()} if is_given_input else set()
        self._texts: set[str] = set()
        self._data = {decision}
        followed: set[Path] = set()
        while new := self._data - followed:
            followed |= new
            unread = []
            for rule in rules:
                if any(_overlap(rule.path, path) for path in new):
                    self.rules.append(rule)
                    self._read(msgspec.json.decode(rule.tree))
                else:
                    unread.append(rule)
            rules = unread

    def unavailable(self) -> str | None:
        return self.first_of(_NEVER_GIVEN) or self._foreign_metadata()

    def first_of(self, fields: Iterable[str]) -> str | None:
        read = (field for field in fields if self._has(("attributes", *field.split("."))))
        return next((f"input.attributes.{field}" for field in read), None)

    def _foreign_metadata(self) -> str | None:
        """What another of Envoy's filters would have left, such as a JWT's claims."""
        depth = len(_METADATA)
        names = {path[depth] for path in self._inputs if path[:depth] == _METADATA and path[depth:]}
        names |= {text for text in self._texts if text.startswith(_USUAL_METADATA)}
        foreign = sorted(name for name in names if name and name != _OUR_METADATA)
        read = (name for name in foreign if self._has((*_METADATA, name)))
        return next((f"input.{'.'.join(_METADATA)}[{name[:80]!r}]" for name in read), None)

    def _has(self, field: tuple[str, ...]) -> bool:
        return any(
            all(
                step == name or (step is None and name in self._texts)
                for step, name in zip((*path, *[None] * len(field)), field, strict=False)
            )
            for path in self._inputs
        )

    def _read(self, tree: object) -> None:
        pending = [tree]
        while pending:
            match pending.pop():
                case {"type": "string", "value": str() as text}:
                    self._texts.add(text)
                case {"type": "var", "value": "input"}:
                    self._inputs.add(())
                case {"type": "ref", "value": [{"value": "input" | "data" as root}, *steps]}:
                    path = tuple(s["value"] if s["type"] == "string" else None for s in steps)
                    (self._inputs if root == "input" else self._data).add(path)
                    # A step under `data` may lead on into a rule that holds part of the input.
                    pending += (s for s in steps if root == "data" or s["type"] != "string")
                case {"terms": [{"value": [{"value": "eq" | "neq"}]}, left, right], **rest} if (
                    _compares_input_with_text(left, right)
                ):
                    pending += rest, left if left["type"] == "ref" else right
                case {"target": _, "value": value}:  # `with` replaces its target, unread
                    pending.append(value)
                case dict() as node:
                    pending += (value for name, value in node.items() if name != "annotations")
                case list() as nodes:
                    pending += nodes


def _compares_input_with_text(*terms: dict[str, Any]) -> bool:
    """In `input.parsed_path[0] == "service"`, the text is a value and names no field."""
    references = [term["value"] for term in terms if term["type"] == "ref"]
    is_input = len(references) == 1 and references[0][0].get("value") == "input"
    return is_input and any(term["type"] == "string" for term in terms)


def _rules(policies: bytes) -> Iterator[_Rule]:
    for policy in msgspec.json.decode(policies, type=_Policies).result:
        package = [term.value for term in policy.ast.package.path[1:]]
        include = include_of(policy.id)
        for tree in policy.ast.rules:
            head = msgspec.json.decode(tree, type=_Headed).head
            name, *keys = head.ref
            path = (*package, name.value, *(k.value if k.type == "string" else None for k in keys))
            yield _Rule("/".join([*package, name.value]), path, bool(head.args), tree, include)


def _overlap(first: Path, second: Path) -> bool:
    """Whether one may be the other, or lie inside it."""
    return all(a == b or None in (a, b) for a, b in zip(first, second, strict=False))
