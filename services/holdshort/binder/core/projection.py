"""Resolves a service to its binding data, and builds the projection that a workload gets."""

from dataclasses import dataclass, field

import msgspec

from holdshort.binder.core import annotations
from holdshort.binder.core.objects import CrdReference, Objects
from holdshort.binder.core.policy import BindingPolicy
from holdshort.binder.core.problems import BindingError
from holdshort.contracts.kinds.base import Name
from holdshort.contracts.kinds.binding import Reference, ServiceBinding, Variable
from holdshort.contracts.reasons.binder import BinderReason
from holdshort.kube.objects import Object, dig

_TYPE_PREFIX = "servicebinding.io/"


@dataclass(frozen=True)
class BindingData:
    """The entries that a service exposes. `secret` is None unless one Secret holds just them."""

    entries: dict[str, bytes] = field(repr=False)
    secret: str | None = None
    secret_uid: str = ""
    implied_type: str = ""  # from a Secret whose own type is servicebinding.io/<type>


@dataclass(frozen=True)
class Projection:
    folder: str
    data: BindingData
    overrides: dict[str, str]  # type and provider, where they do not come from the entries
    env: tuple[Variable, ...]
    as_files: bool = True  # if not, `env` has every entry under its own name

    @property
    def entries(self) -> dict[str, bytes]:
        return self.data.entries | {key: text.encode() for key, text in self.overrides.items()}

    @property
    def files(self) -> dict[str, bytes]:
        return self.entries if self.as_files else {}


def resolve(service: Reference, policy: BindingPolicy, objects: Objects) -> BindingData:
    """Tries a direct Secret reference, then a provisioned service, then annotations."""
    if service.is_secret:
        return from_secret(service, objects)
    found = objects.require(service, BinderReason.SERVICE_NOT_FOUND)
    if secret := provisioned_secret(service, found):
        return from_secret(secret, objects)
    given = annotations_of(objects[CrdReference(service.api_version, service.kind)], found)
    if not given:
        raise not_bindable(service)
    return BindingData(annotations.collect(given, found, objects, policy))


def provisioned_secret(service: Reference, found: Object) -> Reference | None:
    if not (named := dig(found, "status", "binding", "name")):
        return None
    try:
        return Reference("v1", "Secret", msgspec.convert(named, Name))
    except msgspec.ValidationError:
        message = f"status.binding.name of {service} is not the name of a Secret"
        raise BindingError(BinderReason.SERVICE_NOT_BINDABLE, message) from None


def annotations_of(*annotated: Object | None) -> dict[str, str]:
    """Their `service.binding` annotations. A later object's override an earlier one's."""
    found: dict[str, str] = {}
    for one in annotated:
        found |= annotations.among(dig(one, "metadata", "annotations"))
    return found


def not_bindable(service: Reference) -> BindingError:
    message = f"{service} has no status.binding.name and no service.binding annotation"
    return BindingError(BinderReason.SERVICE_NOT_BINDABLE, message)


def from_secret(secret: Reference, objects: Objects) -> BindingData:
    entries = objects.entries(secret)
    own_type = dig(objects[secret], "type") or ""
    implied = own_type.removeprefix(_TYPE_PREFIX) if own_type.startswith(_TYPE_PREFIX) else ""
    return BindingData(entries, secret.name, str(dig(objects[secret], "metadata", "uid")), implied)


def project(binding: ServiceBinding, data: BindingData) -> Projection:
    spec = binding.spec
    overrides = {
        "type": spec.type or ("" if data.entries.get("type") else data.implied_type),
        "provider": spec.provider,
    }
    projection = Projection(
        binding.folder, data, {key: text for key, text in overrides.items() if text}, spec.env
    )
    files = projection.files
    origin = f"Secret {data.secret}" if data.secret else str(spec.service)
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
