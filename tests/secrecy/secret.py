"""Contexts that are easy to search for."""

import base64
import hashlib

# This is put together here, because a traceback quotes the source.
MARK = "".join(reversed("7c41e9-terces"))


def secret(name):
    """A context with the mark in a key and in a value."""
    return {f"key-{MARK}": f"{name}-{MARK * 3}"}


def proof_of(context):
    return context and hashlib.sha256(repr(context).encode()).hexdigest()


def leaks(seen):
    """Whether the mark is in these bytes or this object's repr, as it is, in hex or in base64."""
    data = seen if isinstance(seen, bytes) else repr(seen).encode()
    mark = MARK.encode()
    shifted = (base64.b64encode((mark * 3)[shift : shift + 15]) for shift in range(3))
    return any(form in data for form in (mark, mark.hex().encode(), *shifted))
