"""From resources to Envoy's configuration. `pytest --update-golden` writes the expected files."""

import base64
import json
from pathlib import Path

import msgspec
import pytest
import trustme
import yaml
from google.protobuf import json_format

from holdshort.admission.documents import admit
from holdshort.admission.parsing import read_documents
from holdshort.contracts.keys import Instance, Key, ReportKey
from holdshort.contracts.kinds.base import AdmissionConfig
from holdshort.contracts.kinds.gateway_api.gateway import implied_gateway
from holdshort.contracts.records import Accepted, BindingAddress, ServingBundle
from holdshort.xds.core.envoy import protos
from holdshort.xds.core.envoy.resources import PushPhase, Type
from holdshort.xds.core.resolve.inputs import Inputs
from holdshort.xds.core.rollout.changes import Changes
from holdshort.xds.core.rollout.planner import Planner

GOLDEN = Path(__file__).parent / "golden"
TITLES = {Type.ROUTE_CONFIG: "table"}
DEFAULT = Key("gateway", "default", "gateway")


def configure(content):
    planner = Planner(Inputs(DEFAULT, implied_gateway(DEFAULT, 8080)), "127.0.0.1")
    changes = Changes(planner)
    handlers = {
        "httproute": changes.route,
        "gateway": changes.gateway,
        "service": changes.service,
        "endpointslice": changes.endpoint_slice,
    }
    changes.bundle(
        ReportKey(Instance("loader", "a"), Key("policybundle", "default", "orders")),
        ServingBundle(1, "192.0.2.9", 7081),
    )
    changes.binding(
        Key("servicebinding", "default", "api"), BindingAddress(1, "api.example", 443, True)
    )
    for revision, source in enumerate(
        read_documents((GOLDEN / "base.yaml").read_bytes() + b"---\n" + content), 1
    ):
        admitted = admit(source, AdmissionConfig())
        document = msgspec.json.decode(admitted.document, type=admitted.kind.document)
        if admitted.key.kind == "secret":
            planner.inputs.certificates[admitted.key] = document
        else:
            record = Accepted(admitted.kind.name, revision, revision, 0, document)
            handlers[admitted.key.kind](admitted.key, record)
    gateway = planner.gateway(DEFAULT)
    gateway.set_gateway(planner.inputs.gateway(DEFAULT))
    list(planner.replan(changes.routes))
    gateway.stage()
    gateway.config.commit()
    return gateway.config.resources


def readable(resources, kinds):
    """Leaves out the tables of empty shards."""
    shown = {}
    for (kind, name), resource in sorted(resources.items()):
        if kind in kinds and resource.turn is not PushPhase.LAST and not name.endswith("/probe"):
            response = protos.message("service.discovery.v3.DeltaDiscoveryResponse")
            packed = response.FromString(resource.encoded).resources[0].resource
            shown[f"{TITLES.get(kind, kind.name.lower())} {name}"] = json.loads(
                json_format.MessageToJson(
                    protos.message(kind).FromString(packed.value),
                    preserving_proto_field_name=True,
                    descriptor_pool=packed.DESCRIPTOR.file.pool,
                )
            )
    return yaml.safe_dump(shown, width=120)


SHOWN = {
    "routes": [Type.ROUTE_CONFIG],
    "clusters": [Type.CLUSTER, Type.ENDPOINTS, Type.ROUTE_CONFIG],
    "listeners": [Type.LISTENER, Type.SECRET],
}


@pytest.mark.parametrize(
    "name", sorted(f"{p.parent.name}/{p.name.split('.')[0]}" for p in GOLDEN.glob("*/*.in.yaml"))
)
def test_configuration(request, name):
    kinds = SHOWN[name.partition("/")[0]]
    # No key is kept in the files, so one that is made for the run takes the place of a word.
    authority = trustme.CA()
    made = {"CERTIFICATE": authority.cert_pem.bytes(), "KEY": authority.private_key_pem.bytes()}
    given = (GOLDEN / f"{name}.in.yaml").read_text()
    for word, pem in made.items():
        given = given.replace(word, json.dumps(pem.decode()))
    found = readable(configure(given.encode()), kinds)
    for word, pem in made.items():
        found = found.replace(base64.b64encode(pem).decode(), word)
    expected = GOLDEN / f"{name}.envoy.yaml"
    if request.config.getoption("--update-golden"):
        expected.write_text(found)
    assert found == expected.read_text()
