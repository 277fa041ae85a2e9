"""The resources of a run, each as the few facts that decide what it does, and as a document."""

from dataclasses import dataclass

from tests.support import bindings, documents, kuma
from tests.support.bundles import only

NAMESPACE = "shop"
SERIAL_HEADER = "x-serial"
# Every policy obeys it, every protected route removes it first, and every client sends it.
OVERRIDE_HEADER = "x-override"


@dataclass(frozen=True)
class Resource:
    """`document(site)` gives what is published."""

    name: str

    @classmethod
    def key_of(cls, name):
        return f"{cls.kind}.{NAMESPACE}.{name}"

    @property
    def key(self):
        return self.key_of(self.name)


@dataclass(frozen=True)
class Route(Resource):
    """Takes /<name> on <name>.example, and names its revision in each answer by `serial`."""

    serial: int
    service: str | None = None
    binding: str | None = None
    bundle: str | None = None
    any_host: bool = True
    path: str | None = None
    kind = "httproute"

    def document(self, site):
        to_binding = {"group": "servicebinding.io", "kind": "ServiceBinding", "name": self.binding}
        rule = documents.rule(self.path or f"/{self.name}", self.service or to_binding, self.bundle)
        header = {"set": [{"name": SERIAL_HEADER, "value": str(self.serial)}]}
        mark = {"type": "ResponseHeaderModifier", "responseHeaderModifier": header}
        removal = {"remove": [OVERRIDE_HEADER]}
        strip = {"type": "RequestHeaderModifier", "requestHeaderModifier": removal}
        rule["filters"] = [strip, *rule["filters"], mark] if self.bundle else [mark]
        hosts = {} if self.any_host else {"hostnames": [f"{self.name}.example"]}
        return documents.route(self.name, rule, **hosts)


@dataclass(frozen=True)
class Service(Resource):
    kind = "service"

    def document(self, site):
        return documents.service(self.name)


@dataclass(frozen=True)
class Endpoints(Resource):
    backend: str
    kind = "endpointslice"

    def document(self, site):
        return documents.endpoints(self.name, site.backends[self.backend].port)


@dataclass(frozen=True)
class Bundle(Resource):
    user: str  # the only one whom it allows
    inline: bool = True
    kind = "policybundle"

    def document(self, site):
        policy = (
            f'{only(self.user)}allow if input.attributes.request.http.headers["{OVERRIDE_HEADER}"]'
        )
        if self.inline:
            return documents.bundle(self.name, files={"policy.rego": policy})
        return documents.bundle(self.name, url=site.bundles.put(self.user, policy))


@dataclass(frozen=True)
class Secret(Resource):
    backend: str
    password: str
    kind = "secret"

    def entries(self, site):
        port = str(site.backends[self.backend].port)
        return {"type": "http", "host": "127.0.0.1", "port": port, "password": self.password}

    def document(self, site):
        return documents.secret(self.name, **self.entries(site))


@dataclass(frozen=True)
class Workload(Resource):
    kind = "deployment"

    def document(self, site):
        return bindings.deployment(self.name)


@dataclass(frozen=True)
class Binding(Resource):
    secret: str
    workload: str
    kind = "servicebinding"

    def document(self, site):
        return bindings.binding(self.name, service=self.secret, workload=self.workload)


@dataclass(frozen=True)
class Timeout(Resource):
    """The mesh policy of the Service of the same name."""

    seconds: int
    kind = "meshtimeout"

    def document(self, site):
        return kuma.timeout(self.name, NAMESPACE, kuma.to_service(self.name), f"{self.seconds}s")


@dataclass(frozen=True)
class Note(Resource):
    """Nothing reads it, so it is cheap to have many, or large ones."""

    text: str
    kind = "configmap"

    def document(self, site):
        return documents.document("v1", "ConfigMap", self.name, data={"text": self.text})


@dataclass(frozen=True)
class Deletion:
    key: str
    body = b'{"deleted": true}'


@dataclass(frozen=True)
class Invalid:
    key: str
    body: bytes
    closes: bool = False  # it names a policy for its route's path


@dataclass(frozen=True)
class Batch:
    """Changes of routes that take effect together. A short one has lost an event on the way."""

    name: str
    events: tuple
    is_short: bool = False
