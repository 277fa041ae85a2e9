"""Build hook: writes the descriptors of the Envoy messages that xds uses into the package."""

import importlib
from pathlib import Path

from google.protobuf.descriptor_pb2 import FileDescriptorSet
from hatchling.builders.hooks.plugin.interface import BuildHookInterface

PACKAGE = Path("services/holdshort/xds")


class DescriptorHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, object]) -> None:
        package = Path(self.root) / PACKAGE
        descriptors = FileDescriptorSet()
        added: set[str] = set()

        def add_after_its_imports(file) -> None:
            if file.name not in added:
                added.add(file.name)
                for dependency in file.dependencies:
                    add_after_its_imports(dependency)
                file.CopyToProto(descriptors.file.add())

        for name in (package / "envoy-protos.txt").read_text().split():
            add_after_its_imports(importlib.import_module(f"{name}_pb2").DESCRIPTOR)
        (package / "envoy.binpb").write_bytes(descriptors.SerializeToString())
