"""Starts `holdshort` processes, from a fork server where that makes no difference to them."""

import collections
import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

from holdshort.runtime.processes import Child

HOLDSHORT = [sys.executable, "-m", "holdshort.cli"]

# These are read after the imports. Any other variable might have changed what an import does.
_READ_LATE = ("HOLDSHORT_", "NATS_URL", "PYTEST_")


def _read_early(env):
    return {name: value for name, value in env.items() if not name.startswith(_READ_LATE)}


class ForkedProcess:
    """The part of `subprocess.Popen` that `Child` and the tests use."""

    def __init__(self, replies, pid):
        self.pid = pid
        self.returncode = None
        self._replies = replies

    def wait(self):
        with self._replies:
            self.returncode = int(self._replies.readline())
        return self.returncode

    def poll(self):
        return self.returncode

    def send_signal(self, number):
        if self.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


class ForkServer:
    """Runs `fork_server.py`, which ends when this process does."""

    def __init__(self, env):
        self._requests, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", Path(__file__).with_name("fork_server.py")],
                env=env,
                stdin=theirs,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
            )

    def close(self):
        self._requests.close()
        self._process.kill()
        self._process.wait()
        self._process.stdout.close()

    def fork(self, streams, **request):
        ours, theirs = socket.socketpair()
        with ours, contextlib.suppress(ConnectionError):
            with theirs:
                socket.send_fds(
                    self._requests, [b"!"], [each.fileno() for each in (theirs, *streams)]
                )
            ours.sendall(json.dumps(request, default=str).encode() + b"\n")
            replies = ours.makefile()
            return ForkedProcess(replies, int(replies.readline()))
        raise RuntimeError(f"the fork server has ended:\n{self._process.stdout.read()}")


class Launcher:
    """Forks only when told to, since a fork would falsify a benchmark's start-up and memory."""

    def __init__(self):
        self.forks = False
        self._env = None
        self._servers = {}
        self._starts = collections.Counter()

    @contextlib.contextmanager
    def session(self):
        self._env = _read_early(os.environ)
        try:
            yield self
        finally:
            for server in self._servers.values():
                server.close()

    def start(self, group, command, *, stdout, stderr, stdin=None, env=None, cwd=None, **options):
        """Like `group.start`, with open files for the standard streams."""
        env, cwd = dict(os.environ if env is None else env), cwd or Path.cwd()
        with Path(os.devnull).open("rb") as nothing:
            streams = {"stdin": stdin or nothing, "stdout": stdout, "stderr": stderr}
            is_ours = list(command[: len(HOLDSHORT)]) == HOLDSHORT and not options
            if not (self.forks and is_ours and _read_early(env) == self._env):
                return group.start(command, env=env, cwd=cwd, **streams, **options)
            request = {"command": command, "env": env, "cwd": cwd}
            leader = group._reaper.pid
            return Child(
                self._server(command).fork(streams.values(), process_group=leader, **request)
            )

    def _server(self, command):
        """Forks share a hash seed, so a restart or a replica comes from a second server."""
        job = tuple(command[len(HOLDSHORT) :][:2])
        turn = self._starts[job] % 2
        self._starts[job] += 1
        if turn not in self._servers:
            self._servers[turn] = ForkServer(self._env)
        return self._servers[turn]


launcher = Launcher()
