"""CURVE keys, which encrypt `tcp` and let clients verify that they have the right supervisor."""

import struct

import zmq
from zmq.utils import z85

from remoor.protocol.errors import RemoorError

KEY_CHARS = 40


def keygen() -> tuple[str, str]:
    """Return a new pair of keys as Z85 text: the clients' `server_key`, and the `secret_key`."""
    public, secret = zmq.curve_keypair()
    return public.decode(), secret.decode()


def public_key(secret_key: str) -> str:
    return zmq.curve_public(check_key(secret_key, "secret_key")).decode()


def check_key(key: str, name: str) -> bytes:
    """The key as libzmq takes it. An error names the argument, and never shows the key."""
    if not isinstance(key, str):
        problem = f"it is {type(key).__name__}, not a string"
    elif len(key) != KEY_CHARS:
        problem = f"it has {len(key)} characters, not {KEY_CHARS}"
    else:
        try:
            z85.decode(key)
            return key.encode()
        except (KeyError, ValueError, struct.error):
            problem = "it is not Z85 text"
    raise RemoorError("invalid", f"{name} is not a key from `remoor keygen`: {problem}")
