"""The record of events that were refused for a cause which `history` cannot see in them."""

from collections.abc import Iterable

from holdshort.contracts.records import Cause, Refusals

_MOST_RUNS = 1024


def extended(known: Refusals, refused: Iterable[tuple[int, Cause]]) -> Refusals:
    runs: list[tuple[int, int, Cause]] = []
    for first, last, cause in sorted([*known.runs, *((one, one, why) for one, why in refused)]):
        if runs and first <= runs[-1][1] + 1 and cause is runs[-1][2]:
            runs[-1] = runs[-1][0], max(last, runs[-1][1]), cause
        else:
            runs.append((first, last, cause))
    forgotten = max([known.forgotten, *(last for _, last, _ in runs[:-_MOST_RUNS])])
    return Refusals(tuple(runs[-_MOST_RUNS:]), forgotten)
