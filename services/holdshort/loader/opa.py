"""Starts, probes and stops OPA processes, one for each running copy of a bundle."""

import asyncio
import contextlib
import itertools
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import msgspec

from holdshort.contracts.kinds.bundle import Verification
from holdshort.contracts.reasons.loader import LoaderReason as Reason
from holdshort.loader.core import diagnosis, inspection
from holdshort.loader.core.budget import Budget
from holdshort.loader.core.failures import MIB, BundleError
from holdshort.loader.core.source import CachedBundle
from holdshort.loader.opa_client import OpaClient
from holdshort.loader.settings import Settings
from holdshort.runtime.errors import StartupError
from holdshort.runtime.processes import Child, ProcessGroup
from holdshort.runtime.programs import OPA

LOG_RULES = b"/v1/data/system/log"

_PROBE_EVERY_SECONDS = 10
_PROBE_SECONDS = 5
_STALL_SECONDS = 0.25  # a time-out that comes this late shows that we were frozen
_HEADROOM = 512 * MIB
_MAX_POLICIES_BYTES = 256 * MIB
_LONGEST_TEMP_PATH = 60  # a socket's whole path must fit in about 100 bytes


class OpaInstance:
    """One OPA process and what it holds: a folder, and a share of the memory budget."""

    child: Child

    def __init__(self, folder: Path, copy: CachedBundle, budget: Budget) -> None:
        self.folder = folder
        self.client = OpaClient(folder / "socket")
        self.needs_envoy: str | None = None  # a field that it reads, and other proxies do not give
        self.has_log_rules = False
        self._decision = f"/v1/data/{copy.decision}".encode()
        self._in_flight = 0
        self._suspect = asyncio.Event()
        self._held = contextlib.ExitStack()
        budget.take(copy.memory)
        self._held.callback(budget.release, copy.memory)
        self._held.callback(shutil.rmtree, folder, ignore_errors=True)
        self._held.callback(self.client.close)

    async def evaluate(self, query: bytes, seconds: float, path: bytes = b"") -> tuple[int, bytes]:
        """The decision, or the document at another path of OPA's API."""
        self._in_flight += 1
        deadline = time.monotonic() + seconds
        try:
            async with asyncio.timeout(seconds):
                return await self.client.post(path or self._decision, query)
        except OSError:
            self._suspect.set()
            # The policy is not to blame, and a proxy may ask again.
            if time.monotonic() - deadline > _STALL_SECONDS:
                raise OSError("the loader stood still during the decision") from None
            raise
        finally:
            self._in_flight -= 1

    def adopt(self, child: Child) -> None:
        self.child = child
        self._held.callback(child.process.kill)

    def output(self) -> str:
        with contextlib.suppress(OSError), (self.folder / "output").open("rb") as file:
            return file.read(16 * 1024).decode(errors="replace")
        return ""

    async def until_broken(self) -> str:
        """Returns what happened, once the process has ended or hangs."""
        watchdog = asyncio.create_task(self._kill_when_hung())
        try:
            status = await self.child.wait()
            if watchdog.done():
                return f"did not answer for {_PROBE_SECONDS} s"
        finally:
            watchdog.cancel()
        if diagnosis.ran_out_of_memory(self.output()):
            return "reached its memory limit"
        return f"ended with status {status}"

    async def drain(self) -> None:
        """Ends the process once the decisions under way are made. Each has a deadline."""
        try:
            while self._in_flight:  # noqa: ASYNC110 - an event would tax every decision
                await asyncio.sleep(0.01)
        finally:
            self.close()

    def close(self) -> None:
        self._held.close()

    async def _kill_when_hung(self) -> None:
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_PROBE_EVERY_SECONDS):
                    await self._suspect.wait()
            try:
                async with asyncio.timeout(_PROBE_SECONDS):
                    await self.client.get(b"/health")
            except TimeoutError:
                self.child.process.kill()
                return
            except OSError:
                await asyncio.sleep(0.1)  # it is ending, or we are short of descriptors
            self._suspect.clear()


class OpaLauncher:
    """Starts OPA processes: several at once at start-up, and after that one at a time."""

    def __init__(self, settings: Settings, folder: Path, group: ProcessGroup) -> None:
        self.budget = Budget(settings.memory_budget_mib * MIB)
        self.private_folder = folder
        self._settings = settings
        self._group = group
        self._program = OPA.require()
        self._numbers = itertools.count()
        self._width = min((os.cpu_count() or 1) + 1, 8)
        self.activation_slots = asyncio.Semaphore(self._width)  # the right to spend CPU on a bundle
        self._capabilities = folder / "capabilities.json"
        try:
            offered = subprocess.check_output([self._program, "capabilities", "--current"], env={})
        except (OSError, subprocess.SubprocessError) as error:
            raise StartupError(f"cannot ask {self._program} for its capabilities") from error
        allowed = offered if settings.allow_http_send else diagnosis.without_network(offered)
        self._capabilities.write_bytes(allowed)

    async def end_startup(self) -> None:
        """Ends start-up. Bundles that already wait keep their parallel turns."""
        await asyncio.gather(*(self.activation_slots.acquire() for _ in range(self._width - 1)))

    async def start(
        self, file: Path, copy: CachedBundle, signed: tuple[Verification, bytes] | None = None
    ) -> OpaInstance:
        """Returns an instance that answers the copy's decision, or raises BundleError."""
        opa = OpaInstance(self.private_folder / str(next(self._numbers)), copy, self.budget)
        seconds = self._settings.activation_seconds
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(opa.close)
            try:
                async with asyncio.timeout(seconds):
                    opa.folder.mkdir()
                    (opa.folder / diagnosis.BUNDLE_FILE).symlink_to(file)
                    await self._check(opa, copy)
                    await self._serve(opa, copy, signed)
            except TimeoutError:
                message = f"OPA took over {seconds:g} s to load it; raise --activation-seconds"
                raise BundleError(Reason.ACTIVATION_TIMED_OUT, message) from None
            except (OSError, StartupError) as error:
                raise BundleError(Reason.ENGINE_FAILED, f"OPA did not start: {error}") from error
            on_failure.pop_all()
        return opa

    async def _check(self, opa: OpaInstance, copy: CachedBundle) -> None:
        """`opa run` takes no capabilities, so forbidden built-ins are found beforehand."""
        self._spawn(opa, copy, "check", f"--capabilities={self._capabilities}")
        with contextlib.suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, opa.child.pid, 10)
        if status := await opa.child.wait():
            raise diagnosis.failure(status, opa.output())

    async def _serve(
        self, opa: OpaInstance, copy: CachedBundle, signed: tuple[Verification, bytes] | None
    ) -> None:
        flags = ["--server", "--addr=unix://socket", "--log-level=error", "--skip-version-check"]
        if signed is None:
            flags.append("--skip-verify")
        else:
            verification, key = signed
            (opa.folder / "key").write_bytes(key)
            flags += ["--verification-key=key", f"--signing-alg={verification.algorithm}"]
            flags += [f"--scope={verification.scope}"] if verification.scope else []
        self._spawn(opa, copy, "run", *flags)
        pause = 0.004
        while True:
            await asyncio.sleep(pause := min(pause * 1.1, 0.05))
            if (status := opa.child.process.returncode) is not None:
                raise diagnosis.failure(status, opa.output(), verifying=signed is not None)
            with contextlib.suppress(FileNotFoundError, ConnectionRefusedError):
                _, policies = await opa.client.get(b"/v1/policies", _MAX_POLICIES_BYTES)
                break
        (opa.folder / "key").unlink(missing_ok=True)
        opa.needs_envoy = await asyncio.to_thread(inspection.inspect, policies, copy.decision)
        opa.has_log_rules = await _defines(opa, LOG_RULES)

    def _spawn(self, opa: OpaInstance, copy: CachedBundle, *arguments: str) -> None:
        dialect = ["--v0-compatible"] if copy.rego_version == 0 else []
        limit = 2 * copy.memory + _HEADROOM
        # Policies can read their process's environment, so it holds nothing of ours.
        environment = {"GOMAXPROCS": str(self._settings.opa_threads), "GOMEMLIMIT": str(limit // 2)}
        with (opa.folder / "output").open("wb") as output:
            child = self._group.start(
                [self._program, *arguments, *dialect, "--bundle", diagnosis.BUNDLE_FILE],
                cwd=opa.folder,
                env=environment,
                stdout=output,
                stderr=subprocess.STDOUT,
            )
        opa.adopt(child)
        if sys.platform == "linux":
            with contextlib.suppress(ProcessLookupError):
                resource.prlimit(child.pid, resource.RLIMIT_DATA, (limit, limit))


async def _defines(opa: OpaInstance, path: bytes) -> bool:
    """A package is defined whatever the input, and one that fails without any is there too."""
    status, answer = await opa.client.get(path, _MAX_POLICIES_BYTES)
    return status != 200 or "result" in msgspec.json.decode(answer, type=dict[str, msgspec.Raw])


@contextlib.contextmanager
def open_launcher(settings: Settings) -> Iterator[OpaLauncher]:
    """OPA's API has no authentication, so its sockets are in a folder that only we can enter."""
    short_enough = len(tempfile.gettempdir()) <= _LONGEST_TEMP_PATH
    try:
        folder = Path(tempfile.mkdtemp(prefix="holdshort-", dir=None if short_enough else "/tmp"))
    except OSError as error:
        raise StartupError(f"cannot make a temporary folder: {error.strerror}") from error
    with ProcessGroup([folder]) as group:
        yield OpaLauncher(settings, folder, group)
