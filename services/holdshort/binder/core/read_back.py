"""Reads a binding's projection back from a workload, so that it can be applied to another."""

import posixpath

from holdshort.binder.core import layout
from holdshort.binder.core.projection import BindingData, Projection
from holdshort.binder.core.templates import Mount
from holdshort.contracts.kinds.binding import Variable, WorkloadPaths
from holdshort.kube.objects import Object, dig, objects_at


def dropped(before: Object, after: Object) -> dict[str, tuple[Mount, WorkloadPaths]]:
    """By binding, the projections that an update has lost, as a PUT of the manifest does."""
    kept = layout.applied_to(after).bindings
    return {
        binding: (mount, added.paths)
        for binding, added in layout.applied_to(before).bindings.items()
        if binding not in kept and (mount := _mount(before, binding, added))
    }


def _mount(workload: Object, binding: str, added: layout.Added) -> Mount | None:
    volume = layout.own_name(binding)
    containers = list(layout.containers(workload, added.paths, strict=False))
    folders = {
        container.id: posixpath.basename(str(mount.get("mountPath")))
        for container in containers
        for mount in objects_at(container.fields, *container.mounts)
        if mount.get("name") == volume
    }
    secrets = [
        dig(source, "secret", "name")
        for one in objects_at(workload, *layout.volumes(added.paths))
        if one.get("name") == volume
        for source in objects_at(one, "projected", "sources")
    ]
    secret = next(filter(None, [*secrets, *added.env_from.values()]), None)
    chosen = [one for one in containers if one.id in folders or one.id in added.env_from]
    if not (secret and chosen):
        return None
    steps = layout.annotations(added.paths)
    overrides = {
        name: str(text)
        for name in layout.POD_ANNOTATIONS
        if (text := dig(workload, *steps, layout.annotation(binding, name)))
    }
    digest = overrides.pop("digest", "")
    env = _variables(max(added.env.values(), key=len, default=[]), overrides)
    folder = folders.get(chosen[0].id, "")
    projection = Projection(folder, BindingData({}), overrides, env, as_files=bool(folders))
    names = None if chosen == containers else tuple(one.name or "" for one in chosen)
    return Mount(projection, secret, names, digest)


def _variables(variables: list[Object], overrides: dict[str, str]) -> tuple[Variable, ...]:
    by_value = {text.replace("$", "$$"): key for key, text in overrides.items()}
    found = []
    for one in variables:
        key = dig(one, "valueFrom", "secretKeyRef", "key") or by_value.get(str(one.get("value")))
        found += [Variable(str(one.get("name")), str(key))] if key else []
    return tuple(found)
