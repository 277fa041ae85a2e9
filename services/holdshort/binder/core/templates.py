"""Adds a projection to a workload's pod template, and removes exactly that again.

One annotation of the workload records what was applied. Entries are changed where they
stand, so binding twice changes nothing and two bindings never reorder each other.
"""

import contextlib
import copy
import hmac
import posixpath
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import msgspec

from holdshort.binder.core import layout
from holdshort.binder.core.layout import APPLIED, POD_ANNOTATIONS, Added, Container, Steps, own_name
from holdshort.binder.core.problems import BindingError
from holdshort.binder.core.projection import Projection
from holdshort.contracts.kinds.binding import ROOT_VARIABLE, WorkloadPaths
from holdshort.contracts.reasons.binder import BinderReason
from holdshort.kube.objects import Object, dig, objects_at

_ROOT = {"name": ROOT_VARIABLE, "value": "/bindings"}
_ENV_FROM = ("envFrom",)  # a mapping has no path for it
_WORKLOAD = "."  # replaces a container's name for fields that are in no container


@dataclass(frozen=True)
class Mount:
    """What one binding wants in a workload. A new `digest` restarts its pods."""

    projection: Projection
    secret: str
    containers: tuple[str, ...] | None = None
    digest: str = ""


def digest(projection: Projection, secret_uid: str) -> str:
    """Returns an HMAC keyed by the Secret's uid, so that a pod's reader cannot test guesses."""
    content = msgspec.msgpack.encode(sorted(projection.data.entries.items()))
    return hmac.new(secret_uid.encode(), content, "sha256").hexdigest()[:32]


def bind(workload: Object, binding: str, mount: Mount | None, paths: WorkloadPaths) -> Object:
    """Returns a copy of the workload with the mount applied, or unbound if there is no mount."""
    editor = _Editor(copy.deepcopy(workload), binding)
    earlier = editor.applied.bindings.get(binding)
    if mount is None or (earlier and earlier.paths != paths):
        editor.apply(None, earlier.paths if earlier else paths)
    if mount:
        editor.apply(mount, paths)
    return editor.finish()


def merge_patch(before: Object, after: Object) -> Object:
    """Returns the JSON merge patch (RFC 7386) that turns `before` into `after`."""
    patch: Object = dict.fromkeys(before.keys() - after.keys())
    for name, value in after.items():
        if value != before.get(name):
            nested = isinstance(value, dict) and isinstance(before.get(name), dict)
            patch[name] = merge_patch(before[name], value) if nested else value
    return patch


class _Editor:
    def __init__(self, workload: Object, binding: str) -> None:
        self._workload = workload
        self._binding = binding
        self._volume = own_name(binding)
        self.applied = layout.applied_to(workload)

    def apply(self, mount: Mount | None, paths: WorkloadPaths) -> None:
        earlier = self.applied.bindings.pop(self._binding, Added(paths))
        added = Added(paths)
        containers = list(layout.containers(self._workload, paths, strict=mount is not None))
        if mount and not containers:
            raise _unbindable("has no containers where its mapping, or the default one, looks")
        as_files = mount is not None and mount.projection.as_files
        mounted = False
        for container in containers:
            chosen = mount if mount and _chooses(mount, container) else None
            mounted |= chosen is not None
            files, variables = (chosen, None) if as_files else (None, chosen)
            self._set_mount(container, files)
            if env := self._set_env(container, files, earlier.env.get(container.id, [])):
                added.env[container.id] = env
            if name := self._set_env_from(container, variables, earlier.env_from.get(container.id)):
                added.env_from[container.id] = name
            self._prune(container.id, container.fields)

        used = mount if mounted else None
        volumes = layout.volumes(paths)
        wanted = [self._volume_for(used)] if used and as_files else []
        self._set_items(_WORKLOAD, self._workload, volumes, self._is_our_volume, wanted)
        self._set_annotations(layout.annotations(paths), used)
        self._prune(_WORKLOAD, self._workload)
        if used:
            self.applied.bindings[self._binding] = added

    def finish(self) -> Object:
        metadata = self._workload["metadata"]
        if self.applied.bindings:
            text = msgspec.json.encode(self.applied, order="sorted").decode()
            metadata["annotations"] = (metadata.get("annotations") or {}) | {APPLIED: text}
        elif (metadata.get("annotations") or {}).pop(APPLIED, None) and not metadata["annotations"]:
            del metadata["annotations"]
        return self._workload

    def _set_mount(self, container: Container, mount: Mount | None) -> None:
        wanted = []
        others = [
            m for m in objects_at(container.fields, *container.mounts) if not self._is_our_volume(m)
        ]
        if mount:
            path = posixpath.join(self._root_of(container), mount.projection.folder)
            if any(posixpath.normpath(str(other.get("mountPath"))) == path for other in others):
                message = f"already mounts another volume at {path}; set another spec.name"
                raise BindingError(BinderReason.CONFLICT, message)
            wanted.append({"name": self._volume, "mountPath": path, "readOnly": True})
        elif container.id in self.applied.roots:
            volumes = [own_name(binding) for binding in self.applied.bindings]
            if not any(other.get("name") in volumes for other in others):
                self.applied.roots.remove(container.id)
                self._set_items(container.id, container.fields, container.env, _is_our_root, [])
        self._set_items(
            container.id, container.fields, container.mounts, self._is_our_volume, wanted
        )

    def _root_of(self, container: Container) -> str:
        """Sets SERVICE_BINDING_ROOT where the container has none."""
        given = [
            v
            for v in objects_at(container.fields, *container.env)
            if v.get("name") == _ROOT["name"]
        ]
        if not given:
            given = [dict(_ROOT)]
            self._set_items(container.id, container.fields, container.env, _is_our_root, given)
            if container.id not in self.applied.roots:
                self.applied.roots.append(container.id)
        root = given[-1].get("value")
        if not (isinstance(root, str) and root.startswith("/") and "$(" not in root):
            raise _unbindable("must give SERVICE_BINDING_ROOT as a literal, absolute path")
        return posixpath.normpath(root)

    def _set_env(
        self, container: Container, mount: Mount | None, ours: list[Object]
    ) -> list[Object]:
        """Returns the variables that are ours now. One that the workload has already is not."""
        # Whoever may edit the workload may have written the annotation.
        ours = [v for v in ours if isinstance(v.get("name"), str) and not _is_our_root(v)]
        theirs = [v for v in objects_at(container.fields, *container.env) if v not in ours]
        wanted = [variable for variable in _variables(mount) if variable not in theirs]
        for variable in wanted:
            if any(other.get("name") == variable["name"] for other in theirs):
                message = f"already sets the variable {variable['name']}; rename one of the two"
                raise BindingError(BinderReason.CONFLICT, message)
        self._set_items(container.id, container.fields, container.env, ours.__contains__, wanted)
        return wanted

    def _set_env_from(
        self, container: Container, mount: Mount | None, earlier: str | None
    ) -> str | None:
        """Returns the Secret whose `envFrom` is ours now. One that the workload has is not."""
        ours = [_env_from(name) for name in (earlier, own_name(self._binding)) if name]
        theirs = [one for one in objects_at(container.fields, *_ENV_FROM) if one not in ours]
        secret = mount.secret if mount and _env_from(mount.secret) not in theirs else None
        wanted = [_env_from(secret)] if secret else []
        self._set_items(container.id, container.fields, _ENV_FROM, ours.__contains__, wanted)
        return secret

    def _set_annotations(self, steps: Steps, mount: Mount | None) -> None:
        """Sets pod annotations, which the downward API projects, so that no Secret is copied."""
        values = mount.projection.overrides | {"digest": mount.digest} if mount else {}
        for name in POD_ANNOTATIONS:
            if values.get(name):
                annotations = self._ensure(_WORKLOAD, self._workload, steps, {})
                annotations[self._annotation(name)] = values[name]
            elif isinstance(annotations := dig(self._workload, *steps), dict):
                annotations.pop(self._annotation(name), None)

    def _annotation(self, name: str) -> str:
        return layout.annotation(self._binding, name)

    def _volume_for(self, mount: Mount) -> Object:
        # With the server's defaults written out, what we send equals what we read back.
        sources: list[Object] = [{"secret": {"name": mount.secret}}]
        items = [
            {
                "path": key,
                "fieldRef": {
                    "apiVersion": "v1",
                    "fieldPath": f"metadata.annotations['{self._annotation(key)}']",
                },
            }
            for key in mount.projection.overrides
        ]
        if items:
            sources.append({"downwardAPI": {"items": items}})
        return {"name": self._volume, "projected": {"defaultMode": 0o644, "sources": sources}}

    def _is_our_volume(self, item: Object) -> bool:
        return item.get("name") == self._volume

    def _set_items(
        self,
        owner: str,
        fields: Object,
        steps: Steps,
        is_ours: Callable[[Object], bool],
        wanted: list[Object],
    ) -> None:
        """Replaces our items of a list with `wanted`. An item of the same name keeps its place."""
        items = self._ensure(owner, fields, steps, []) if wanted else dig(fields, *steps)
        if not isinstance(items, list):
            return
        unplaced = {item.get("name"): item for item in wanted}
        kept = []
        for item in items:
            if not (isinstance(item, dict) and is_ours(item)):
                kept.append(item)
            elif item.get("name") in unplaced:
                kept.append(unplaced.pop(item.get("name")))
        items[:] = [*kept, *unplaced.values()]

    def _ensure(self, owner: str, fields: Any, steps: Steps, empty: object) -> Any:
        for depth, step in enumerate(steps, 1):
            expected = empty if depth == len(steps) else {}
            if fields.get(step) is None:
                fields[step] = expected
                if (owner, steps[:depth]) not in self.applied.made:
                    self.applied.made.append((owner, steps[:depth]))
            elif not isinstance(fields[step], type(expected)):
                raise _unbindable(f"has something else at .{'.'.join(steps[:depth])}")
            fields = fields[step]
        return fields

    def _prune(self, owner: str, fields: Object) -> None:
        for made in sorted(self.applied.made, key=lambda made: -len(made[1])):
            if made[0] == owner and made[1] and not dig(fields, *made[1]):
                self.applied.made.remove(made)
                with contextlib.suppress(KeyError, TypeError):
                    del dig(fields, *made[1][:-1])[made[1][-1]]


def _chooses(mount: Mount, container: Container) -> bool:
    return mount.containers is None or container.name is None or container.name in mount.containers


def _is_our_root(variable: Object) -> bool:
    return variable == _ROOT


def _env_from(secret: str) -> Object:
    return {"secretRef": {"name": secret}}


def _variables(mount: Mount | None) -> Iterator[Object]:
    if mount is None:
        return
    for variable in mount.projection.env:
        if text := mount.projection.overrides.get(variable.key):
            yield {"name": variable.name, "value": text.replace("$", "$$")}
        else:
            source = {"secretKeyRef": {"name": mount.secret, "key": variable.key}}
            yield {"name": variable.name, "valueFrom": source}


def _unbindable(predicate: str) -> BindingError:
    return BindingError(BinderReason.WORKLOAD_NOT_BINDABLE, predicate)
