"""The names of our own components."""

from enum import StrEnum


class Component(StrEnum):
    INTAKE = "intake"
    LOADER = "loader"
    BINDER = "binder"
    RULES_COMPILER = "rules-compiler"
    XDS = "xds"
    HEALTH_AGGREGATOR = "health-aggregator"
