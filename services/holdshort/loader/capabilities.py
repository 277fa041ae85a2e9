"""Asks OPA for its capabilities, and narrows them to what a bundle may use."""

import functools
import subprocess
from pathlib import Path

import msgspec

from holdshort.loader.core.diagnosis import NETWORK_BUILTINS
from holdshort.runtime.errors import StartupError


@functools.cache
def capabilities(opa: Path, *, network_builtins: bool, hosts: bool) -> bytes:
    """For `--capabilities`. With `hosts`, compiling fetches the schemas that annotations name."""
    try:
        printed = subprocess.check_output([opa, "capabilities", "--current"])
    except (OSError, subprocess.SubprocessError) as error:
        raise StartupError(f"cannot ask {opa} for its capabilities") from error
    offered = msgspec.json.decode(printed)
    if not network_builtins:
        builtins = offered["builtins"]
        offered["builtins"] = [one for one in builtins if one["name"] not in NETWORK_BUILTINS]
    if not hosts:
        offered["allow_net"] = []
    return msgspec.json.encode(offered)
