"""A made-up mesh. Each application has a Service with two ports, and replicas of one sidecar."""

import random

from tests.support.documents import document
from tests.support.kuma import MESH, dataplane, outbound, policy, to_service

NAMESPACES = 100
OUTBOUNDS = 10
SYSTEM_POLICIES = 20


def conf(kind, number):
    return {
        "MeshTimeout": {"idleTimeout": "50s", "http": {"requestTimeout": f"{1 + number % 59}s"}},
        "MeshRetry": {"http": {"numRetries": number % 9, "retryOn": ["5xx"]}},
        "MeshCircuitBreaker": {"connectionLimits": {"maxRequests": 1 + number}},
    }[kind]


TYPES = ("MeshTimeout", "MeshRetry", "MeshCircuitBreaker")


def place(app):
    return f"app-{app}", f"ns-{app % NAMESPACES}"


def services(apps):
    ports = [{"name": "main", "port": 80, "appProtocol": "http"}, {"name": "admin", "port": 81}]
    return [document("v1", "Service", *place(app), spec={"ports": ports}) for app in range(apps)]


def proxies(apps, replicas):
    """Every one of them calls application 0."""
    made = []
    for app in range(apps):
        name, namespace = place(app)
        called = [0, *random.Random(app).sample(range(1, apps), OUTBOUNDS - 1)]
        calls = [outbound(10_000 + n, ".".join(place(one))) for n, one in enumerate(called)]
        tags, labels = {"kuma.io/service": f"{name}_{namespace}_svc_80"}, {"app": name}
        made += (
            dataplane(f"{name}-{replica}", namespace, tags, calls, labels=labels)
            for replica in range(replicas)
        )
    return made


def producer(number, apps, variant=0):
    name, namespace = place(number % apps)
    kind = TYPES[(number + number // apps) % 3]
    port = {"sectionName": "admin"} if number % 5 == 4 else {}
    target = to_service(name, **port)
    return policy(kind, f"producer-{number}", namespace, target, conf(kind, number + variant))


def consumer(number, apps, variant=0):
    """Most are one application's, and some a whole namespace's."""
    chance, kind = random.Random(number), TYPES[number % 3]
    name, namespace = place(chance.randrange(apps))
    selects = {"kind": "Dataplane", "labels": {"app": name}} if chance.random() < 0.8 else None
    other, elsewhere = place(chance.randrange(apps))
    is_broad = elsewhere == namespace or chance.random() < 0.2
    target = MESH if is_broad else to_service(other, namespace=elsewhere)
    return policy(
        kind, f"consumer-{number}", namespace, target, conf(kind, number + variant), selects=selects
    )


def system(number, apps):
    """One of each type for the whole mesh; the rest for one namespace's services each."""
    kind = TYPES[number % 3]
    labelled = {"kind": "MeshService", "labels": {"k8s.kuma.io/namespace": place(number)[1]}}
    target = MESH if number < len(TYPES) else labelled
    return policy(kind, f"system-{number}", "kuma-system", target, conf(kind, number))


def policies(apps, producers, consumers):
    counts = (system, SYSTEM_POLICIES), (producer, producers), (consumer, consumers)
    return [make(number, apps) for make, count in counts for number in range(count)]
