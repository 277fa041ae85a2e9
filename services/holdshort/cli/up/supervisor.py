"""Starts the processes, restarts any that ends, and stops them all."""

import asyncio
import contextlib
import os
import signal
import subprocess
import sys
import time

from holdshort.cli.up import readiness
from holdshort.cli.up.folder import Folder
from holdshort.cli.up.plan import Choices, Launch, Plan, make_plan
from holdshort.runtime.errors import StartupError
from holdshort.runtime.processes import Child, ProcessGroup

_POLL_SECONDS = 0.05
_EXPLAIN_AFTER_SECONDS = 10
# A process that has lasted this long is restarted at once. Each earlier end waits longer.
_STEADY_SECONDS = 10
_LONGEST_PAUSE_SECONDS = 5


def run(choices: Choices) -> None:
    folder = Folder(choices.folder)
    with folder.held():
        plan = make_plan(choices, os.environ)
        for path, text in plan.files.items():
            path.write_text(text)
        with ProcessGroup(leftovers=[folder.run_file]) as family:
            asyncio.run(Supervisor(plan, folder, family).run())


class Supervisor:
    def __init__(self, plan: Plan, folder: Folder, family: ProcessGroup) -> None:
        self._plan = plan
        self._folder = folder
        self._family = family
        self._children: dict[str, Child] = {}
        self._ready = False

    async def run(self) -> None:
        stop = asyncio.Event()
        hangups = [] if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN else [signal.SIGHUP]
        for number in (signal.SIGTERM, signal.SIGINT, *hangups):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        try:
            async with asyncio.TaskGroup() as tasks:
                work = [self._keep(name, launch) for name, launch in self._plan.launches.items()]
                running = [tasks.create_task(job) for job in (*work, self._announce())]
                await stop.wait()
                for task in running:
                    task.cancel()
        except* (StartupError, OSError) as errors:
            raise errors.exceptions[0] from None
        finally:
            await self._stop()

    async def _keep(self, name: str, launch: Launch) -> None:
        self._folder.begin_log(name)
        pause = 0.0
        while True:
            began = time.monotonic()
            try:
                ending = _describe(await self._start(name, launch).wait())
            except StartupError as error:
                ending = f"did not start ({error})"
            log = self._folder.log(name)
            if not self._ready:
                raise StartupError(f"{name} {ending}: {self._folder.last_words(name)}; see {log}")
            _say(f"{name} {ending}; starting it again. See {log}")
            if time.monotonic() - began > _STEADY_SECONDS:
                pause = 0
            await asyncio.sleep(pause)
            pause = min(pause * 2 or 0.25, _LONGEST_PAUSE_SECONDS)

    def _start(self, name: str, launch: Launch) -> Child:
        with self._folder.log(name).open("ab") as log:
            child = self._children[name] = self._family.start(
                launch.command,
                env=os.environ | launch.variables,
                stdout=log,
                stderr=subprocess.STDOUT,
            )
        if self._ready:
            self._write_run_file()
        return child

    async def _announce(self) -> None:
        explain_at = time.monotonic() + _EXPLAIN_AFTER_SECONDS
        while obstacle := await asyncio.to_thread(readiness.obstacle, self._plan):
            if time.monotonic() > explain_at:
                _say(f"waiting for {obstacle} (NATS is at {self._plan.urls['nats']})")
                explain_at += _EXPLAIN_AFTER_SECONDS
            await asyncio.sleep(_POLL_SECONDS)
        self._ready = True
        self._write_run_file()
        places = self._plan.urls | {"logs": str(self._folder.path / "logs")}
        table = "".join(f"\n  {name:8} {place}" for name, place in places.items())
        _say(f"ready; Ctrl-C stops it{table}")

    def _write_run_file(self) -> None:
        pids = {name: child.pid for name, child in self._children.items()}
        self._folder.write_run_file({**self._plan.urls, "pids": pids})

    async def _stop(self) -> None:
        """The bus goes last, so that the services' last words reach it."""
        self._folder.run_file.unlink(missing_ok=True)
        bus = self._children.pop("nats", None)
        await asyncio.gather(*(child.stop() for child in self._children.values()))
        if bus:
            await bus.stop()


def _describe(status: int) -> str:
    return f"was ended by signal {-status}" if status < 0 else f"exited with status {status}"


def _say(text: str) -> None:
    # Losing the terminal is no reason to take the stack down.
    with contextlib.suppress(OSError):
        print(f"holdshort: {text}", file=sys.stderr, flush=True)
