"""`Reauth`: checks the credentials of an open connection or stream again, until it ends."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from functools import partial

from remoor._log import log
from remoor.protocol.errors import RemoorError
from remoor.protocol.grant import Grant
from remoor.protocol.policy import Policy
from remoor.supervisor.transport.access import Auth, as_grant, authenticate

Check = Callable[[], Awaitable[Grant | None]]
"""Returns the present grant, or None for a refusal. It raises if it cannot tell."""

CHECK_SECONDS = 30
"""A check that takes longer has failed. It must not keep all later ones from being made."""


class Reauth:
    """Calls `check` every `seconds`, and `end` once if the grant is gone or has changed.

    `end` gets `unauthorized` for a refusal. For a changed grant it gets `unavailable`, because the
    same request may succeed if it is made again. With no `check` or no `seconds`, nothing happens.
    """

    def __init__(
        self,
        check: Check | None,
        grant: Grant,
        seconds: float | None,
        end: Callable[[RemoorError], None],
    ) -> None:
        self._grant, self._end = grant, end
        self._pending: asyncio.TimerHandle | asyncio.Task[None] | None = None
        if check and seconds is not None:
            self._check_later(check, seconds)

    def close(self) -> None:
        if self._pending:
            self._pending.cancel()
            self._pending = None

    def _check_later(self, check: Check, seconds: float) -> None:
        def begin() -> None:
            self._pending = asyncio.create_task(self._check(check, seconds))

        self._pending = asyncio.get_running_loop().call_later(seconds, begin)

    async def _check(self, check: Check, seconds: float) -> None:
        try:
            async with asyncio.timeout(CHECK_SECONDS):
                grant = await check()
        except Exception as exc:
            # An outage of the service behind `auth` must not end every connection. The message is
            # left out, because it may quote the token.
            log.warning("credentials could not be checked again", error=type(exc).__name__)
            grant = self._grant
        if self._pending is None:  # It was closed, and `check` swallowed the cancellation.
            return
        if grant == self._grant:
            self._check_later(check, seconds)
            return
        self._pending = None
        if grant is None:
            self._end(RemoorError("unauthorized", "the credentials are no longer accepted"))
        else:
            self._end(RemoorError("unavailable", "the grant has changed; connect again"))


def token_check(auth: Auth | None, policy: Policy, token: str) -> Check | None:
    """Return the check for a token that `auth` has accepted, or None if it is not to be asked."""
    if not isinstance(auth, Mapping):
        return partial(authenticate, auth, token) if policy.reauth_functions else None

    async def look_up() -> Grant | None:
        return as_grant(auth.get(token))  # Its holder knows the token, so timing gives none away.

    return look_up
