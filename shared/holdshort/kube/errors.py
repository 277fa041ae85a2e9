"""Errors of the Kubernetes client. No message quotes an object's values or a credential."""


class CredentialsError(Exception):
    """A kubeconfig, token or certificate cannot be used, or an exec plugin has failed."""


class ApiUnavailableError(Exception):
    """The API server cannot answer now, so the caller should retry later."""

    def __init__(self, message: str, retry_after: float = 0) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class StatusError(Exception):
    """The API server answered with a 4xx Status. Its message is dropped, as it quotes values."""

    def __init__(self, code: int, fields: tuple[str, ...] = ()) -> None:
        super().__init__(f"status {code}" + (f" for {', '.join(fields[:3])}" if fields else ""))
        self.code = code


class NotSyncedError(Exception):
    """An informer has not finished its first list. The scope's holders are notified when it has."""


class WatchLimitError(Exception):
    """A scope has no informer, because the cache has opened all the watches that it may."""
