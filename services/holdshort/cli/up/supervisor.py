"""Runs the stack until it is told to stop, and keeps run.json true meanwhile."""

import asyncio
import dataclasses
import logging
import os
import signal
import time

from holdshort.cli.up import readiness
from holdshort.cli.up.children import Children, say
from holdshort.cli.up.envoys import Envoys
from holdshort.cli.up.folder import Folder
from holdshort.cli.up.plan import Choices, Plan, make_plan
from holdshort.cli.up.rights import is_denied_gateways
from holdshort.runtime.bus import first_error
from holdshort.runtime.errors import StartupError
from holdshort.runtime.processes import ProcessGroup
from holdshort.runtime.settings import CommonSettings, variable

_POLL_SECONDS = 0.05
_EXPLAIN_AFTER_SECONDS = 10


def run(choices: Choices) -> None:
    os.environ.pop(variable("credentials"), None)  # the shell's are for another installation
    # It says itself when the bus has ended, so its own connection need not.
    logging.getLogger("holdshort.runtime.connection").setLevel(logging.ERROR)
    folder = Folder(choices.folder)
    with folder.held():
        plan = make_plan(_within_rights(choices), os.environ)
        with ProcessGroup(leftovers=[folder.run_file]) as family:
            asyncio.run(Supervisor(plan, folder, family).run())


def _within_rights(choices: Choices) -> Choices:
    if choices.kubeconfig and not choices.bindings_only and is_denied_gateways(choices.kubeconfig):
        say("the cluster's account may not list GatewayClasses, so only its bindings are served")
        return dataclasses.replace(choices, bindings_only=True)
    return choices


class Supervisor:
    def __init__(self, plan: Plan, folder: Folder, family: ProcessGroup) -> None:
        self._plan = plan
        self._folder = folder
        self._children = Children(folder, family, self._write_run_file)
        self._envoys = Envoys(plan, self._children, self._write_run_file)
        self._written: object = None

    async def run(self) -> None:
        stop = asyncio.Event()

        def on_signal(number: int) -> None:
            if stop.is_set() and number == signal.SIGINT:
                self._envoys.hurry()
            stop.set()

        hangups = [] if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN else [signal.SIGHUP]
        for number in (signal.SIGTERM, signal.SIGINT, *hangups):
            asyncio.get_running_loop().add_signal_handler(number, on_signal, number)
        try:
            async with asyncio.TaskGroup() as tasks:
                kept = [self._children.keep(*named) for named in self._plan.launches.items()]
                rotation = self._folder.logs.keep_bounded(lambda: self._children.pids)
                jobs = *kept, self._envoys.run(), self._announce(), rotation
                running = [tasks.create_task(job) for job in jobs]
                await stop.wait()
                for task in running:
                    task.cancel()
        except* (StartupError, OSError) as errors:
            raise first_error(errors) from None
        finally:
            self._folder.run_file.unlink(missing_ok=True)
            self._envoys.drain_all()
            await self._children.stop_all()

    async def _announce(self) -> None:
        explain_at = time.monotonic() + _EXPLAIN_AFTER_SECONDS
        while obstacle := await asyncio.to_thread(readiness.obstacle, self._plan):
            if time.monotonic() > explain_at:
                say(f"waiting for {obstacle} (NATS is at {self._plan.urls['nats']})")
                explain_at += _EXPLAIN_AFTER_SECONDS
            await asyncio.sleep(_POLL_SECONDS)
        await self._envoys.has_looked.wait()
        self._children.has_been_ready = True
        self._write_run_file()
        places = self._urls() | {"logs": str(self._folder.logs.path)}
        table = "".join(
            f"\n  {name:8} {place or 'not listening'}" for name, place in places.items()
        )
        if (bus := self._plan.urls["nats"]) != CommonSettings().nats_url:
            table += f"\nfor commands to reach this system: export NATS_URL={bus}"
        say(f"ready; Ctrl-C stops it{table}")

    def _urls(self) -> dict[str, str | None]:
        return {**self._plan.urls, "gateway": self._envoys.default_url}

    def _write_run_file(self) -> None:
        content = {**self._urls(), "gateways": self._envoys.gateways, "pids": self._children.pids}
        if self._children.has_been_ready and content != self._written:
            self._folder.write_run_file(content)
            self._written = content
