"""What a grant may ask for. `visibility.py` has what it may see of the answers.

Every decision is made here, from the request's `Traits`. The front-end calls `authorise` for each
request, before any actor sees it. Four things are known only later, so whoever learns them asks
again: which agent a session has, which key a name points to, which session asked a question, and
whether a returning owner's copy would replace a config.

A refusal depends only on the grant and the request, never on whether a session outside the prefix
exists. That is why such a session cannot be told from a missing one.
"""

from functools import reduce

from msgspec.structs import replace

from remoor.actors.effects import no_session
from remoor.protocol import client as c
from remoor.protocol.errors import RemoorError
from remoor.protocol.grant import Grant
from remoor.protocol.values import EMPTY


def authorise(request: c.Request, grant: Grant) -> bool:
    """Raise if `grant` does not allow `request`, and otherwise narrow the request to the grant.

    Return False if the request is only about keys outside the prefix, and so finds nothing.
    """
    traits = request.traits
    if grant.readonly and request.needs_write_access():
        raise _forbidden("is read-only; open sessions with role='viewer'")
    if traits.from_node:
        raise RemoorError("forbidden", f"only a node may send {type(request).__name__.lower()}")
    if traits.answers and not grant.answer:
        raise _forbidden("may not answer questions")
    if traits.config and not grant.configure and getattr(request, traits.config) is not None:
        raise _forbidden("may not set a config")
    if type(request) is c.Open and request.resume and request.resume.facts:
        request.resume.facts = _may_recreate(request.resume.facts, request.role, grant)
    return not grant.prefix or _confine(request, grant)


def reaches(grant: Grant, key: str) -> bool:
    """Whether a key or a name is inside the grant's prefix."""
    return key.startswith(grant.prefix)


def may_answer(grant: Grant) -> bool:
    return grant.answer and not grant.readonly


def may_use(grant: Grant, agent: str) -> bool:
    return grant.agents is None or agent in grant.agents


def check_agent(grant: Grant, agent: str) -> None:
    """Raise `forbidden` unless the grant may create, or give work to, a session of this agent."""
    if not may_use(grant, agent):
        permitted = ", ".join(map(repr, grant.agents or ())) or "none"
        raise _forbidden(f"may not use the agent {agent!r}; it may use {permitted}")


def name_is_taken(name: str) -> RemoorError:
    """For a name inside the prefix that points outside it. This does not say where it points."""
    return _forbidden(f"may not use the name {name!r}; choose another")


def not_bound(name: str) -> RemoorError:
    why = f"the name {name!r} is not bound; bind it, or open it to create"
    return RemoorError("not_found", why)


def unexpected_target(name: str, expect: str | None) -> RemoorError:
    return RemoorError("conflict", f"the name {name!r} does not point to {expect!r}")


def _confine(request: c.Request, grant: Grant) -> bool:
    traits = request.traits
    if not (traits.keys or traits.names or traits.listing or isinstance(request, c.HandleRequest)):
        # A handle was checked when it was opened. Any other request must say what it reaches.
        raise _forbidden(f"has a prefix, and may not send {type(request).__name__.lower()}")
    for field in (*request.may_create(), *traits.names, *traits.keys):
        value = reduce(lambda part, name: part and getattr(part, name), field.split("."), request)
        if isinstance(value, str) and not reaches(grant, value):
            raise _outside(request, field, value, grant)
    if traits.listing:
        asked: str = getattr(request, traits.listing)
        if grant.prefix.startswith(asked):
            setattr(request, traits.listing, grant.prefix)
        return reaches(grant, getattr(request, traits.listing))
    return True


def _outside(request: c.Request, field: str, value: str, grant: Grant) -> RemoorError:
    """The refusal for a key or a name outside the prefix: what a missing one would get."""
    if field in request.may_create():
        return _forbidden(f"may only create keys and names that start with {grant.prefix!r}")
    if field in request.traits.keys:
        return no_session(value)
    expect = getattr(request, "expect", None)
    return unexpected_target(value, expect) if expect else not_bound(value)


def _may_recreate(facts: c.Facts, role: c.Role, grant: Grant) -> c.Facts | None:
    """As much of an owner's copy of its session as the grant could have made itself.

    With None, the handle waits like a viewer's for an owner who may recreate the session.
    """
    if role != "owner" or not (grant.configure or facts.config == EMPTY):
        return None
    return within_prefix(facts, grant) if grant.prefix else facts


def within_prefix(facts: c.Facts, grant: Grant) -> c.Facts:
    names = {name: version for name, version in facts.names.items() if reaches(grant, name)}
    parent = facts.parent if facts.parent and reaches(grant, facts.parent) else None
    return replace(facts, names=names, parent=parent)


def _forbidden(why: str) -> RemoorError:
    return RemoorError("forbidden", f"this token {why}")
