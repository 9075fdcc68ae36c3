"""Who may call: the address to listen on, the API key, and the checks that keep web pages out."""

from __future__ import annotations

import hashlib
import hmac
import ipaddress
import socket
from collections.abc import Mapping

from kinference.errors import InputError
from kinference.serve.options import Network
from kinference.serve.refusal import Refusal

_BACKLOG = 2048


def listen(network: Network) -> socket.socket:
    key, place = network.api_key, f"{network.host} port {network.port}"
    if key is not None and not (key and key.isascii() and key.isprintable() and " " not in key):
        raise InputError("the API key must be printable ASCII without spaces, and not empty")
    try:
        found = socket.getaddrinfo(network.host, network.port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise InputError(f"cannot listen on {place}: {error}") from None
    family, _, _, _, address = min(found, key=lambda each: each[0] != socket.AF_INET)
    if not (_is_loopback(str(address[0])) or key or network.allow_unauthenticated):
        raise InputError(
            f"other machines can reach {network.host}, so set KINFERENCE_API_KEY or pass --allow-unauthenticated"
        )
    listener = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
        listener.listen(_BACKLOG)
    except OSError as error:
        listener.close()
        raise InputError(f"cannot listen on {place}: {error.strerror}; see --host and --port") from None
    return listener


def _is_loopback(address: str) -> bool:
    try:
        return ipaddress.ip_address(address).is_loopback
    except ValueError:
        return False


def _digest(key: str) -> bytes:
    """Comparing these takes a time that tells neither the key nor its length."""
    return hashlib.sha256(key.encode(errors="replace")).digest()


class Access:
    def __init__(self, network: Network, address: str) -> None:
        self._key = None if network.api_key is None else _digest(network.api_key)
        self._checks_host = self._key is None and _is_loopback(address)
        self._hosts = {name.lower() for name in ("localhost", address, network.host, *network.allowed_hosts)}
        self._origins = network.allowed_origins

    def check_sender(self, headers: Mapping[str, str]) -> None:
        """Any page in a browser can post to loopback, and read the answers if its own name resolves to it."""
        origin = headers.get("origin")
        if origin is not None and origin not in self._origins and "*" not in self._origins:
            raise Refusal("web pages may not call this server unless --allow-origin names them", "Origin", 403)
        if self._checks_host:
            host = headers.get("host", "localhost").lower()
            name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
            if name not in self._hosts and not _is_loopback(name):
                raise Refusal("is not a name of this server; see --allow-host", "Host", 403)

    def check_key(self, headers: Mapping[str, str], in_body: str | None = None) -> None:
        if self._key is None:
            return
        scheme, _, token = headers.get("authorization", "").partition(" ")
        given = token.strip() if scheme.lower() == "bearer" else in_body or ""
        if not hmac.compare_digest(_digest(given), self._key):
            message = "the API key is missing or wrong; send it as `Bearer KEY`"
            raise Refusal(message, "Authorization", 401, "invalid_api_key")
