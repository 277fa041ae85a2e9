"""Bundle errors: why one could not be loaded, and whether a retry can help."""

import logging

from holdshort.contracts.keys import Key
from holdshort.contracts.reasons.loader import CONTENT_ERRORS
from holdshort.contracts.reasons.loader import LoaderReason as Reason

log = logging.getLogger(__name__)

MIB = 1024 * 1024

_MAX_MESSAGE_LENGTH = 1500
_TRANSIENT = {Reason.DOWNLOAD_FAILED, Reason.CACHE_FAILED, Reason.ENGINE_FAILED}


class BundleError(Exception):
    def __init__(self, reason: Reason, message: str) -> None:
        # Servers and archives choose part of the text, and it may not be valid Unicode.
        self.message = message[:_MAX_MESSAGE_LENGTH].encode(errors="replace").decode()
        self.reason = reason
        super().__init__(self.message)

    def __reduce__(self) -> tuple[type["BundleError"], tuple[Reason, str]]:
        """Lets it come back from a worker process."""
        return BundleError, (self.reason, self.message)

    @property
    def transient(self) -> bool:
        """Whether it may pass with nobody's help."""
        return self.reason in _TRANSIENT

    @property
    def is_content_error(self) -> bool:
        """Whether the same bytes would fail in the same way."""
        return self.reason in CONTENT_ERRORS

    def about(self, part: str) -> "BundleError":
        """With the name of the include or the document that is at fault."""
        return BundleError(self.reason, f"spec.{part}: {self.message}")

    def detached(self) -> "BundleError":
        """A copy to keep, without the traceback and all that it holds on to."""
        return BundleError(self.reason, self.message)


class UnauthorizedError(BundleError):
    """A server has refused the credentials."""


def download_failed(message: str) -> BundleError:
    return BundleError(Reason.DOWNLOAD_FAILED, message)


def unusable_secret(complaint: str) -> BundleError:
    return BundleError(Reason.SECRET_UNUSABLE, f"the Secret's {complaint}")


def download_too_large(limit: int) -> BundleError:
    return too_large("the packed bundle", limit, "shrink it, or raise --max-download-mib")


def too_large(what: str, limit: int, remedy: str) -> BundleError:
    return BundleError(Reason.BUNDLE_TOO_LARGE, f"{what} is over {limit / MIB:g} MiB; {remedy}")


def as_bundle_error(key: Key, error: Exception) -> BundleError:
    if isinstance(error, BundleError):
        return error.detached()
    if isinstance(error, OSError):
        return BundleError(Reason.CACHE_FAILED, f"cannot write to --cache-dir: {error.strerror}")
    log.error("%s: unexpected failure", key.path, exc_info=error)
    return BundleError(Reason.ENGINE_FAILED, "the loader failed on this bundle; see its log")
