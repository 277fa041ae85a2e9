"""Evaluates Kubernetes' dialect of JSONPath with an RFC 9535 engine."""

import functools
import re
from typing import TYPE_CHECKING, Any

from holdshort.contracts.kinds.binding import FIXED_STEP

if TYPE_CHECKING:
    from jsonpath import CompoundJSONPath, JSONPath

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
# Kubernetes allows '-', '/' and an escaped dot in a field's name, where the RFC wants brackets.
_FIELD = re.compile(rf"{_QUOTED}|[=<>]\s*-?\d+\.\d+|(\.\.?)((?:[-\w/]|\\\.)+)")
_MAX_LENGTH = 500


def fields(fixed_path: str) -> tuple[str, ...]:
    """Returns the steps of a path that has only fields."""
    return tuple("".join(step) for step in re.findall(FIXED_STEP, fixed_path))


def find(path: str, document: Any) -> list[Any]:
    """Returns the matching parts themselves, not copies. Raises ValueError for a bad path."""
    from jsonpath import JSONPathError

    try:
        return _compile(path).findall(document)
    except (JSONPathError, OverflowError, RecursionError):
        raise ValueError(f"{path[:100]!r} is not a JSONPath") from None


@functools.lru_cache(maxsize=256)
def _compile(path: str) -> "JSONPath | CompoundJSONPath":
    from jsonpath import JSONPathEnvironment

    path = path.strip().removeprefix("$")
    # Each of these multiplies the work, and whoever can annotate a service chooses the path.
    bare = re.sub(_QUOTED, "", path[:_MAX_LENGTH])
    if len(path) > _MAX_LENGTH or bare.count("..") > 1 or bare.count(",") > 3 or "$" in bare:
        raise ValueError(
            f"a path has at most {_MAX_LENGTH} characters, one '..', three ',' and no inner '$'"
        )
    engine = JSONPathEnvironment(strict=True)
    engine.function_extensions.clear()  # Kubernetes has none, and two of them run patterns
    return engine.compile("$" + _FIELD.sub(_bracketed, path))


def _bracketed(match: re.Match[str]) -> str:
    if match[2] is None:
        return match[0]
    name = match[2].replace("\\", "")
    return f"{'..' if match[1] == '..' else ''}['{name}']"
