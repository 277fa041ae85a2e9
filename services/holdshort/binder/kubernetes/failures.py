"""Collects what goes wrong in one reconciliation, so that one workload holds up no other."""

import contextlib
from collections.abc import Iterator

from holdshort.binder.core.problems import BindingError
from holdshort.contracts.reasons.binder import BinderReason
from holdshort.kube.errors import StatusError


class ConflictError(Exception):
    """Another writer changed the object first, so the binding is requeued with no error shown."""


class Failures(list[BindingError]):
    @contextlib.contextmanager
    def collecting(self) -> Iterator[None]:
        try:
            yield
        except BindingError as error:
            self.append(error)


@contextlib.contextmanager
def trying_to(verb: str, what: str) -> Iterator[None]:
    """Turns the API server's refusal into a BindingError."""
    try:
        yield
    except StatusError as error:
        if error.code in (404, 409):
            raise ConflictError from None
        if error.code == 403:
            message = f"the binder may not {verb} {what}; check its roles and admission rules"
            raise BindingError(BinderReason.FORBIDDEN, message) from None
        message = f"the API server refused to {verb} {what}, with {error}"
        raise BindingError(BinderReason.WRITE_FAILED, message) from None
