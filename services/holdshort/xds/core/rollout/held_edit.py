"""Whether holding one edit on one host leaves public what should not be.

A request can go from public to protected only if the edit reverses the order of two matches that
take it. So only the matches that the edit adds, drops or moves are compared with others.
"""

import functools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from holdshort.contracts.keys import Key
from holdshort.contracts.routes.matches import Match
from holdshort.xds.core import matching
from holdshort.xds.core.rollout import match_index
from holdshort.xds.core.rollout.match_index import CoverIndex, PathIndex
from holdshort.xds.core.rollout.port_table import Place, Placed
from holdshort.xds.core.rollout.route_plan import Rank

_NOWHERE: Place = 1000, Rank((), 0, "", 0, 0)  # after any other
# An edit that leaves more pairs than these to compare is taken to protect something.
_MOST_PAIRS = 2000


class _Move(NamedTuple):
    """A match, and its place while the edit is held and once it is not."""

    match: Match
    is_protected: bool
    before: Place
    after: Place


class Entries:
    """Some or all of a host's entries, with indexes that are built when they are first needed."""

    def __init__(self, placed: Iterable[Placed]) -> None:
        self._unread = placed

    @functools.cached_property
    def placed(self) -> list[Placed]:
        return list(self._unread)

    @functools.cached_property
    def paths(self) -> PathIndex[Placed]:
        return PathIndex((one.entry.match.path, one) for one in self.placed)

    @functools.cached_property
    def protected(self) -> set[tuple[Key, Match]]:
        entries = (one.entry for one in self.placed)
        return {(entry.route, entry.match) for entry in entries if entry.rule.is_protected}

    def winner(self, match: Match, without: Key | None = None) -> Placed | None:
        """The first that takes all the match's requests, but for those of one holder."""
        alike = self._covers.covering(match)
        firsts = (next((one for one in some if one.holder != without), None) for some in alike)
        return min(filter(None, firsts), default=None)

    @functools.cached_property
    def _covers(self) -> CoverIndex[Placed]:
        return CoverIndex((one.entry.match, one) for one in self.placed)


class HeldEdit:
    def __init__(self, route: Key, old: Iterable[Placed], new: Iterable[Placed]) -> None:
        self._route = route
        self._old, self._new = Entries(sorted(old)), Entries(sorted(new))
        before, after = _places(self._old), _places(self._new)
        moves = [
            _Move(*one, before.get(one, _NOWHERE), after.get(one, _NOWHERE))
            for one in before | after
        ]
        self._all = _by_path(moves)
        self._moved = _by_path(move for move in moves if move.before != move.after)
        self._at_stake = _by_path(m for m in moves if m.is_protected or m.after is _NOWHERE)

    def protects_public_requests(
        self, host: Entries, witnesses: set[Key], added: Entries | None = None
    ) -> bool:
        """Where a regular expression leaves that open, the answer is yes: the safe one.

        `witnesses` gains the holders of the entries on which a no depends. While those stand, the
        question need be asked again only about entries that were `added`.
        """
        if not self._moved.by_start:
            return False
        reversed_pairs = (
            (public, protected)
            for public, protected in self._pairs(host, added)
            if public.before < protected.before and protected.after < public.after
        )
        for count, (public, protected) in enumerate(reversed_pairs):
            if count == _MOST_PAIRS:
                return True
            if both := match_index.shared(public.match, protected.match):
                if matching.has_regex(public.match) or matching.has_regex(protected.match):
                    return True
                if self._protects(both, host, witnesses):
                    return True
        return False

    def inherits_protected_requests(self, host: Entries, removed: Entries) -> bool:
        """Whether requests whose protection has just been removed could go to a match that is not
        meant for them: one that the edit drops, or in place of one that it protects."""
        return any(
            (gone.entry.route, gone.entry.match) not in host.protected
            and match_index.shared(move.match, gone.entry.match)
            for move, gone in self._at_stake.pairs(removed.paths)
        )

    def _pairs(self, host: Entries, added: Entries | None) -> Iterator[tuple[_Move, _Move]]:
        """A public match and a protected one, which may share a request."""
        if added is None:
            for ours, other in self._moved.pairs(self._all):
                if ours.is_protected != other.is_protected:
                    yield (other, ours) if ours.is_protected else (ours, other)
        for ours, (place, holder, entry) in self._moved.pairs(
            (host if added is None else added).paths
        ):
            if ours.is_protected != entry.rule.is_protected and holder != self._route:
                other = _Move(entry.match, entry.rule.is_protected, place, place)
                yield (other, ours) if ours.is_protected else (ours, other)

    def _protects(self, match: Match, host: Entries, witnesses: set[Key]) -> bool:
        """Whatever is true of some request of the match is true of its plainest one, which only
        the entries that cover the whole match take."""
        theirs = host.winner(match, without=self._route)
        old, new = (
            min(filter(None, (theirs, own.winner(match))), default=None)
            for own in (self._old, self._new)
        )
        if theirs and (theirs is old or theirs is new):
            witnesses.add(theirs.holder)
        return bool(old and new and new.entry.rule.is_protected and not old.entry.rule.is_protected)


def _places(entries: Entries) -> dict[tuple[Match, bool], Place]:
    """The first place of each match, public and protected apart."""
    return {(e.match, e.rule.is_protected): place for place, _, e in reversed(entries.placed)}


def _by_path(moves: Iterable[_Move]) -> PathIndex[_Move]:
    return PathIndex((move.match.path, move) for move in moves)
