"""The error table: every code, its HTTP status, and whether trying again can help."""

from typing import NamedTuple


class Code(NamedTuple):
    http: int | None
    retryable: bool
    meaning: str


CODES: dict[str, Code] = {
    "invalid": Code(400, False, "an argument or a message is malformed"),
    "version": Code(
        400, False, "the peer does not speak this protocol version, or is too old for the call"
    ),
    "unauthorized": Code(401, False, "the token is missing or refused"),
    "forbidden": Code(403, False, "the role or the grant does not allow this"),
    "not_found": Code(404, False, "no such session, name, turn or question in this tenant"),
    "busy": Code(409, True, "a turn is running"),
    "children_attached": Code(409, True, "a child has work"),
    "session_rebound": Code(409, False, "the handle's name now points to another session"),
    "superseded": Code(409, False, "another owner took the session over"),
    "conflict": Code(409, False, "the id, name or question is not in the expected state"),
    "gap": Code(410, False, "events that were asked for are no longer kept"),
    "withdrawn": Code(410, True, "a new attempt took back outputs that were read; read again"),
    "too_large": Code(413, False, "a value is over the size or nesting limit"),
    "capacity": Code(429, True, "a queue or table is full"),
    "unavailable": Code(503, True, "no supervisor, store or agent can serve this now"),
    "unsafe_socket": Code(None, False, "the socket, its folder or its peer cannot be trusted"),
    "failed": Code(None, False, "the agent raised, or could not start"),
    "cancelled": Code(None, False, "the turn was cancelled"),
    "timed_out": Code(None, False, "the turn stalled or ran past its limit"),
    "interrupted": Code(None, False, "the turn's worker or supervisor went away"),
}

TURN_CODES = frozenset({"failed", "cancelled", "timed_out", "interrupted"})


class RemoorError(Exception):
    """A call was refused, or has failed.

        try:
            await session.submit("hello", if_busy="reject")
        except remoor.RemoorError as error:
            if error.code != "busy":
                raise

    Attributes:
        code: A fixed word for programs to test, such as "busy" or "not_found".
            docs/reference/api.md lists them, and each method's docstring has those that it raises.
        message: The cause and what to do about it, for people. Its wording may change.
    """

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    @property
    def retryable(self) -> bool:
        """Whether the same call may succeed later, as after `busy` or `capacity`."""
        return self.code in CODES and CODES[self.code].retryable

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


class TurnError(RemoorError):
    """A turn did not complete. Reading its result or its outputs raises this.

    `code` is the turn's status: "failed", "cancelled", "timed_out" or "interrupted". `message` has
    the cause, such as the exception that the agent raised.
    """


class StepError(Exception):
    """Stands in for an exception that a step raised, if its class is not imported in this process.

    It has the exception's message, and those of its attributes that are values.

    Attributes:
        type_name: The module and name of the exception's class.
    """

    type_name: str = ""


class TryAgain(RemoorError):
    """Another supervisor is about to serve this. Clients ask again by themselves."""


def error(code: str, message: str) -> RemoorError:
    """The exception for a code that came over the wire."""
    return (TurnError if code in TURN_CODES else RemoorError)(code, message)


def missing_extra(feature: str, extra: str) -> RemoorError:
    return RemoorError(
        "unavailable",
        f"{feature} needs the {extra!r} extra: run pip install 'remoor[{extra}]'"
        f" (in a clone, pip install '.[{extra}]')",
    )
