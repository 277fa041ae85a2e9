"""The binding policy: which namespaces and kinds the administrator allows."""

from dataclasses import dataclass

from holdshort.binder.core.problems import BindingError
from holdshort.contracts.kinds.binding import FOLLOW, ServiceBinding
from holdshort.contracts.reasons.binder import BinderReason


@dataclass(frozen=True)
class BindingPolicy:
    """An empty `namespaces` or `kinds` allows all of them."""

    namespaces: tuple[str, ...] = ()
    kinds: tuple[str, ...] = ()
    follow: bool = True

    def follows(self, binding: ServiceBinding) -> bool:
        return binding.asks(FOLLOW, self.follow)

    def check(self, binding: ServiceBinding) -> None:
        if self.namespaces and binding.metadata.namespace not in self.namespaces:
            message = "this namespace is not among the binder's --namespaces"
            raise BindingError(BinderReason.NOT_ALLOWED, message)
        for named in (binding.spec.service, binding.spec.workload):
            self.check_kind(named.api_version, named.kind)

    def check_kind(self, api_version: str, kind: str) -> None:
        group = api_version.rpartition("/")[0]
        suffix = f".{group}" if group else ""
        if self.kinds and not {kind + suffix, "*" + suffix} & set(self.kinds):
            message = f"{kind}{suffix} is not among the binder's --kinds"
            raise BindingError(BinderReason.NOT_ALLOWED, message)
