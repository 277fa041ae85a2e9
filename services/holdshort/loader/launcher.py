"""Starts OPA processes, in turns that are fair between namespaces and within the memory budget."""

import asyncio
import contextlib
import itertools
import subprocess
import tempfile
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from holdshort.contracts.keys import Key
from holdshort.contracts.kinds.bundle import Verification
from holdshort.contracts.reasons.loader import LoaderReason as Reason
from holdshort.loader import linux, preparation
from holdshort.loader.capabilities import capabilities
from holdshort.loader.core import diagnosis, inspection
from holdshort.loader.core.budget import Budget, Footprint
from holdshort.loader.core.failures import MIB, BundleError
from holdshort.loader.core.source import CachedBundle
from holdshort.loader.opa import LOG_RULES, OpaInstance
from holdshort.loader.opa_connection import AnswerTooLargeError
from holdshort.loader.settings import Settings
from holdshort.loader.slots import FairSlots
from holdshort.loader.threads import Threads
from holdshort.runtime.errors import StartupError
from holdshort.runtime.processes import ProcessGroup
from holdshort.runtime.programs import OPA
from holdshort.runtime.workers import Processes, WorkerError

Admission = Callable[[Footprint], object]  # raises BundleError if there is no room for it

_HEADROOM = 512 * MIB
_SMALL_BYTES = 128 * 1024  # read in less time than a worker process takes to start
_LONG_SECONDS = 0.5  # a usual bundle has activated by then
_QUIETLY = "--log-level=error", "--skip-version-check"
_LONGEST_TEMP_PATH = 60  # a socket's whole path must fit in about 100 bytes


class Signed(NamedTuple):
    """A part with its own manifest, whose signature has yet to be verified."""

    name: str
    file: Path
    verification: Verification
    key: bytes


class OpaLauncher:
    """A namespace has several turns at once at start-up, and after that one at a time."""

    def __init__(self, settings: Settings, folder: Path, group: ProcessGroup) -> None:
        self.budget = Budget(settings.memory_budget_mib * MIB, settings.quota_policy_mib)
        self.instances: set[OpaInstance] = set()
        self.private_folder = folder
        self.processes = Processes(group)
        # The right to spend CPU on a bundle. A restart waits for no activation.
        width = min(len(linux.cores()) + 1, 8)
        self.activations = FairSlots(width, width, _LONG_SECONDS)
        self.restarts = FairSlots(width, width, _LONG_SECONDS)
        self.threads = Threads(each=width)
        self._settings = settings
        self._group = group
        self._program = OPA.require()
        self._numbers = itertools.count()
        self._capabilities = folder / "capabilities.json"
        may_send = settings.allow_http_send
        allowed = capabilities(self._program, network_builtins=may_send, hosts=may_send)
        self._capabilities.write_bytes(allowed)

    def end_startup(self) -> None:
        self.activations.each = self.restarts.each = 1

    async def prepare(
        self, key: Key, file: Path, repacked: Path | None, data_path: str | None
    ) -> preparation.Prepared:
        """Raises BundleError if OPA must not have it."""
        read, limit = preparation.prepare, self._settings.max_unpacked_mib * MIB
        arguments = file, repacked, data_path
        if file.stat().st_size <= _SMALL_BYTES // 8:  # noqa: ASYNC240 - we have just written it
            try:
                return await self.threads.run(key.namespace, read, *arguments, _SMALL_BYTES)
            except BundleError as error:
                if error.reason is not Reason.BUNDLE_TOO_LARGE:
                    raise
        async with self._loading():
            return await self.processes.run(read, *arguments, limit)

    async def copy_as_read(self, file: Path, target: Path) -> None:
        async with self._loading():
            await self.processes.run(preparation.copy_as_read, file, target)

    async def start(
        self,
        key: Key,
        files: Mapping[str, Path],
        copy: CachedBundle,
        admit: Admission,
        signed: Sequence[Signed] = (),
    ) -> OpaInstance:
        """Returns an instance that answers the copy's decision, or raises BundleError."""
        folder = self.private_folder / str(next(self._numbers))
        opa = OpaInstance(key, folder, copy, self.budget, self.instances)
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(opa.close)
            async with self._loading():
                for part in signed:
                    await self._verify(opa, copy, admit, part)
                links = opa.take_files(files)
                await self._check(opa, copy, admit, links)
                await self._serve(opa, copy, admit, links)
                await self._inspect(opa, copy)
            opa.measure()
            admit(opa.footprint)
            on_failure.pop_all()
        return opa

    @contextlib.asynccontextmanager
    async def _loading(self) -> AsyncIterator[None]:
        seconds = self._settings.activation_seconds
        try:
            async with asyncio.timeout(seconds):
                yield
        except TimeoutError:
            message = f"OPA took over {seconds:g} s to load it; raise --activation-seconds"
            raise BundleError(Reason.ACTIVATION_TIMED_OUT, message) from None
        except MemoryError:
            message = "the bundle's rules are too large to inspect; move tables into data.json"
            raise BundleError(Reason.BUNDLE_TOO_LARGE, message) from None
        except (OSError, StartupError, WorkerError) as error:
            raise BundleError(Reason.ENGINE_FAILED, f"OPA did not start: {error}") from error

    async def _verify(
        self, opa: OpaInstance, copy: CachedBundle, admit: Admission, part: Signed
    ) -> None:
        """One process takes one key for all its bundles, so each part has a process of its own."""
        links, scope = opa.take_files({part.name: part.file}), part.verification.scope
        (opa.folder / "key").write_bytes(part.key)
        flags = ["--verification-key=key", f"--signing-alg={part.verification.algorithm}"]
        flags += [f"--scope={scope}"] if scope else []
        self._spawn(opa, copy, links, "run", *_QUIETLY, *flags)
        status = await self._end_of(opa, admit)
        (opa.folder / "key").unlink()
        if not diagnosis.has_loaded(status, opa.output()):
            raise diagnosis.failure(status, opa.output(), verifying=True)

    async def _check(
        self, opa: OpaInstance, copy: CachedBundle, admit: Admission, links: list[str]
    ) -> None:
        """`opa run` takes no capabilities, so forbidden built-ins are found beforehand."""
        # Of two parts' files that have one name, `opa check` would compile only the last.
        command = ("check",) if len(links) == 1 else ("eval", "--format=pretty", "true")
        self._spawn(opa, copy, links, *command, f"--capabilities={self._capabilities}")
        if status := await self._end_of(opa, admit):
            error = diagnosis.failure(status, output := opa.output())
            line = diagnosis.compile_error(output)
            include = line and await self._include_with(opa, copy, admit, links, line)
            raise error.about(include) if include else error

    async def _include_with(
        self, opa: OpaInstance, copy: CachedBundle, admit: Admission, links: list[str], line: str
    ) -> str | None:
        """`opa eval` names a file without its part, so each include is checked for that error."""
        for link in links:
            if include := diagnosis.include_of(link):
                flags = "--max-errors=0", f"--capabilities={self._capabilities}"
                self._spawn(opa, copy, [link], "check", *flags)
                if await self._end_of(opa, admit) and line in opa.output():
                    return include
        return None

    async def _end_of(self, opa: OpaInstance, admit: Admission) -> int:
        began = time.monotonic()
        while (status := opa.child.process.returncode) is None:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(0.1):
                    await opa.child.wait()
                continue
            opa.measure()
            admit(opa.footprint)
            if time.monotonic() - began > _LONG_SECONDS:
                linux.lower_priority(opa.child.pid)
        return status

    async def _serve(
        self, opa: OpaInstance, copy: CachedBundle, admit: Admission, links: list[str]
    ) -> None:
        flags = "--server", "--addr=unix://socket", "--skip-verify"
        self._spawn(opa, copy, links, "run", *_QUIETLY, *flags)
        for attempt in itertools.count(1):
            await asyncio.sleep(0.004 * 1.1 ** min(attempt, 26))
            if (status := opa.child.process.returncode) is not None:
                raise diagnosis.failure(status, opa.output())
            with contextlib.suppress(FileNotFoundError, ConnectionRefusedError):
                await opa.client.get(b"/health")
                break
            if attempt > 16:  # a usual bundle has loaded by then, and is measured once
                opa.measure()
                admit(opa.footprint)

    async def _inspect(self, opa: OpaInstance, copy: CachedBundle) -> None:
        try:
            _, policies = await opa.client.get(preparation.POLICIES, _SMALL_BYTES)
        except AnswerTooLargeError:
            policies = None
        if policies is None:
            found = self.processes.run(preparation.fetch_and_inspect, opa.socket, copy.decision)
        else:
            found = self.threads.run(opa.namespace, inspection.inspect, policies, copy.decision)
        opa.needs_envoy, opa.projection = await found
        opa.has_log_rules = await _defines(opa, LOG_RULES)

    def _spawn(
        self, opa: OpaInstance, copy: CachedBundle, links: list[str], *arguments: str
    ) -> None:
        dialect = ["--v0-compatible"] if copy.rego_version == 0 else []
        bundles = (word for link in links for word in ("--bundle", link))
        limit = 2 * copy.memory + _HEADROOM
        # Policies can read their process's environment, so it holds nothing of ours.
        environment = {"GOMAXPROCS": str(self._settings.opa_threads), "GOMEMLIMIT": str(limit // 2)}
        with (opa.folder / "output").open("wb") as output:
            child = self._group.start(
                [self._program, *arguments, *dialect, *bundles],
                cwd=opa.folder,
                env=environment,
                stdout=output,
                stderr=subprocess.STDOUT,
            )
        opa.adopt(child)
        linux.limit_memory(child.pid, limit)


async def _defines(opa: OpaInstance, path: bytes) -> bool:
    """A package is defined whatever the input, and one that fails without any is there too."""
    try:
        status, answer = await opa.client.get(path, _SMALL_BYTES)
    except AnswerTooLargeError:
        return True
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
        launcher = OpaLauncher(settings, folder, group)
        with contextlib.closing(launcher.processes):
            yield launcher
