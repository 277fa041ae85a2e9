"""Prints documents as YAML that `apply` reads back unchanged."""

import re
import sys
from collections.abc import Iterable
from typing import Any

import yaml


class _Dumper(yaml.SafeDumper):
    """Also quotes text that only YAML 1.2, which `apply` reads, takes for something else."""

    def analyze_scalar(self, scalar: str) -> yaml.emitter.ScalarAnalysis:
        analysis = super().analyze_scalar(scalar)
        if re.search(r"[\x85\u2028\u2029]", scalar):  # only an escape keeps these line ends
            analysis.allow_single_quoted = False
        return analysis


_Dumper.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"(?i)(-?[0-9.]+e[-+]?[0-9]+|true|false|null)$"), None
)


def say_yaml(documents: Iterable[dict[str, Any]]) -> None:
    yaml.dump_all(
        documents, sys.stdout.buffer, _Dumper, sort_keys=False, allow_unicode=True, encoding="utf-8"
    )
