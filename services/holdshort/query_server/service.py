"""Wires publishers' queries to the workers that run them."""

from holdshort.contracts import subjects
from holdshort.query_server.exchanges import Exchanges
from holdshort.query_server.jobs import PLAN, Job, Result
from holdshort.query_server.pool import Pool
from holdshort.query_server.processes import Worker
from holdshort.query_server.settings import Settings
from holdshort.runtime.processes import ProcessGroup
from holdshort.runtime.service import Runtime


async def run(runtime: Runtime, settings: Settings) -> None:
    async def execute(job: Job) -> Result:
        # `apply` begins with a read, which must not wait behind other namespaces' plans.
        return await (plans if job.operation == PLAN else reads).run(job)

    # A query's pages must all reach one copy, and that one can keep to the limits by itself.
    runtime.use_lease()
    with ProcessGroup() as group:
        plans, reads = (Pool(settings.workers, lambda: Worker(group, settings)) for _ in range(2))
        exchanges = Exchanges(runtime.spawn, execute)
        runtime.answer(subjects.namespace_query("*", "*"), exchanges.answer)
        runtime.spawn(exchanges.drop_abandoned())
        await runtime.serve()
