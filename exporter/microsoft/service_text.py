"""Reduces a service's error text to a line that is equal for failures with the same cause."""

import re

from exporter.microsoft.errors import sanitize_text

_PER_REQUEST_PATTERNS = (
    # Entra's trailer, and Intune's from "Operation ID" to the end of its nested JSON.
    (r"(?s)(Trace ID:|Correlation ID:|Timestamp:| - Operation ID).*", ""),
    (
        r"(?i)((?:activity|correlation|request|trace|transaction)[ _-]?id\W{1,5})[\w-]{8,}",
        r"\1<id>",
    ),
    (r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d[.\d]*Z?", "<time>"),
    (r"(https?://[^\s?]+)\?\S+", r"\1"),
)


def normalize_service_text(text: str) -> str:
    """Return a service's error text, sanitized and without the values that differ per request."""
    text = text[:4000]
    for pattern, replacement in _PER_REQUEST_PATTERNS:
        text = re.sub(pattern, replacement, text)
    return sanitize_text(" ".join(text.split()), 500).rstrip(".")


def extract_page_text(body: str) -> str:
    """Return the text of an error page, such as a gateway's, without markup or reference ids."""
    text = re.sub(r"(?is)<(style|script)\b.*?(</\1>|$)|<[^<>]*>", " ", body[:20_000])
    return re.sub(r"\b(?=[a-zA-Z-]{0,15}\d)[\w-]{16,}", "<id>", normalize_service_text(text))
