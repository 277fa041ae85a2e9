"""A worker: runs one query after another, at low priority and in limited memory.

Its standard input is a socket, on which the server sends jobs and takes their results.
"""

import asyncio
import contextlib
import logging
import os
import resource
import socket
import sys
import zlib
from typing import Any

import msgspec

from holdshort.cli.common import comparison, listing, paging, preconditions, revisions
from holdshort.cli.common.paging import Failure, Fault
from holdshort.cli.common.queries import Query
from holdshort.cli.explain.query import Explain
from holdshort.cli.plan.preview import Preview
from holdshort.contracts.components import HardenedComponent
from holdshort.contracts.streams import MIB
from holdshort.query_server.jobs import LENGTH, Job, Result, framed
from holdshort.runtime import logs
from holdshort.runtime.errors import DeniedError, StartupError, UsageError
from holdshort.runtime.settings import CommonSettings, load

_QUERIES: tuple[type[Query[Any]], ...] = (
    comparison.Compare,
    listing.Documents,
    listing.Known,
    preconditions.AcceptedAfter,
    revisions.History,
    Explain,
    Preview,
)
_BY_OPERATION = {query.operation: query for query in _QUERIES}
_NICENESS = 5  # a third of a service's share; less would starve queries on a busy machine

log = logging.getLogger(__name__)


def execute(job: Job, settings: CommonSettings) -> Result:
    try:
        if (kind := _BY_OPERATION.get(job.operation)) is None:
            raise ValueError(f"{job.operation[:100]!r} is not a query that this version knows")
        query = msgspec.json.decode(zlib.decompress(job.query), type=kind)
        query.require_within(job.namespace)
    except DeniedError as denial:
        return Failure(Fault.DENIED, str(denial))
    except (ValueError, RecursionError, zlib.error) as error:
        return Failure(Fault.INVALID, f"the query cannot be read: {error}")
    try:
        return paging.pack(asyncio.run(query.run(settings, job.namespace)))
    except UsageError as error:
        return Failure(Fault.INVALID, str(error))
    except StartupError as error:
        return Failure(Fault.UNANSWERED, str(error))
    except MemoryError:
        raise
    except Exception:
        # Its message could quote another namespace's record.
        log.exception("could not run %s for %s", job.operation, job.namespace)
        return Failure(Fault.UNANSWERED, "the query-server failed; an operator can see its log")


def main(mib: int) -> None:
    os.nice(_NICENESS)
    resource.setrlimit(resource.RLIMIT_DATA, (mib * MIB, mib * MIB))
    logs.start(HardenedComponent.QUERY_SERVER, "warning")
    settings = load(CommonSettings, (), os.environ)
    server = socket.socket(fileno=sys.stdin.fileno())
    with contextlib.suppress(MemoryError), server.makefile("rb") as jobs:
        while head := jobs.read(LENGTH.size):
            job = msgspec.msgpack.decode(jobs.read(*LENGTH.unpack(head)), type=Job)
            server.sendall(framed(execute(job, settings)))


if __name__ == "__main__":
    main(int(sys.argv[1]))
