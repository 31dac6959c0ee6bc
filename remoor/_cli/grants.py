"""Reads a token and its grant from one line, such as `acme:s3cret user=ann prefix=ann/`."""

import re
import shlex
from collections.abc import Callable
from typing import Any

import click

import remoor
from remoor._cli import units

_FIELDS: dict[str, Callable[[str], object]] = {
    "user": str,
    "prefix": str,
    "agents": lambda names: names.split(",") if names else [],
    **dict.fromkeys(("readonly", "configure", "answer", "errors"), units.parse_switch),
}


def parse_token(line: str, readonly: bool = False) -> tuple[str, remoor.Grant]:
    """Return the token of `[TENANT:]TOKEN [FIELD=VALUE ...]`, and its grant.

    Raises `click.UsageError`. Its message never quotes what might be a part of a token.
    """
    head, *rest = re.split(r"\s+(?=\w+=)", line, maxsplit=1)
    tenant, token = head.split(":", 1) if ":" in head else ("default", head)
    if not tenant or token.split() != [token]:
        raise click.UsageError(
            "a token is TOKEN or TENANT:TOKEN, not empty and with no spaces; only fields such as"
            " user=NAME may follow it"
        )
    if re.match(rf"({'|'.join(_FIELDS)})=", head):
        # REMOOR_TOKEN is split at spaces. Its token would get all rights, and its field be a token.
        raise click.UsageError("a field has no token before it; give them on one line of a file")
    fields = _parse_fields(rest[0]) if rest else {}
    fields["readonly"] = readonly or fields.get("readonly", False)
    try:
        return token, remoor.Grant(tenant, **fields)
    except remoor.RemoorError as exc:
        raise click.UsageError(f"a token has a bad field: {exc.message}") from None


def _parse_fields(text: str) -> dict[str, Any]:
    try:
        words = shlex.split(text)
    except ValueError:
        raise click.UsageError("a token's field has a quote that is not closed") from None
    fields = {}
    for word in words:
        name, equals, value = word.partition("=")
        if not equals or name not in _FIELDS:
            raise click.UsageError(f"a token's fields are {'=, '.join(_FIELDS)}=, and no others")
        if name in fields:
            raise click.UsageError(f"a token has {name}= twice")
        try:
            fields[name] = _FIELDS[name](value)
        except ValueError as wanted:
            raise click.UsageError(f"a token's {name}= must be {wanted}") from None
    return fields
