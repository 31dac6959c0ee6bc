"""What `turn.ask` takes, and what it gives."""

from typing import Any

import msgspec

from remoor.protocol.errors import RemoorError
from remoor.protocol.values import check_text, unpack
from remoor.protocol.worker import Settle

MAX_USERS = 256


class Answer(msgspec.Struct, frozen=True):
    """An answer with its details, from `turn.ask(..., full=True)`. It is true if its value is.

    Attributes:
        value: The answer itself.
        user: Who gave it, or None if the client that gave it had no user.
        time: When the supervisor accepted it, in Unix time.
    """

    value: Any
    user: str | None
    time: float

    def __bool__(self) -> bool:
        """Otherwise `if await turn.ask(..., full=True)` would take a refusal for an approval."""
        return bool(self.value)


def checked_users(users: object) -> list[str]:
    """The users who may answer, each once. A set is sorted, so that every attempt agrees."""
    if not isinstance(users, list | tuple | set | frozenset) or not users:
        raise RemoorError(
            "invalid", f"users must be a list of one or more users, not {users!r:.80}"
        )
    if len(users) > MAX_USERS:
        raise RemoorError("too_large", f"a question has at most {MAX_USERS} users")
    for user in users:
        check_text("a user", user)
    return list(dict.fromkeys(users)) if isinstance(users, list | tuple) else sorted(users)


def read_answer(settled: Settle, users: list[str] | None) -> Answer:
    if settled.answer is None:
        raise TimeoutError("nobody answered the question in time")
    # A supervisor that was upgraded on disk while it ran starts workers that are newer than it is.
    if users and settled.user not in users:
        raise RemoorError("version", "the supervisor is too old to check who answers; upgrade it")
    return Answer(unpack(settled.answer), settled.user, settled.time)
