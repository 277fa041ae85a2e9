"""The docker-source service: wires the publisher to the runtime and to the engine."""

from holdshort.docker_source.publisher import Publisher
from holdshort.docker_source.settings import Settings
from holdshort.runtime.service import Runtime


async def run(runtime: Runtime, settings: Settings) -> None:
    runtime.use_lease()
    publisher = Publisher(runtime, settings)
    runtime.lead_only_while(publisher.inventory.is_current)
    await runtime.load()
    # A standby follows the engine too, so that it can take over at once.
    runtime.spawn(publisher.inventory.run())
    await runtime.leading()
    await publisher.inventory.is_current.wait()
    await publisher.mirror.settled()
    await runtime.serve()
