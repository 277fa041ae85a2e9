import json
from types import SimpleNamespace

import pytest

from holdshort.contracts.streams import LOG
from holdshort.runtime import jetstream
from holdshort.runtime.errors import BusError, RefusedError

INFO = {
    "config": {"name": "log", "max_bytes": -1, "num_replicas": 1, "of_a_later_server": [1]},
    "state": {"bytes": 0, "first_seq": 0, "last_seq": 7},
}


def answering(reply):
    requests = []

    async def request(subject, data, seconds):
        requests.append(data)
        return json.dumps(reply).encode()

    return SimpleNamespace(prefix="p", is_cluster=False, request=request, requests=requests)


async def test_an_update_keeps_the_settings_that_we_do_not_know():
    connection = answering(INFO)
    info = await jetstream.update(connection, LOG, num_replicas=3)
    assert json.loads(connection.requests[-1]) == INFO["config"] | {"num_replicas": 3}
    assert (info.state.last_seq, info.cluster.leader) == (7, None)


async def test_an_error_keeps_its_code():
    reply = {"error": {"code": 404, "err_code": 10059, "description": "stream not found"}}
    with pytest.raises(RefusedError, match="stream not found") as raised:
        await jetstream.info(answering(reply), LOG)
    assert raised.value.code == 10059


async def test_a_reply_that_lacks_a_field_is_a_bus_error():
    with pytest.raises(BusError, match="last_seq"):
        await jetstream.info(answering(INFO | {"state": {"bytes": 0, "first_seq": 0}}), LOG)
