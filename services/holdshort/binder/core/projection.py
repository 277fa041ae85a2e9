"""From a binding and its service to what a workload is given, on the bus and in a cluster alike."""

from dataclasses import dataclass, field

import msgspec

from holdshort.binder.core import annotations
from holdshort.binder.core.objects import Definition, Objects, dig
from holdshort.binder.core.outcome import BindingError
from holdshort.binder.core.rules import Rules
from holdshort.contracts.kinds.base import Name
from holdshort.contracts.kinds.binding import Reference, ServiceBinding, Variable
from holdshort.contracts.reasons.binder import BinderReason

_TYPE_PREFIX = "servicebinding.io/"


@dataclass(frozen=True)
class Source:
    """What a service offers. `secret` is None when annotations gathered the entries."""

    entries: dict[str, bytes] = field(repr=False)
    secret: str | None = None
    secret_uid: str = ""
    implied_type: str = ""  # from a Secret whose own type is servicebinding.io/<type>


@dataclass(frozen=True)
class Projection:
    folder: str
    source: Source
    overrides: dict[str, str]  # type and provider, where they do not come from the entries
    env: tuple[Variable, ...]

    @property
    def files(self) -> dict[str, bytes]:
        return self.source.entries | {key: text.encode() for key, text in self.overrides.items()}


def resolve(service: Reference, rules: Rules, objects: Objects) -> Source:
    """A Secret itself, else a provisioned service's Secret, else what annotations point to."""
    if (service.api_version, service.kind) == ("v1", "Secret"):
        return _from_secret(service, objects)
    found = objects.require(service, BinderReason.SERVICE_NOT_FOUND)
    if named := dig(found, "status", "binding", "name"):
        try:
            secret = Reference("v1", "Secret", msgspec.convert(named, Name))
        except msgspec.ValidationError:
            message = f"status.binding.name of {service} is not the name of a Secret"
            raise BindingError(BinderReason.SERVICE_NOT_BINDABLE, message) from None
        return _from_secret(secret, objects)

    recipe: dict[str, str] = {}
    for annotated in (objects[Definition(service.api_version, service.kind)], found):
        recipe |= annotations.among(dig(annotated, "metadata", "annotations"))
    if not recipe:
        message = f"{service} has no status.binding.name and no service.binding annotation"
        raise BindingError(BinderReason.SERVICE_NOT_BINDABLE, message)
    return Source(annotations.collect(recipe, found, objects, rules))


def _from_secret(secret: Reference, objects: Objects) -> Source:
    entries = objects.entries(secret)
    own_type = dig(objects[secret], "type") or ""
    implied = own_type.removeprefix(_TYPE_PREFIX) if own_type.startswith(_TYPE_PREFIX) else ""
    return Source(entries, secret.name, str(dig(objects[secret], "metadata", "uid")), implied)


def project(binding: ServiceBinding, source: Source) -> Projection:
    spec = binding.spec
    overrides = {
        "type": spec.type or ("" if source.entries.get("type") else source.implied_type),
        "provider": spec.provider,
    }
    projection = Projection(
        binding.folder, source, {key: text for key, text in overrides.items() if text}, spec.env
    )
    files = projection.files
    origin = f"Secret {source.secret}" if source.secret else str(spec.service)
    if not files.get("type"):
        message = f"{origin} has no type entry; add one, or set the binding's spec.type"
        raise BindingError(BinderReason.TYPE_MISSING, message)
    for variable in spec.env:
        if variable.key not in files:
            message = f"{origin} has no entry {variable.key} for the variable {variable.name}"
            raise BindingError(BinderReason.KEY_MISSING, message)
        if b"\0" in files[variable.key]:
            message = f"the entry {variable.key} of {origin} is binary and cannot be a variable"
            raise BindingError(BinderReason.INVALID, message)
    return projection
