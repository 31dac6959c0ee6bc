"""`Grant`: who a connection is, and what it may do."""

from collections.abc import Sequence
from dataclasses import dataclass

from remoor.protocol.errors import RemoorError
from remoor.protocol.values import MAX_KEY_CHARS, check_text

MAX_PREFIX_CHARS = 200
"""A prefix must leave room in a key for the part that is made up."""


@dataclass(frozen=True, slots=True)
class Grant:
    """Who a connection is, and what it may do. An `auth` function or dict gives one for a token.

        def auth(token):
            name = look_up(token)
            return name and remoor.Grant("acme", user=name, prefix=f"{name}/", answer=False)

    Attributes:
        tenant: The tenant whose sessions the connection sees. It sees no others.
        readonly: If true, it can only view sessions, and any call that writes is `forbidden`.
        configure: If false, setting a session's config is `forbidden`.
        user: Who acts. Turns, events and schedules record it, and agents see it as `turn.user`.
        prefix: Keys and names that do not start with this look missing, and creating one is
            `forbidden`. It may not end in a letter or a digit, since "ann" would admit "anna".
        agents: The names of the agents whose sessions it may create or submit to. None is all.
        answer: If false, answering a question is `forbidden`.
        errors: If false, it sees a fixed text and a reference to the supervisor's log in place of
            an exception's message.

    Raises:
        RemoorError: `invalid` for a bad field.
    """

    tenant: str
    readonly: bool = False
    configure: bool = True
    user: str | None = None
    prefix: str = ""
    agents: Sequence[str] | None = None
    answer: bool = True
    errors: bool = True

    def __post_init__(self) -> None:
        check_text("a tenant", self.tenant)
        if self.user is not None:
            check_text("a user", self.user)
        if self.prefix != "":
            _check_prefix(self.prefix)
        if self.agents is not None:
            object.__setattr__(self, "agents", _agent_names(self.agents))
        for name in ("answer", "errors"):  # The text "false" would otherwise count as true.
            if not isinstance(value := getattr(self, name), bool):
                raise RemoorError("invalid", f"{name} must be True or False, not {value!r:.80}")


def made_up_key(unique: str, prefix: str, parent: str | None) -> str:
    """The key of a new session for which the client gave none, ending in `unique`.

    A child's starts with its parent's, so the same grants reach both. The two are not joined with
    "/" or ":", or the children of a session "ann" would fall inside the prefix "ann/" or "ann:".
    """
    if parent is None:
        return prefix + unique
    return f"{parent[: MAX_KEY_CHARS - len(unique) - 1]}~{unique}"


def _check_prefix(prefix: str) -> None:
    check_text("a prefix that is not empty", prefix)
    if len(prefix) > MAX_PREFIX_CHARS:
        raise RemoorError("invalid", f"a prefix has at most {MAX_PREFIX_CHARS} characters")
    if prefix[-1].isalnum():
        raise RemoorError(
            "invalid",
            f"the prefix {prefix!r} ends in a letter or a digit, so it would also admit"
            f" {prefix + 'x/'!r}; end it with a separator, as in {prefix + '/'!r}",
        )


def _agent_names(agents: object) -> tuple[str, ...]:
    """Return the names in a form in which equal grants are equal, and can be hashed."""
    if not isinstance(agents, list | tuple | set | frozenset):
        raise RemoorError("invalid", f"agents must be a list of names, not {agents!r:.80}")
    for name in agents:
        check_text("an agent's name", name)
    return tuple(sorted(set(agents)))
