"""The table that says which function handles each request that comes through a handle."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

from remoor.protocol.client import HandleRequest

Function = TypeVar("Function", bound=Callable[..., None])


class Handler(NamedTuple):
    part: str | None
    function: Callable[..., None]


HANDLERS: dict[type[HandleRequest], Handler] = {}


def handles(kind: type[HandleRequest], part: str | None = None) -> Callable[[Function], Function]:
    """Register a function as the handler of a kind of request.

    For a method of a part, `part` is that part's attribute on `Session`, and the method is called
    as `(self, step, binding, request)`. A rule that involves several parts leaves `part` out, and
    is called as `(session, step, binding, request)`.

    The request has passed the gate in `requests.py` by then. The handler sends the reply, or
    raises a `RemoorError` to refuse the request, which it must do before it changes anything.
    """

    def register(function: Function) -> Function:
        HANDLERS[kind] = Handler(part, function)
        return function

    return register
