"""The small form, as `kubectl apply -k` leaves it."""

import base64
import sys

import pytest
import yaml

from tests.pods import shop
from tests.support import documents as make
from tests.support.launcher import HOLDSHORT

OURS = "--namespace=holdshort"
_GET = """
import http.client, sys
connection = http.client.HTTPConnection(sys.argv[1], timeout=10)
connection.request("GET", sys.argv[2], headers=dict(zip(sys.argv[3::2], sys.argv[4::2])))
reply = connection.getresponse()
print(reply.status, reply.getheader("Location", ""))
"""


def get(node, address, path, *header):
    return node.run(sys.executable, "-c", _GET, address, path, *header).strip()


def secrets(node):
    return {
        secret["metadata"]["name"]: {k: base64.b64decode(v) for k, v in secret["data"].items()}
        for secret in node.get(OURS, "secrets")["items"]
    }


def test_it_starts_hardened_and_applying_it_again_changes_nothing(installed):
    installed.kubectl("wait", "--for=condition=Accepted", "gatewayclass/holdshort")
    installed.until(installed.is_ok)
    anonymous = ["env", "HOLDSHORT_CREDENTIALS=", "holdshort", "status"]
    with pytest.raises(AssertionError, match="wants TLS"):
        installed.kubectl(OURS, "exec", "deploy/toolbox", "--", *anonymous)

    before = secrets(installed)
    dashboard = f"{shop.cluster_ip(installed, 'holdshort', 'health-aggregator')}:7070"
    token = before["service-health-aggregator"]["token"].decode().strip()
    assert get(installed, dashboard, "/health") == "401"
    assert get(installed, dashboard, "/health", "Authorization", f"Bearer {token}") == "200"

    pods = installed.pods("holdshort")
    installed.install()
    assert (secrets(installed), installed.pods("holdshort")) == (before, pods)


def test_a_publisher_that_is_added_can_change_a_redirect_that_names_no_port(installed, tmp_path):
    def redirect(host):
        only = {"type": "RequestRedirect", "requestRedirect": {"hostname": host}}
        return yaml.safe_dump(make.route("moved", {"filters": [only]}, namespace="outlet"))

    gateway = shop.cluster_ip(installed, "holdshort", "gateway")
    installed.holdshort("apply", "-f", "-", "--wait", input=redirect("one.test"))
    assert get(installed, gateway, "/sale") == "302 http://one.test/sale"

    before, nats = secrets(installed), installed.pods("holdshort", "app.kubernetes.io/name=nats")
    installed.install(credentials={"HOLDSHORT_USERS": "publisher/outlet"})
    installed.until(lambda: not nats & installed.pods("holdshort"))
    installed.until(installed.is_ok)
    after = secrets(installed)
    for name, content in after.pop("publisher-outlet").items():
        (tmp_path / name).write_bytes(content)
    assert [name for name in after if after[name] != before[name]] == ["bus-nats"]

    bus = "NATS_URL=nats://nats.holdshort.svc.cluster.local:4222"
    publisher = ["env", bus, f"HOLDSHORT_CREDENTIALS={tmp_path}", *HOLDSHORT]
    installed.run(*publisher, "apply", "-f", "-", "--wait", input=redirect("two.test"))
    assert get(installed, gateway, "/sale") == "302 http://two.test/sale"
    installed.run(*publisher, "delete", "-f", "-", input=redirect("two.test"))
