"""The merge patch that takes a live object to its manifest, and leaves what others have added.

As with kubectl, an annotation holds the last manifest, so that a field which leaves it is removed.
"""

from typing import Any

import msgspec

from holdshort.kube.objects import Object, dig

LAST_APPLIED = "holdshort.dev/last-applied"

_NEVER_REMOVED = ("replicas", "clusterIP")


def recorded(manifest: Object) -> Object:
    """The manifest with its own record, which has no Secret's data."""
    kept: Object = {"metadata": manifest["metadata"]}
    if spec := manifest.get("spec"):
        kept["spec"] = {name: value for name, value in spec.items() if name not in _NEVER_REMOVED}
    record = {LAST_APPLIED: msgspec.json.encode(kept, order="sorted").decode()}
    annotations = manifest["metadata"]["annotations"] | record
    return manifest | {"metadata": manifest["metadata"] | {"annotations": annotations}}


def patch(live: Object, manifest: Object) -> Object | None:
    """None if the object is as it should be."""
    wanted = recorded(manifest)
    if _contains(live, wanted):
        return None
    last = _last_applied(live)
    # A selector is ours as a whole: a key that was added to it would leave it no pods.
    if selector := dig(live, "spec", "selector"):
        last.setdefault("spec", {})["selector"] = selector
    changes: Object = _with_removals(wanted, last)
    return changes


def _last_applied(live: Object) -> dict[str, Object]:
    text = dig(live, "metadata", "annotations", LAST_APPLIED) or "{}"
    try:
        return msgspec.json.decode(text, type=dict[str, Object])
    except msgspec.DecodeError:
        return {}


def _contains(live: Any, wanted: Any, field: str = "") -> bool:
    """The API server adds defaults, drops what is empty, and lets webhooks add to lists."""
    if field == "selector":
        return bool(live == wanted)
    if isinstance(wanted, dict):
        return all(_contains(dig(live, key), value, key) for key, value in wanted.items())
    if isinstance(wanted, list) and all(isinstance(item, dict) for item in wanted):
        return all(any(_contains(found, item) for found in live or ()) for item in wanted)
    return bool(live == wanted)


def _with_removals(wanted: Any, last: Any) -> Any:
    if not (isinstance(wanted, dict) and isinstance(last, dict)):
        return wanted
    return dict.fromkeys(last) | {k: _with_removals(v, last.get(k)) for k, v in wanted.items()}
