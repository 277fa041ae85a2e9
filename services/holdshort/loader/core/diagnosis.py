"""Reads what OPA says of a bundle."""

import re
from typing import Any

import msgspec
from msgspec import Struct

from holdshort.contracts.reasons.loader import LoaderReason as Reason
from holdshort.loader.core.failures import BundleError

BUNDLE_FILE = "bundle.tar.gz"

# The schema built-ins follow a `$ref` to any URL or file.
NETWORK_BUILTINS = ("http.send", "net.lookup_ip_addr", "json.match_schema", "json.verify_schema")

_OUT_OF_MEMORY = re.compile(r"out of memory|cannot allocate memory|pthread_create failed")
_FORBIDDEN = re.compile(rf"undefined function ({'|'.join(map(re.escape, NETWORK_BUILTINS))})\b")
_PREAMBLE = re.compile(
    rf"^(?:error: |load(?:ing)? error: |bundle {BUNDLE_FILE}: |\d+ errors? occurred[^:]*:\s*)+"
)


def without_network(capabilities: bytes) -> bytes:
    """Takes the network out of what `opa capabilities` printed."""
    offered = msgspec.json.decode(capabilities)
    builtins = [each for each in offered["builtins"] if each["name"] not in NETWORK_BUILTINS]
    return msgspec.json.encode(offered | {"builtins": builtins, "allow_net": []})


def ran_out_of_memory(output: str) -> bool:
    return _OUT_OF_MEMORY.search(output) is not None


def refusal(status: int, output: str, *, verifying: bool = False) -> BundleError:
    """Why OPA ended when it was given a bundle that had compiled, if `verifying`."""
    lines = (line for line in output.splitlines() if not line.startswith('{"'))  # its own log
    said = _PREAMBLE.sub("", " ".join(" ".join(lines).split()))
    said = re.sub(rf"{BUNDLE_FILE}/+", "", said)
    if status != 1:
        if ran_out_of_memory(output):
            message = "OPA needed far more memory than the bundle's size suggests; simplify it"
            return BundleError(Reason.BUNDLE_TOO_LARGE, message)
        return BundleError(Reason.ENGINE_FAILED, f"OPA ended with status {status}: {said[:300]}")
    if found := _FORBIDDEN.search(said):
        message = f"{found[1]} is off unless the loader runs with --allow-http-send: {said}"
        return BundleError(Reason.BUILTIN_FORBIDDEN, message)
    if verifying and "rego_" not in said:
        return BundleError(Reason.SIGNATURE_INVALID, f"the signature does not hold: {said}")
    if "keyword is required" in said:
        said = f"{said[:1000]} (for Rego v0, set spec.regoVersion to 0)"
    return BundleError(Reason.POLICY_INVALID, said)


class _Term(Struct):
    type: str
    value: Any = None


class _Head(Struct):
    ref: list[_Term]
    args: list[_Term] = []


class _Rule(Struct):
    head: _Head


class _Package(Struct):
    path: list[_Term]


class _Module(Struct):
    package: _Package
    rules: list[_Rule] = []


class _Policy(Struct):
    ast: _Module


class _Policies(Struct):
    result: list[_Policy] = []


def check_decision_exists(policies: bytes, decision: str) -> None:
    """`policies` is OPA's `/v1/policies`. OPA itself answers a misspelt path with 200."""
    wanted, known = decision.split("/"), set()
    for policy in msgspec.json.decode(policies, type=_Policies).result:
        package = [term.value for term in policy.ast.package.path[1:]]
        for head in (rule.head for rule in policy.ast.rules if not rule.head.args):
            name, *keys = head.ref
            path = [*package, name.value, *(k.value if k.type == "string" else None for k in keys)]
            # The decision may be a package of rules, or a field of a rule's value.
            if all(step in (part, None) for step, part in zip(path, wanted, strict=False)):
                return
            known.add("/".join([*package, name.value]))
    message = f"no rule {decision}; set spec.decision to one of: {', '.join(sorted(known)[:10])}"
    raise BundleError(Reason.DECISION_MISSING, message if known else "the bundle defines no rule")
