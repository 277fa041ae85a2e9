"""Reads what OPA says of a bundle."""

import re

import msgspec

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
