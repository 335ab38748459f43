"""Classifies the failures of requests that received no complete response."""

import http.client
import ssl

import requests
import urllib3

from exporter.microsoft.errors import AccessDeniedError, ServiceError, TransientError, sanitize_text

TRANSPORT_ERRORS = (OSError, urllib3.exceptions.HTTPError, http.client.HTTPException)
"""Includes every exception of requests, which derive from `OSError`."""

UNTRUSTED_ISSUER_CODES = {2, 18, 19, 20, 21}
"""OpenSSL's verification results for a self-signed certificate or an unknown issuer."""


def classify_transport_error(error: BaseException, endpoint: str) -> ServiceError:
    """Describe only the root cause: its wrappers contain the URL and object addresses."""
    if isinstance(error, requests.exceptions.ProxyError):
        endpoint = f"the proxy for {endpoint}"
    while isinstance(cause := error.__cause__ or error.__context__, TRANSPORT_ERRORS):
        error = cause
    prefix = f"the connection to {endpoint} failed"
    match error:
        case TimeoutError():
            return TransientError(f"{endpoint} did not respond within http_timeout")
        case http.client.IncompleteRead():
            return TransientError(f"{prefix}: the response is truncated")
        case ssl.SSLCertVerificationError():
            message = f"{prefix}: {error.reason}: {sanitize_text(error.verify_message)}"
            if error.verify_code in UNTRUSTED_ISSUER_CODES:
                message += ". The issuing CA is not trusted; if it is yours, name it in ca_bundle"
            return AccessDeniedError(message)
    return TransientError(f"{prefix}: {sanitize_text(str(error)) or type(error).__name__}")
