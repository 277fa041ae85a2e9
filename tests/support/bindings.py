"""Bindings, and the services and workloads that they name."""

import copy
import functools

from tests.support.documents import document
from tests.support.waiting import eventually

SECRET = {"apiVersion": "v1", "kind": "Secret"}
DATABASE = {"apiVersion": "example.com/v1", "kind": "Database"}
DEPLOYMENT = {"apiVersion": "apps/v1", "kind": "Deployment"}
JOB = {"apiVersion": "batch/v1", "kind": "Job"}
POD = {"apiVersion": "v1", "kind": "Pod"}
ROUTE = {"apiVersion": "gateway.networking.k8s.io/v1", "kind": "HTTPRoute"}
# As the Service Binding Operator's kind refers to them.
DATABASES = {"group": "example.com", "version": "v1", "resource": "databases"}
DEPLOYMENTS = {"group": "apps", "version": "v1", "resource": "deployments"}


def binding(name="db", namespace="shop", service="db", workload="web", annotations=None, **spec):
    """By name, `service` is a Secret and `workload` a Deployment. Either may be a reference."""
    spec = {
        "service": SECRET | {"name": service} if isinstance(service, str) else service,
        "workload": DEPLOYMENT | {"name": workload} if isinstance(workload, str) else workload,
        **spec,
    }
    made = document("servicebinding.io/v1", "ServiceBinding", name, namespace, spec=spec)
    return annotated(made, annotations) if annotations else made


def operator_binding(*services, name="db", namespace="shop", application="web", **spec):
    """By name, a service is a Secret and `application` a Deployment."""
    direct = {"group": "", "version": "v1", "kind": "Secret"}
    spec = {
        "services": [direct | {"name": s} if isinstance(s, str) else s for s in services or ["db"]],
        "application": DEPLOYMENTS | {"name": application}
        if isinstance(application, str)
        else application,
        **spec,
    }
    version = "binding.operators.coreos.com/v1alpha1"
    return document(version, "ServiceBinding", name, namespace, spec=spec)


def mapped(**values):
    return [{"name": name, "value": value} for name, value in values.items()]


def selecting(kind=DEPLOYMENT, /, **labels):
    return kind | {"selector": {"matchLabels": labels}}


def annotated(original, annotations):
    changed = copy.deepcopy(original)
    changed["metadata"].setdefault("annotations", {}).update(annotations)
    return changed


def pod(*containers, **spec):
    """Each container is a name, or the fields of one."""
    given = [{"name": c} if isinstance(c, str) else c for c in containers or ["app"]]
    return {"containers": [{"image": "app", **container} for container in given], **spec}


def deployment(name="web", namespace="shop", labels=None, pod_spec=None):
    template = {"metadata": {"labels": {"app": "web"}}, "spec": pod_spec or pod()}
    spec = {"selector": {"matchLabels": {"app": "web"}}, "template": template}
    return document("apps/v1", "Deployment", name, namespace, labels, spec=spec)


def job(name="migrate", namespace="shop", labels=None, pod_spec=None):
    template = {"spec": (pod_spec or pod()) | {"restartPolicy": "Never"}}
    return document("batch/v1", "Job", name, namespace, labels, spec={"template": template})


def database(name="db", namespace="shop", secret=None, **fields):
    """A provisioned service, if it is given a Secret's name."""
    status = {"status": {"binding": {"name": secret}}} if secret else {}
    return document("example.com/v1", "Database", name, namespace, **status, **fields)


async def open_watches(user):
    """Every page of the binder's answer."""
    found, start = [], 0
    while start is not None:
        ask = functools.partial(user.request, "holdshort.query.watches", b"%d" % start)
        page = await eventually(ask)
        found += page["watches"]
        start = page["next"]
    return found


async def held_watches(user):
    """The bindings that hold each watch, by its kind and what it selects."""
    found = await open_watches(user)
    return {(w["kind"], w["selects"]): w["bindings"] for w in found if w["bindings"]}


async def counted(stack, metric, name="binder", **labels):
    """The sum of one of a service's counters."""
    _, text = await stack.probe(name, "/metrics")
    return sum(
        float(line.rpartition(" ")[2])
        for line in text.splitlines()
        if line.startswith(metric) and all(f'{k}="{v}"' in line for k, v in labels.items())
    )
