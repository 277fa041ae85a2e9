"""One proxy's probes: what it is asked, and the outcomes that have lasted long enough to count."""

from collections.abc import Iterable, Iterator

from holdshort.xds.core import ir
from holdshort.xds.core.envoy import tunnel
from holdshort.xds.core.observation import hds
from holdshort.xds.core.observation.hds import HealthReport, Outcome, Schedule
from holdshort.xds.core.observation.probe_list import SHARD, Probe, ProbeList

_SUSPECTS = "probes/suspects"
_TUNNEL = "probes/tunnel/"  # then the outcome that it looks for, and the cluster
_SUSPECT_SECONDS = 10
_MAX_SUSPECTS = 256
_RECOVERY_SECONDS = 2
_CONFIRMATION_SECONDS = 0.75
_ENDPOINTS_REPORTED_A_SECOND = 10_000
_CLOSELY = Schedule(0.5, 0.5)
_VAGUE = (Outcome.FAILED, Outcome.TIMED_OUT)


class Prober:
    """An endpoint that traffic failed to reach, or that seems to be back, is a suspect: it is
    probed at once and often. A tunnel that does not connect gets the probes that say why."""

    def __init__(self, probes: ProbeList, socket: str, peer: str) -> None:
        self.peer = peer
        self.outcomes: dict[Probe, Outcome] = {}
        self._probes = probes
        self._socket = socket
        self._groups: dict[str, tuple[bytes, dict[ir.Endpoint, Outcome]]] = {}
        self._in_shard: dict[Probe, Outcome] = {}
        self._differs_since: dict[Probe, float] = {}
        self._suspect_until: dict[Probe, float] = {}

    @property
    def pause(self) -> float:
        """The least time between two messages, which cost the proxy more the more it probes."""
        return max(self._probes.cost / _ENDPOINTS_REPORTED_A_SECOND, 0.05)

    def demands(self) -> object:
        """All that `specifier` depends on, but for the list of probes."""
        return self._report_seconds(), set(self._suspect_until), self._undiagnosed()

    def specifier(self) -> bytes:
        groups = [*self._probes.shards(), *self._tunnels()]
        if endpoints := [one for one in self._suspect_until if not isinstance(one, str)]:
            groups.append(hds.of_endpoints(_SUSPECTS, endpoints, _CLOSELY))
        return hds.specifier(groups, self._report_seconds())

    def forget(self, probes: Iterable[Probe]) -> None:
        """For probes that came or went."""
        for probe in probes:
            self.outcomes.pop(probe, None)
            self._in_shard.pop(probe, None)
            self._differs_since.pop(probe, None)
            self._suspect_until.pop(probe, None)
            self._groups.clear()  # or an unchanged report would be skipped

    def suspect(self, probe: Probe, now: float) -> None:
        if self.outcomes.get(probe) is Outcome.CONNECTED:
            self._watch(probe, now)

    def take(self, report: HealthReport, now: float) -> set[Probe]:
        """Returns the probes whose outcome has changed."""
        touched = {*self._differs_since, *self._suspect_until}
        before, self._groups = self._groups, {}
        for group in report.groups:
            name, encoded = group.cluster_name, group.SerializeToString()
            if (held := before.get(name)) and held[0] == encoded:
                self._groups[name] = held
            elif name.startswith(SHARD):
                self._groups[name] = encoded, {}
                found = hds.outcomes(group).items()
                in_use = {probe: seen for probe, seen in found if probe in self._probes.users}
                self._in_shard.update(in_use.items())
                touched.update(in_use)
            else:
                self._groups[name] = encoded, hds.outcomes(group)
                touched.update(name.split("/", 3)[3:])
        self._suspect_until = {one: end for one, end in self._suspect_until.items() if end > now}
        return {one for one in touched if one in self._probes.users and self._settle(one, now)}

    def _settle(self, probe: Probe, now: float) -> bool:
        known, seen = self.outcomes.get(probe), self._seen(probe)
        if seen is None or seen is known:
            self._differs_since.pop(probe, None)
            return False
        if known and seen is Outcome.CONNECTED:
            self._watch(probe, now)
        if now - self._differs_since.setdefault(probe, now) < self._hold(probe, known, seen):
            return False
        del self._differs_since[probe]
        self.outcomes[probe] = seen
        return True

    def _seen(self, probe: Probe) -> Outcome | None:
        if not isinstance(probe, str):
            closely = self._group(_SUSPECTS) if probe in self._suspect_until else {}
            return closely.get(probe) or self._in_shard.get(probe)
        seen = self._answer(Outcome.CONNECTED, probe)
        if seen in _VAGUE:
            matched = (
                why for why in hds.DIAGNOSES if self._answer(why, probe) is Outcome.CONNECTED
            )
            return next(matched, seen)
        return seen

    def _hold(self, probe: Probe, known: Outcome | None, seen: Outcome) -> float:
        """How long a change must last. A first try that is under way looks like a failure."""
        if seen is Outcome.CONNECTED:
            return _RECOVERY_SECONDS if known else 0
        if isinstance(probe, str):
            is_clear = known is Outcome.CONNECTED or seen in hds.DIAGNOSES
            return _CONFIRMATION_SECONDS if is_clear else hds.TUNNEL_SECONDS + 1
        if known is None:
            return hds.CONNECT_SECONDS + 0.5
        return _CONFIRMATION_SECONDS if probe in self._suspect_until else 0

    def _watch(self, probe: Probe, now: float) -> None:
        if len(self._suspect_until) < _MAX_SUSPECTS:
            self._suspect_until.setdefault(probe, now + _SUSPECT_SECONDS)

    def _group(self, name: str) -> dict[ir.Endpoint, Outcome]:
        return self._groups[name][1] if name in self._groups else {}

    def _answer(self, sought: Outcome, cluster: str) -> Outcome | None:
        return next(iter(self._group(_tunnel_name(sought, cluster)).values()), None)

    def _undiagnosed(self) -> set[str]:
        return {
            cluster
            for cluster in self._probes.tunnels
            if cluster in self._differs_since
            or self.outcomes.get(cluster) not in (None, Outcome.CONNECTED)
        }

    def _tunnels(self) -> Iterator[bytes]:
        undiagnosed = self._undiagnosed()
        for cluster, namespace in self._probes.tunnels.items():
            slowdown = self._probes.slowdown(namespace)
            usual = Schedule(2 * slowdown, 0.5 * slowdown)
            schedule = _CLOSELY if cluster in self._suspect_until else usual
            sought = [(Outcome.CONNECTED, tunnel.success(cluster), schedule)]
            if cluster in undiagnosed:
                seldom = usual._replace(failing=usual.working)
                sought += ((why, text, seldom) for why, text in hds.DIAGNOSES.items())
            for outcome, text, its in sought:
                yield hds.of_tunnel(
                    _tunnel_name(outcome, cluster), self._socket, cluster, text, its
                )

    def _report_seconds(self) -> float:
        is_unknown = len(self.outcomes) < len(self._probes.users)
        is_hurried = is_unknown or self._differs_since or self._suspect_until
        return self.pause if is_hurried else max(self.pause, 1)


def _tunnel_name(sought: Outcome, cluster: str) -> str:
    return f"{_TUNNEL}{sought.name.lower()}/{cluster}"
