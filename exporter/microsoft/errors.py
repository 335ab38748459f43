"""Failures of Microsoft's services, classified by the retry policy that applies to them."""


class ServiceError(Exception):
    """A request failed. Unless a subclass specifies otherwise, the slice is read again later.

    Two failures with one cause have equal messages, apart from a ` (request-id ...)` suffix.
    """

    def __init__(self, message: str, status_code: int | None = None) -> None:
        super().__init__(message)
        self.status_code = status_code


class TransientError(ServiceError):
    """An immediate retry of the same request may succeed."""


class RequestCanceledError(TransientError):
    """`Cancellation.cancel_request` ended the request."""


class AccessDeniedError(ServiceError):
    """An authentication, permission or license failure: no slice of the feed can be read."""


class LicenseCheckError(AccessDeniedError):
    """Graph found no premium license. Without Directory.Read.All, that can be intermittent."""


class TokenRejectedError(AccessDeniedError):
    """The API rejected the access token. A new token may be accepted."""


class UnknownTenantError(AccessDeniedError):
    """The login service has no tenant with the configured id."""


class AccessPausedError(AccessDeniedError):
    """No slice of the feed can be read for `retry_after_seconds`."""

    def __init__(self, message: str, retry_after_seconds: float = 0) -> None:
        super().__init__(message)
        self.retry_after_seconds = retry_after_seconds


class LoginThrottledError(AccessPausedError):
    """The login service accepts no request for the tenant."""


class ThrottledError(ServiceError):
    """The API requested a pause. `retry_after_seconds` is None if it gave no duration."""

    def __init__(
        self, message: str, status_code: int | None = None, retry_after_seconds: float | None = None
    ) -> None:
        super().__init__(message, status_code)
        self.retry_after_seconds = retry_after_seconds

    @property
    def is_over_quota(self) -> bool:
        """False for a 503, which reports an outage."""
        return self.status_code != 503


class PageTooLargeError(ServiceError):
    """The page exceeds the size limit. A smaller page size may succeed."""


class RetentionError(ServiceError):
    """The API retains no record before the epoch second `retention_start`."""

    def __init__(
        self, message: str, status_code: int | None = None, retention_start: int = 0
    ) -> None:
        super().__init__(message, status_code)
        self.retention_start = retention_start


class BadRequestError(ServiceError):
    """A 400 response that is not a `RetentionError`."""


def sanitize_text(text: str, max_length: int = 300) -> str:
    """Return untrusted `text` as one printable line, safe for a log or a terminal."""
    printable = (character if character.isprintable() else " " for character in text[:max_length])
    return " ".join("".join(printable).split())
