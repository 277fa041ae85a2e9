"""A real etcd and kube-apiserver on loopback, with deploy/kubernetes applied.

There is no kubelet. The one controller that runs is the one that fills aggregated roles.
"""

import asyncio
import base64
import contextlib
import json
import re
import secrets
import shutil
import ssl
import subprocess
from pathlib import Path

import aiohttp
import yaml

from holdshort.runtime.processes import ProcessGroup
from tests.support.cases import CASES
from tests.support.ports import accepts, free_port
from tests.support.waiting import eventually

DEPLOY = Path(__file__).parents[2] / "deploy" / "kubernetes"
BINDER = "system:serviceaccount:holdshort:binder"


def gateway_api_crd(plural):
    return CASES / "conformance" / "crds" / f"gateway.networking.k8s.io_{plural}.yaml"


# Without TLSRoute and TCPRoute, as many a cluster is.
GATEWAY_API_CRDS = [
    *map(gateway_api_crd, ("gatewayclasses", "gateways", "listenersets", "referencegrants")),
    *map(gateway_api_crd, ("httproutes", "grpcroutes", "backendtlspolicies")),
]

_PROGRAMS = ("etcd", "kube-apiserver", "kube-controller-manager", "openssl")


def missing_programs():
    return ", ".join(name for name in _PROGRAMS if not shutil.which(name))


def manifests(*paths):
    return [
        found
        for path in paths
        for found in yaml.load_all(path.read_text(), yaml.CSafeLoader)
        if found
    ]


def definition(kind, group="example.com", annotations=None, scope="Namespaced"):
    """A custom kind that takes any fields, `status` included."""
    plural = f"{kind.lower()}s"
    anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    version = {"name": "v1", "served": True, "storage": True}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}", "annotations": annotations or {}},
        "spec": {
            "group": group,
            "scope": scope,
            "names": {"kind": kind, "plural": plural},
            "versions": [version | {"schema": {"openAPIV3Schema": anything}}],
        },
    }


def opt_in(group, resource, verbs=("get", "list", "watch")):
    """The role by which a kind's provider lets binders use it."""
    return {
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "ClusterRole",
        "metadata": {
            "name": f"bind-{resource}.{group}",
            "labels": {"servicebinding.io/controller": "true"},
        },
        "rules": [{"apiGroups": [group], "resources": [resource], "verbs": list(verbs)}],
    }


class Cluster:
    """It belongs to no event loop, so that a whole test run can share it."""

    def __init__(self, folder):
        self.folder = folder
        self.port = free_port()
        self.url = f"https://127.0.0.1:{self.port}"
        self.authority = folder / "server.crt"
        self.admin_token = secrets.token_hex(16)
        self.binder_token = self.source_token = None
        self._etcd_port = free_port()
        self._group = ProcessGroup()

    def close(self):
        self._group.__exit__()

    async def start(self, definitions=(DEPLOY / "crds.yaml", DEPLOY / "mappings.yaml")):
        names = "subjectAltName=IP:127.0.0.1,DNS:cluster.test"
        self._certificate("server", "test-cluster", "-addext", names)
        self._certificate("client", BINDER)
        (self.folder / "tokens.csv").write_text(f"{self.admin_token},admin,admin,system:masters\n")
        client, peer = (f"http://127.0.0.1:{port}" for port in (self._etcd_port, free_port()))
        self._spawn(
            "etcd",
            data_dir="etcd",
            listen_client_urls=client,
            advertise_client_urls=client,
            listen_peer_urls=peer,
            initial_advertise_peer_urls=peer,
            initial_cluster=f"default={peer}",
        )
        await eventually(lambda: accepts(self._etcd_port))
        await self.start_server()
        self._spawn(
            "kube-controller-manager",
            kubeconfig=self.kubeconfig("admin", token=self.admin_token),
            controllers="clusterrole-aggregation-controller",
            leader_elect="false",
            secure_port=0,
        )
        async with self.admin() as admin:
            await admin.apply(*manifests(*definitions))
            await admin.apply(*manifests(DEPLOY / "rbac.yaml", *DEPLOY.glob("optional/*.yaml")))
            await admin.apply(*manifests(DEPLOY / "webhook.yaml"))
            await admin.apply(definition("Database"), opt_in("example.com", "databases"))
            await admin.until_binder_may("watch", "example.com", "databases")
            self.binder_token = await admin.token("binder")
            self.source_token = await admin.token("kubernetes-source")

    async def start_server(self):
        self._server = self._spawn(
            "kube-apiserver",
            etcd_servers=f"http://127.0.0.1:{self._etcd_port}",
            feature_gates="WatchList=false",  # etcd 3.4.16 cannot serve it
            bind_address="127.0.0.1",
            advertise_address="127.0.0.1",
            secure_port=self.port,
            endpoint_reconciler_type="none",
            tls_cert_file="server.crt",
            tls_private_key_file="server.key",
            client_ca_file="client.crt",
            token_auth_file="tokens.csv",
            authorization_mode="RBAC",
            anonymous_auth="false",
            service_account_issuer=self.url,
            service_account_key_file="server.crt",
            service_account_signing_key_file="server.key",
            service_cluster_ip_range="10.96.0.0/16",
            disable_admission_plugins="ServiceAccount",
        )

        async def is_ready():
            assert self._server.returncode is None, (self.folder / "kube-apiserver.log").read_text()
            with contextlib.suppress(aiohttp.ClientConnectionError):
                return (await admin.call("GET", "/readyz"))[0] == 200

        async with self.admin() as admin:
            await eventually(is_ready, seconds=90)

    def kill_server(self):
        self._server.kill()
        self._server.wait()

    def kubeconfig(self, name="binder", server=None, fields=(), **user):
        """By default the binder's service account, with only the rights that we ship."""
        cluster = {"server": server or self.url, "certificate-authority": self.authority.name}
        cluster.update(fields)
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": name}}],
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": name, "user": user or {"token": self.binder_token}}],
        }
        path = self.folder / f"{name}.kubeconfig"
        path.write_text(yaml.safe_dump(config))
        return path

    def tls(self):
        return ssl.create_default_context(cafile=self.authority)

    @contextlib.asynccontextmanager
    async def admin(self, namespace=None):
        async with aiohttp.ClientSession(
            self.url,
            headers={"Authorization": f"Bearer {self.admin_token}"},
            connector=aiohttp.TCPConnector(ssl=self.tls(), limit=16),
        ) as session:
            admin = Admin(session, namespace)
            if namespace:
                await admin.add_namespace(namespace)
            yield admin

    def _certificate(self, name, subject, *options):
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes"]
        files = ["-keyout", f"{name}.key", "-out", f"{name}.crt"]
        subprocess.run(
            ["openssl", "req", "-x509", *key, *files, "-subj", f"/CN={subject}", *options],
            cwd=self.folder,
            capture_output=True,
            check=True,
        )

    def _spawn(self, program, **flags):
        command = [program, *(f"--{name.replace('_', '-')}={v}" for name, v in flags.items())]
        with (self.folder / f"{program}.log").open("ab") as log:
            return self._group.start(command, stdout=log, stderr=log, cwd=self.folder).process


class Admin:
    """Sets the scene. A document in the namespace `shop` goes into this admin's own."""

    def __init__(self, session, namespace):
        self.session = session
        self.namespace = namespace

    async def call(self, method, path, body=None, form="application/json"):
        data = None if body is None else json.dumps(body)
        headers = {"Content-Type": form}
        async with self.session.request(method, path, data=data, headers=headers) as response:
            text = await response.text()
        return response.status, json.loads(text) if text.startswith("{") else text

    def path(self, document):
        version, metadata = document["apiVersion"], document["metadata"]
        namespace = self.placed(document)["metadata"].get("namespace")
        scope = f"/namespaces/{namespace}" if namespace else ""
        root = "apis" if "/" in version else "api"
        kind = re.sub("(?<![aeiou])y$", "ie", document["kind"].lower())
        plural = re.sub("(?<=s)$|(?<=sh)$", "e", kind) + "s"
        return f"/{root}/{version}{scope}/{plural}/{metadata['name']}"

    async def token(self, account, namespace="holdshort"):
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token"
        return (await self.call("POST", path, {"spec": {}}))[1]["status"]["token"]

    async def add_namespace(self, name):
        await self.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})

    async def apply(self, *documents):
        """Server-side apply. A kind that was defined a moment ago is waited for."""
        for document in documents:
            path = self.path(document) + "?fieldManager=test&force=true"
            body, form = self.placed(document), "application/apply-patch+yaml"
            status, answer = await eventually(
                lambda path=path, body=body, form=form: self.call("PATCH", path, body, form),
                lambda answer: answer[0] not in (404, 429, 503),
            )
            assert status in (200, 201), answer
        return answer

    async def create(self, document, query=""):
        """A plain POST. Returns the status, the answer and the warnings."""
        named = document | {"metadata": {"name": "any"} | document["metadata"]}
        path = self.path(named).rpartition("/")[0] + query
        async with self.session.post(path, json=self.placed(document)) as response:
            return response.status, await response.json(), response.headers.getall("Warning", [])

    async def apply_many(self, documents):
        for start in range(0, len(documents), 16):
            await asyncio.gather(*map(self.apply, documents[start : start + 16]))

    async def replace(self, document):
        status, answer = await self.call("PUT", self.path(document), self.placed(document))
        assert status == 200, answer

    async def get(self, document):
        status, answer = await self.call("GET", self.path(document))
        assert status in (200, 404), answer
        return answer if status == 200 else None

    async def delete(self, document):
        """Returns when it is gone, finalizers and all."""
        status, answer = await self.call("DELETE", self.path(document))
        assert status == 200, answer
        await eventually(lambda: self.get(document), lambda found: found is None)

    async def conditions(self, binding):
        """Those of the binding's present generation, by type."""
        found = await self.get(binding)
        status, generation = found.get("status", {}), found["metadata"]["generation"]
        current = status.get("observedGeneration") == generation
        return {c["type"]: c for c in status["conditions"]} if current else {}

    async def settles(self, binding, reason="Bound"):
        """Waits for that reason on the Ready condition, and returns the conditions."""
        return await eventually(
            lambda: self.conditions(binding),
            lambda found: found.get("Ready", {}).get("reason") == reason,
        )

    async def pod_view(self, workload, container="app"):
        """The variables and files that the kubelet would give a container of this workload."""
        return await self.view_of(await self.get(workload), container)

    async def view_of(self, stored, container="app"):
        template = stored["spec"].get("template", stored)
        spec = template["spec"]
        (chosen,) = (
            c for c in spec.get("initContainers", []) + spec["containers"] if c["name"] == container
        )
        volumes = {volume["name"]: volume for volume in spec.get("volumes", [])}
        view = {}
        for mount in chosen.get("volumeMounts", []):
            for source in volumes[mount["name"]].get("projected", {}).get("sources", []):
                entries = await self._entries(source["secret"]) if "secret" in source else {}
                for item in source.get("downwardAPI", {}).get("items", []):
                    annotation = item["fieldRef"]["fieldPath"].split("'")[1]
                    entries[item["path"]] = template["metadata"]["annotations"][annotation]
                view |= {f"{mount['mountPath']}/{key}": text for key, text in entries.items()}
        for source in chosen.get("envFrom", []):
            view |= await self._entries(source["secretRef"])
        for variable in chosen.get("env", []):
            source = variable.get("valueFrom", {}).get("secretKeyRef")
            text = (await self._entries(source))[source["key"]] if source else variable["value"]
            view[variable["name"]] = text
        return view

    async def until_binder_may(self, verb, group, resource):
        asked = {"verb": verb, "group": group, "resource": resource}
        review = {"spec": {"user": BINDER, "resourceAttributes": asked}}
        await eventually(
            lambda: self.call("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", review),
            lambda answer: answer[1]["status"]["allowed"],
        )

    async def _entries(self, reference):
        path = f"/api/v1/namespaces/{self.namespace}/secrets/{reference['name']}"
        _, found = await self.call("GET", path)
        return {key: base64.b64decode(text).decode() for key, text in found.get("data", {}).items()}

    def placed(self, document):
        if document["metadata"].get("namespace") != "shop":
            return document
        return document | {"metadata": document["metadata"] | {"namespace": self.namespace}}
