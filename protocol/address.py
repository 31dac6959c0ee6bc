"""Addresses: where a supervisor listens and a client connects."""

import ipaddress
import os
import re
import sys
from dataclasses import dataclass
from urllib.parse import urlsplit

from remoor.protocol.errors import RemoorError

MAX_PATH_BYTES = 107 if sys.platform == "linux" else 103
"""What fits in a Unix socket's address."""

_DEFAULT_PORTS = {"tcp": None, "http": 80, "ws": 80, "wss": 443}
_HOST_NAME = re.compile(r"(?:[\w-]{1,63}\.)*[\w-]{1,63}\.?", re.ASCII)


@dataclass(frozen=True)
class Address:
    """`ipc` has only a path, and `tcp` has none. An IPv6 `host` has no brackets."""

    scheme: str
    host: str = ""
    port: int = 0
    path: str = ""

    @property
    def loopback(self) -> bool:
        """Whether traffic stays on this machine. No host name but `localhost` is assumed to."""
        if self.scheme == "ipc" or self.host == "localhost":
            return True
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return False

    def __str__(self) -> str:
        if self.scheme == "ipc":
            return f"ipc://{self.path}"
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{self.scheme}://{host}:{self.port}{self.path}"


def parse(text: str) -> Address:
    """Read an address such as `tcp://127.0.0.1:7400`, or raise `invalid` with the reason."""
    if not isinstance(text, str):
        raise RemoorError("invalid", f"an address is a string, not {type(text).__name__}")
    scheme, separator, rest = text.partition("://")
    try:
        if not separator or (scheme != "ipc" and scheme not in _DEFAULT_PORTS):
            raise ValueError("it must start with ipc://, tcp://, http://, ws:// or wss://")
        if not text.isprintable():
            raise ValueError("it has a character that cannot be printed")
        return _ipc(rest) if scheme == "ipc" else _network(scheme, text)
    except ValueError as exc:
        # What stands before an @ or after a ? may be a secret.
        shown = re.sub(r"(?<=//).*@|(?<=\?).*", "...", text[:1000], flags=re.DOTALL)
        raise RemoorError("invalid", f"bad address {shown[:200]!r}: {exc!s:.200}") from None


def _ipc(path: str) -> Address:
    if not path.startswith("/"):
        raise ValueError("ipc needs an absolute path, as in ipc:///run/user/1000/remoor/socket")
    if os.path.basename(path) in ("", ".", ".."):
        raise ValueError("the path must name a file, not a folder")
    if (size := len(os.fsencode(path))) > MAX_PATH_BYTES:
        raise ValueError(f"a socket's path can have {MAX_PATH_BYTES} bytes, and this has {size}")
    return Address("ipc", path=path)


def _network(scheme: str, text: str) -> Address:
    if any(character in text for character in " @?#"):
        raise ValueError("it cannot have a space, a user, a query or a fragment")
    parts = urlsplit(text)
    host = parts.hostname
    if not host:
        raise ValueError("it has no host")
    if host == "*":
        raise ValueError("write 0.0.0.0 for every interface")
    if ":" in host:
        ipaddress.IPv6Address(host)
    elif len(host) > 253 or not _HOST_NAME.fullmatch(host):
        raise ValueError("the host is neither a name nor an IP address")
    try:
        port = _DEFAULT_PORTS[scheme] if parts.port is None else parts.port
    except ValueError:
        raise ValueError("the port must be a number from 0 to 65535") from None
    if port is None:
        raise ValueError("tcp needs a port, as in tcp://127.0.0.1:7400")
    path = parts.path.rstrip("/")
    if path and scheme == "tcp":
        raise ValueError("tcp takes no path")
    return Address(scheme, host, port, path)


def is_loopback(host: str) -> bool:
    """Whether connecting to this name or address stays on this machine."""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")
    return address.is_loopback or address.is_unspecified


def parse_origin(text: object) -> str:
    """Return a page's origin as browsers send it, or raise `invalid`."""
    match = isinstance(text, str) and re.fullmatch(r"([a-z][\w+.-]*://[^/\s?#*@]+)/?", text.lower())
    if not match:
        raise RemoorError(
            "invalid", f"an origin is like http://localhost:5173, with no path, not {text!r:.80}"
        )
    return re.sub(r"^(http://.*):80$|^(https://.*):443$", r"\1\2", match[1])
