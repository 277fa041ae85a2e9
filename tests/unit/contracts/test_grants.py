import msgspec

from holdshort.contracts.grants import Grants
from holdshort.contracts.keys import Key
from holdshort.contracts.kinds.gateway_api.gateway import ReferenceGrant
from tests.support.documents import grant

ROUTE, SERVICE = Key("httproute", "shop", "web"), Key("service", "bank", "web")
FIRST, SECOND = (Key("referencegrant", "bank", name) for name in "ab")


def test_a_permission_lasts_while_any_grant_gives_it():
    grants = Grants()
    given = msgspec.convert(grant("bank", "HTTPRoute", "shop", "Service"), ReferenceGrant)
    begun = grants.set(FIRST, given)
    assert grants.set(SECOND, given) == grants.set(FIRST, None) == []
    assert grants.permits(ROUTE, SERVICE)
    assert grants.set(SECOND, None) == begun != []
    assert not grants.permits(ROUTE, SERVICE)
