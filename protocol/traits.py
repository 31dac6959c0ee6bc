"""What kind of request a request is.

Each request class in `client.py` declares its traits once. Authorisation, routing and the
session's gate all read them from there, so a new request cannot be forgotten in one of them.
"""

import msgspec


class Traits(msgspec.Struct, frozen=True, kw_only=True):
    writes: bool
    """The request changes something.

    It is refused to read-only tokens and to viewers, while its session closes, and while the store
    is failing.
    """

    wakes: bool = False
    """The request brings work, so it waits until a hibernated session is awake again."""

    once: bool = False
    """Acting on the request twice would do harm.

    The session records its outcome under `Request.outcome_key`, and answers a retry from that.
    """

    last_wins: bool = False
    """With `once`: a later request from the same client makes this one pointless.

    The session then records only each client's newest request id, so that frequent requests do not
    push other outcomes out of the table.
    """

    replies: bool = True
    """The supervisor answers the request. If not, it is never refused either."""

    keeps_waiting: bool = False
    """The client would ignore a refusal, and not ask again.

    So the request stays in line when those around it are refused because the store has failed.
    """

    values: tuple[str, ...] = ()
    """The fields that hold a packed value, which the front-end checks for size and depth."""

    keys: tuple[str, ...] = ()
    names: tuple[str, ...] = ()
    """The fields that hold a session's key, and a name. Each must be inside the grant's prefix.

    A dot reaches into a part, as in "fork.key". A request without a handle that declares no keys,
    names or listing is refused to every grant that has a prefix.
    """

    listing: str | None = None
    """The field that holds a prefix of keys, which is narrowed to the grant's."""

    config: str | None = None
    """The field that may hold a session's config. Setting it needs `Grant.configure`."""

    answers: bool = False
    """The request answers a question, which needs `Grant.answer`."""

    runs_agent: bool = False
    """The request gives the session's agent work, so that agent must be one of `Grant.agents`."""

    from_node: bool = False
    """Only another node of a cluster may send the request."""

    feature: str | None = None
    """The feature that added the request, if the first release did not have it."""

    field_features: dict[str, str] = {}
    """For each field that was added later than the request, the feature that added it.

    An older supervisor ignores fields that it does not know, and would act as if they had their
    defaults. So a request in which such a field has another value is never sent to one.
    """


def turn_key(turn: str) -> str:
    return f"turn:{turn}"


def question_key(question: str) -> str:
    return f"question:{question}"


def call_key(call_id: str) -> str:
    return f"call:{call_id}"
