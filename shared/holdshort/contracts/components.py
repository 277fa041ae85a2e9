"""The names of our own components."""

from enum import StrEnum


class Component(StrEnum):
    INTAKE = "intake"
    LOADER = "loader"
    BINDER = "binder"
    RULES_COMPILER = "rules-compiler"
    XDS = "xds"
    HEALTH_AGGREGATOR = "health-aggregator"


class SourceComponent(StrEnum):
    """The services that follow another system. They run only where they are wanted."""

    KUBERNETES = "kubernetes-source"
    DOCKER = "docker-source"


class HardenedComponent(StrEnum):
    """The services that only the hardened setup needs."""

    QUERY_SERVER = "query-server"


AnyComponent = Component | SourceComponent | HardenedComponent

SERVICES: tuple[AnyComponent, ...] = (*Component, *SourceComponent, *HardenedComponent)
