"""What a reader may see. A publisher is limited to a namespace, and None stands for no limit."""

from holdshort.contracts.keys import Key

# It is not base64, so applying a Secret that shows it is refused and overwrites nothing.
HIDDEN = "<hidden>"


def is_visible(key: Key, namespace: str | None) -> bool:
    return namespace is None or key.namespace == namespace
