"""`help()` explains every public member of the client's classes."""

import inspect

import pytest

import remoor
import remoor.blocking

ASYNC = [remoor.Client, remoor.Session, remoor.Turn]
BLOCKING = [getattr(remoor.blocking, name) for name in ("Client", "Session", "Turn", "Supervisor")]


@pytest.mark.parametrize("cls", ASYNC + BLOCKING, ids=str)
def test_every_public_member_has_a_docstring(cls):
    members = {name: member for name, member in vars(cls).items() if name[0] != "_"}
    assert [name for name, member in members.items() if not member.__doc__] == []


@pytest.mark.parametrize(
    "function", [remoor.connect, remoor.blocking.connect, remoor.Client.open, remoor.Session.submit]
)
def test_a_call_with_many_arguments_explains_each(function):
    names = set(inspect.signature(function).parameters) - {"self"}
    assert len(names) > 3
    assert [name for name in names if f" {name}: " not in function.__doc__] == []


@pytest.mark.parametrize("cls", [remoor.Event, remoor.SessionInfo, remoor.TurnInfo])
def test_every_field_is_explained(cls):
    assert [name for name in cls.__struct_fields__ if f" {name}: " not in cls.__doc__] == []
