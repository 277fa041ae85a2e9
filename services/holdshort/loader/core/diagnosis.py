"""Turns OPA's exit status and output into a reason."""

import re

from holdshort.contracts.reasons.loader import LoaderReason as Reason
from holdshort.loader.core.archive import OWN_PART
from holdshort.loader.core.failures import BundleError

OWN_FILE = f"{OWN_PART}.tar.gz"

# The schema built-ins follow a `$ref` to any URL or file.
NETWORK_BUILTINS = ("http.send", "net.lookup_ip_addr", "json.match_schema", "json.verify_schema")

_OUT_OF_MEMORY = re.compile(r"out of memory|cannot allocate memory|pthread_create failed")
_FORBIDDEN = re.compile(rf"undefined function ({'|'.join(map(re.escape, NETWORK_BUILTINS))})\b")
_COMPILE_ERROR = re.compile(r"\.rego:\d+: rego_(?!parse_)")  # a parse error names its part
_INCLUDE = re.compile(r"(include\[\d+\])\.tar\.gz")
_PREAMBLE = re.compile(
    rf"^(?:error: |load(?:ing)? error: |bundle {OWN_FILE}: |\d+ errors? occurred[^:]*:\s*)+"
)


def file_of(part: str) -> str:
    return f"{part}.tar.gz"


def include_of(path: str) -> str | None:
    """The include that a path of OPA's is in, if it is in one."""
    found = _INCLUDE.match(path)
    return found[1] if found else None


def compile_error(output: str) -> str | None:
    """The line that `failure` goes by: that of a forbidden built-in, or else the first."""
    lines = [line for line in output.splitlines() if _COMPILE_ERROR.search(line)]
    line = next(filter(_FORBIDDEN.search, lines), lines[0] if lines else None)
    return line and _PREAMBLE.sub("", line).strip()


def has_loaded(status: int, output: str) -> bool:
    """Whether `opa run` got past reading and verifying. A part may not compile by itself."""
    return status == 0 or (status == 1 and output.startswith("error: initialization error: "))


def ran_out_of_memory(output: str) -> bool:
    return _OUT_OF_MEMORY.search(output) is not None


def failure(status: int, output: str, *, verifying: bool = False) -> BundleError:
    """Explains why OPA exited. `verifying` means that it was checking a signature."""
    lines = (line for line in output.splitlines() if not line.startswith('{"'))  # its own log
    text = _PREAMBLE.sub("", " ".join(" ".join(lines).split()))
    text = re.sub(rf"{OWN_FILE}/+|(?<=\])\.tar\.gz", "", text)
    # `opa eval` ends with 2 on a mistake in a bundle, as Go does when it crashes.
    if status != 1 and not (status == 2 and re.match(r"\d+ errors? occurred", output)):
        if ran_out_of_memory(output):
            message = "OPA needed far more memory than the bundle's size suggests; simplify it"
            return BundleError(Reason.BUNDLE_TOO_LARGE, message)
        return BundleError(Reason.ENGINE_FAILED, f"OPA ended with status {status}: {text[:300]}")
    if found := _FORBIDDEN.search(text):
        message = f"{found[1]} is off unless the loader runs with --allow-http-send: {text}"
        return BundleError(Reason.BUILTIN_FORBIDDEN, message)
    if verifying and "rego_" not in text:
        return BundleError(Reason.SIGNATURE_INVALID, f"the signature does not hold: {text}")
    return BundleError(Reason.POLICY_INVALID, with_advice(text))


def with_advice(complaint: str) -> str:
    if "keyword is required" in complaint:
        return f"{complaint[:1000]} (for Rego v0, set spec.regoVersion to 0)"
    return complaint
