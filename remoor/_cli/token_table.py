"""The tokens that `remoor serve` accepts. It keeps them up to date with its token file."""

import asyncio
import os
from collections.abc import Mapping
from typing import Any

import click

import remoor
from remoor._cli import config
from remoor._cli.grants import parse_token

POLL_SECONDS = 0.5


class TokenTable:
    """`grants` maps each token to its grant. The supervisor has that same dict."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self._settings = settings
        file = settings["token_file"]
        self.grants = self._with_lines(config.read_secrets(file) if file else [])
        # A pipe has nothing more to give, and would seem to revoke every token.
        self._file = os.path.abspath(file) if file and os.path.isfile(file) else None

    async def follow_file(self) -> None:
        """Apply each change to the file, until cancelled.

        A change counts once the file has been left alone for one poll. Saving often empties a file
        first, and a client that was refused in that moment would not try again.
        """
        seen = applied = None
        while self._file:
            await asyncio.sleep(POLL_SECONDS)
            reading = await asyncio.to_thread(_read, self._file)
            if reading == seen != applied:
                self._apply(reading[1])
                applied = reading
            seen = reading

    def _apply(self, text: str | None) -> None:
        from remoor._log import log

        try:
            if text is None:
                raise click.UsageError(f"cannot read {self._file}")
            grants = self._with_lines(config.secret_lines(text))
        except click.UsageError as error:
            log.error("the token file is ignored until it is mended", reason=error.message)
            return
        if grants != self.grants:
            self.grants.clear()
            self.grants.update(grants)
            log.info("the token file has changed", tokens=len(grants))

    def _with_lines(self, lines: list[str]) -> dict[str, remoor.Grant]:
        entries = [(entry, False) for entry in (*self._settings["token"], *lines)]
        entries += [(entry, True) for entry in self._settings["readonly_token"]]
        grants: dict[str, remoor.Grant] = {}
        for entry, readonly in entries:
            token, grant = parse_token(entry, readonly)
            if grants.setdefault(token, grant) != grant:
                raise click.UsageError("one token is given twice, with different tenants or rights")
        return grants


def _read(file: str) -> tuple[int, str | None]:
    """Return when the file was last written, and its text, or None if it cannot be read."""
    try:
        text = config.read_text(file)
        return os.stat(file).st_mtime_ns, text
    except (OSError, click.UsageError):
        return 0, None
