"""What is wrong with a document, and where."""

from collections.abc import Iterable, Iterator

from msgspec import Struct

from holdshort.contracts import durations

FieldPath = tuple[str | int, ...]


class Problem(Struct, frozen=True):
    path: FieldPath
    message: str
    line: int | None = None

    @property
    def field(self) -> str:
        """The path as people write it: `spec.rules[0].filters`."""
        steps = (f"[{step}]" if isinstance(step, int) else f".{step[:80]}" for step in self.path)
        return "".join(steps).removeprefix(".")

    def __str__(self) -> str:
        return f"{self.field}: {self.message}" if self.path else self.message


class InvalidError(Exception):
    """A document was refused."""

    def __init__(self, *problems: Problem) -> None:
        super().__init__("; ".join(map(str, problems)))
        self.problems = problems


def within(path: FieldPath, problems: Iterable[Problem]) -> Iterator[Problem]:
    """Places the problems of a part at that part's path."""
    for problem in problems:
        yield Problem((*path, *problem.path), problem.message)


def check_duration(path: FieldPath, text: str | None, *, zero: bool = True) -> Iterator[Problem]:
    """Checks an optional duration, which is never negative."""
    if text is None:
        return
    try:
        value = durations.nanoseconds(text)
    except ValueError as error:
        yield Problem(path, str(error))
        return
    if value < 0 or (value == 0 and not zero):
        yield Problem(path, "must not be negative" if zero else "must be above zero")
