"""MeshLoadBalancingStrategy."""

from holdshort.contracts.kinds.kuma.confs import (
    HASH_BLOCKS,
    HashPolicy,
    LoadBalancing,
    RingHash,
)
from holdshort.xds.core.envoy.policies.values import duration, present, wrapped
from holdshort.xds.core.envoy.protos import Fields

_SMALLEST_RING = 1024  # Envoy's default


def cluster(conf: LoadBalancing) -> Fields:
    """Only the chosen type's block is read: a merge leaves the other types' in place."""
    balancer = conf.load_balancer
    if balancer is None or balancer.type == "RoundRobin":
        return {}
    if balancer.type == "Random":
        return {"lb_policy": "RANDOM"}
    if balancer.type == "RingHash":
        return {"lb_policy": "RING_HASH", "ring_hash_lb_config": _ring(balancer.ring_hash)}
    if balancer.type == "Maglev":
        table = present(table_size=wrapped(balancer.maglev.table_size))
        return {"lb_policy": "MAGLEV", "maglev_lb_config": table}
    config = present(choice_count=wrapped(balancer.least_request.choice_count))
    if (bias := balancer.least_request.active_request_bias) is not None:
        config["active_request_bias"] = {"default_value": float(bias), "runtime_key": "unused"}
    return {"lb_policy": "LEAST_REQUEST", "least_request_lb_config": config}


def _ring(conf: RingHash) -> Fields:
    least = conf.min_ring_size or min(_SMALLEST_RING, conf.max_ring_size or _SMALLEST_RING)
    return present(
        hash_function="XX_HASH" if conf.hash_function == "XXHash" else "MURMUR_HASH_2",
        minimum_ring_size=wrapped(least),
        maximum_ring_size=wrapped(conf.max_ring_size and max(least, conf.max_ring_size)),
    )


def hash_policies(conf: LoadBalancing) -> list[Fields]:
    """A RouteAction's `hash_policy`."""
    policies, balancer = conf.hash_policies, conf.load_balancer
    if policies is None and balancer and balancer.type in ("RingHash", "Maglev"):
        policies = (
            balancer.maglev if balancer.type == "Maglev" else balancer.ring_hash
        ).hash_policies
    return [{"terminal": policy.terminal, **_source(policy)} for policy in policies or ()]


def _source(policy: HashPolicy) -> Fields:
    block = getattr(policy, HASH_BLOCKS[policy.type])
    match policy.type:
        case "Header":
            return {"header": {"header_name": block.name}}
        case "Cookie":
            return {"cookie": present(name=block.name, ttl=duration(block.ttl), path=block.path)}
        case "QueryParameter":
            return {"query_parameter": {"name": block.name}}
        case "FilterState":
            return {"filter_state": {"key": block.key}}
    return {"connection_properties": {"source_ip": block.source_ip}}
