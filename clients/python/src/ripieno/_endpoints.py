"""Where the server's nodes are and how to reach them, from arguments and the environment."""

import functools
import ipaddress
import os
import ssl
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import grpc
import grpc.aio

Servers = str | Sequence[str]
File = str | os.PathLike[str]
Metadata = tuple[tuple[str, str], ...]

_DEFAULT_PORT = 7717

_OPTIONS = (
    ("grpc.max_receive_message_length", -1),
    # A refusal lists every problem of a plan, and travels in the trailers.
    ("grpc.max_metadata_size", 4 << 20),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    # Despite its name, this is how long connecting may take.
    ("grpc.min_reconnect_backoff_ms", 5000),
    # A new channel has to mean a new connection, or it would inherit a dead one.
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.enable_retries", 0),
)


@dataclass(frozen=True)
class Address:
    host: str
    port: int
    tls: bool

    @classmethod
    def parse(cls, text: str) -> "Address":
        is_url = "://" in text
        try:
            parts = urlsplit(text if is_url else f"http://{text}")
            port = parts.port
        except ValueError as error:
            raise ValueError(f"the server's address is not host:port or a URL: {error}") from None
        if "@" in parts.netloc:
            raise ValueError("the server's address takes no user or password; pass `key` or set RIPIENO_KEY")
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.path.strip("/"):
            raise ValueError(f"{text!r} is not host:port, http://host:port or https://host:port")
        tls = parts.scheme == "https"
        if port is None:
            port = _DEFAULT_PORT if not is_url else 443 if tls else 80
        return cls(parts.hostname, port, tls)

    @property
    def authority(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost" or self.host.endswith(".localhost")

    def __str__(self) -> str:
        return f"{'https' if self.tls else 'http'}://{self.authority}"


class Endpoints:
    """The nodes' addresses, with the key and the certificates that go with all of them."""

    def __init__(
        self,
        server: Servers | None = None,
        key: str | None = None,
        tls_ca: File | None = None,
        tls_cert: File | None = None,
        tls_key: File | None = None,
    ) -> None:
        if server is None:
            server = os.environ.get("RIPIENO_SERVER") or "127.0.0.1"
        texts = server.split(",") if isinstance(server, str) else server
        self.addresses = [Address.parse(text.strip()) for text in texts if text.strip()]
        if not self.addresses:
            raise ValueError("`server` names no address")

        key = (os.environ.get("RIPIENO_KEY", "") if key is None else key).strip()
        if not (key.isascii() and key.isprintable()):
            raise ValueError("the key must be printable ASCII")
        self.metadata = bearer(key) if key else ()

        self._credentials = None
        self._tls_ca = self._tls_cert = self._tls_key = None
        if any(address.tls for address in self.addresses):
            self._tls_ca = tls_ca or os.environ.get("RIPIENO_TLS_CA")
            self._tls_cert = tls_cert or os.environ.get("RIPIENO_TLS_CERT")
            self._tls_key = tls_key or os.environ.get("RIPIENO_TLS_KEY")
            self._credentials = _credentials(self._tls_ca, self._tls_cert, self._tls_key)
        elif tls_ca or tls_cert or tls_key:
            raise ValueError("TLS files were given, but no address of the server starts with https://")

    @functools.cached_property
    def ssl_context(self) -> ssl.SSLContext:
        """The same certificates, for the HTTP routes."""
        context = ssl.create_default_context(cafile=self._tls_ca or None)
        if self._tls_cert:
            context.load_cert_chain(self._tls_cert, self._tls_key)
        return context

    def channel(self, address: Address) -> grpc.Channel:
        if address.tls and self._credentials:
            return grpc.secure_channel(_target(address), self._credentials, _options(address))
        return grpc.insecure_channel(_target(address), _options(address))

    def async_channel(self, address: Address) -> grpc.aio.Channel:
        if address.tls and self._credentials:
            return grpc.aio.secure_channel(_target(address), self._credentials, _options(address))
        return grpc.aio.insecure_channel(_target(address), _options(address))


def bearer(key: str) -> Metadata:
    return (("authorization", f"Bearer {key}"),)


def _target(address: Address) -> str:
    # Without a scheme, gRPC would take a host named "unix" or "dns" for one.
    return f"dns:///{address.authority}"


def _options(address: Address) -> list[tuple[str, int]]:
    return [*_OPTIONS, ("grpc.enable_http_proxy", int(not address.is_loopback))]


def _credentials(ca: File | None, cert: File | None, key: File | None) -> grpc.ChannelCredentials:
    if bool(cert) != bool(key):
        raise ValueError(
            "a client certificate needs both `tls_cert` and `tls_key` (RIPIENO_TLS_CERT and RIPIENO_TLS_KEY)"
        )
    # Left to itself gRPC trusts a bundle of its own, which lacks authorities added to the system.
    ca = ca or ssl.get_default_verify_paths().cafile
    return grpc.ssl_channel_credentials(_pem(ca), _pem(key), _pem(cert))


def _pem(file: File | None) -> bytes | None:
    if not file:
        return None
    content = Path(file).read_bytes()
    # gRPC would only log this, and then fail every connection.
    if b"-----BEGIN " not in content:
        raise ValueError(f"{os.fspath(file)} is not a PEM file")
    return content
