"""The address of a Redis server, parsed once for the ledger, the broker and RedBeat."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

from exporter.settings.key_prefix import HASH_TAG_REMEDY, find_hash_tag
from exporter.settings.parsers import (
    Parser,
    RawValue,
    parse_boolean,
    parse_readable_path,
    parse_text,
    suggest_name,
)

INVALID_URL_MESSAGE = (
    "must look like redis://user:password@host:6379/0, rediss://host/0 or "
    "sentinel://host:26379,host:26379/0?master_name=mymaster, with the password URL-encoded"
)
TLS_FILE_OPTIONS = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")
URL_OPTIONS = (*TLS_FILE_OPTIONS, "db", "ssl", "ssl_cert_reqs", "master_name", "sentinel_password")


@dataclass(frozen=True)
class RedisAddress:
    hosts: tuple[tuple[str, int], ...]
    """The server, or nodes of a cluster, or the sentinels if there is a `master_name`."""
    db: int = 0
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    tls: dict[str, str] | None = None
    """The TLS files by redis-py's names for them; None for a plain connection."""
    master_name: str | None = None
    sentinel_password: str | None = field(default=None, repr=False)
    socket_path: Path | None = None
    """The Unix socket of a `state_dir`'s server, which has no `hosts`."""
    hash_tag: str | None = field(default=None, compare=False)
    """From `key_prefix`. In a cluster, it selects the primary."""

    @property
    def scheme(self) -> str:
        return "sentinel" if self.master_name else "redis" if self.tls is None else "rediss"

    @property
    def netlocs(self) -> list[str]:
        return [
            f"[{host}]:{port}" if ":" in host else f"{host}:{port}" for host, port in self.hosts
        ]

    def __str__(self) -> str:
        """The address with its password masked."""
        if self.socket_path:
            return f"unix://{self.socket_path}"
        login = f"{self.username or ''}:***@" if self.password else ""
        query = f"?master_name={self.master_name}" if self.master_name else ""
        return f"{self.scheme}://{login}{','.join(self.netlocs)}/{self.db}{query}"


def build_embedded_address(state_directory: Path) -> RedisAddress:
    return RedisAddress(hosts=(), socket_path=state_directory / "redis" / "redis.sock")


def apply_key_prefix(address: RedisAddress, key_prefix: str | None) -> RedisAddress:
    """Return `address` with the prefix's hash tag. Raises `ValueError` if it needs one."""
    hash_tag = find_hash_tag(key_prefix)
    if len(address.hosts) > 1 and not (hash_tag or address.master_name):
        raise ValueError(f"has several hosts, as for a cluster; name one, or {HASH_TAG_REMEDY}")
    return replace(address, hash_tag=hash_tag)


def parse_redis_address(raw_value: RawValue) -> RedisAddress:
    # Celery lists sentinels as whole URLs between semicolons; the last has the path and query.
    *leading_urls, last_url = re.split(r";(?=sentinel://)", parse_text(raw_value))
    try:
        url = urlsplit(last_url)
        is_sentinel = url.scheme == "sentinel"
        netlocs = [urlsplit(leading_url).netloc for leading_url in leading_urls] + [url.netloc]
        hosts = _parse_hosts(netlocs, default_port=26379 if is_sentinel else 6379)
        options = dict(parse_qsl(url.query, strict_parsing=True))
        db = int(options.get("db") or url.path.strip("/") or 0)
    except ValueError:
        raise ValueError(INVALID_URL_MESSAGE) from None
    is_supported_scheme = is_sentinel or (url.scheme in {"redis", "rediss"} and not leading_urls)
    if not is_supported_scheme or url.fragment or db < 0:
        raise ValueError(INVALID_URL_MESSAGE)
    if unknown_options := options.keys() - URL_OPTIONS:
        suggestion = suggest_name(min(unknown_options), URL_OPTIONS)
        raise ValueError(f"takes only the options {', '.join(URL_OPTIONS)}{suggestion}")
    if options.get("ssl_cert_reqs", "required").lower() not in {"required", "cert_required"}:
        raise ValueError("must verify TLS; name a private CA with ?ssl_ca_certs=FILE")
    if not is_sentinel and options.keys() & {"master_name", "sentinel_password"}:
        raise ValueError("must start with sentinel:// to take master_name or sentinel_password")
    ssl_option = "ssl" in options and _parse_option(options, "ssl", parse_boolean)
    tls_files = {
        name: str(_parse_option(options, name, parse_readable_path))
        for name in TLS_FILE_OPTIONS
        if name in options
    }
    if tls_files:
        _validate_tls_files(tls_files)
    return RedisAddress(
        hosts,
        db,
        username=unquote(url.username or "") or None,
        password=unquote(url.password or "") or None,
        tls=tls_files if url.scheme == "rediss" or ssl_option or tls_files else None,
        master_name=options.get("master_name", "mymaster") if is_sentinel else None,
        sentinel_password=options.get("sentinel_password"),
    )


def _parse_hosts(netlocs: list[str], default_port: int) -> tuple[tuple[str, int], ...]:
    hosts = []
    for netloc in netlocs:
        for host_and_port in netloc.rpartition("@")[2].split(","):
            server = urlsplit(f"//{host_and_port}")
            if not server.hostname:
                raise ValueError("a host name is empty")
            server.hostname.encode("idna")  # Raises for a name that sockets would reject.
            hosts.append((server.hostname, server.port or default_port))
    return tuple(hosts)


def _parse_option[T](options: dict[str, str], name: str, parser: Parser[T]) -> T:
    try:
        return parser(options[name])
    except ValueError as error:
        raise ValueError(f"has an option {name} that {error}") from None


def _validate_tls_files(tls_files: dict[str, str]) -> None:
    """Load the files as each connection will. Its error would not name the file or the format."""
    import ssl  # `run` imports this module before gevent's patch, which must precede ssl.

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    ca_path, certificate_path, key_path = map(tls_files.get, TLS_FILE_OPTIONS)
    if key_path and not certificate_path:
        raise ValueError("has the option ssl_keyfile without ssl_certfile")
    try:
        if ca_path:
            context.load_verify_locations(ca_path)
    except ssl.SSLError:
        raise ValueError(
            "has an option ssl_ca_certs that must be a PEM file of CA certificates; "
            "convert a DER file with: openssl x509 -inform der -in FILE -out ca.pem"
        ) from None
    try:
        if certificate_path:
            # Without a password argument, OpenSSL prompts on the terminal for an encrypted key.
            context.load_cert_chain(certificate_path, key_path, password="")
    except ssl.SSLError:
        raise ValueError(
            "has an option ssl_certfile that must be a PEM file with the client certificate "
            "first; its unencrypted PEM key must be in that file or in ssl_keyfile"
        ) from None
