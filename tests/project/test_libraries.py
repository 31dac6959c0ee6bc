"""What we rely on in pykka and msgspec, beyond their documented interfaces."""

from unittest.mock import Mock

import msgspec
import pykka
import pytest

from remoor.actors.runtime import MAILBOX_BUDGET, Actor, Dispatcher


class Recorder(Actor):
    def __init__(self, dispatcher, seen):
        super().__init__(dispatcher)
        self.seen = seen

    def on_receive(self, message):
        if message == "raise":
            raise ValueError("boom")
        self.seen.append(message)

    def on_failure(self, kind, error, traceback):
        self.seen.append(f"failed: {error}")


@pytest.fixture
def dispatcher():
    return Dispatcher(Mock())


def test_a_pykka_ref_reaches_an_actor_that_has_no_thread_and_is_in_no_registry(dispatcher):
    actor = Recorder(dispatcher, seen := [])
    actor.actor_ref.tell("hello")
    assert seen == []
    dispatcher.run()
    assert seen == ["hello"]
    assert pykka.ActorRegistry.get_all() == []
    actor.retire()
    with pytest.raises(pykka.ActorDeadError):
        actor.actor_ref.tell("late")


def test_an_ask_is_refused_since_it_would_block_the_loop(dispatcher):
    with pytest.raises(TypeError, match="tell"):
        Recorder(dispatcher, []).actor_ref.ask("anyone?")


def test_a_failure_costs_one_message(dispatcher):
    actor = Recorder(dispatcher, seen := [])
    for message in ("before", "raise", "after"):
        actor.tell(message)
    dispatcher.run()
    assert seen == ["before", "failed: boom", "after"]


def test_a_flooded_mailbox_lets_the_next_actor_in_after_its_budget(dispatcher):
    seen = []
    flooded, quiet = Recorder(dispatcher, seen), Recorder(dispatcher, seen)
    for number in range(10 * MAILBOX_BUDGET):
        flooded.tell(number)
    quiet.tell("quiet")
    dispatcher.run()
    assert seen.index("quiet") == MAILBOX_BUDGET


def test_msgspec_raises_recursion_error_on_deep_input_even_when_it_only_skips():
    with pytest.raises(RecursionError):
        msgspec.msgpack.decode(b"\x91" * 1_000_000 + b"\xc0", type=msgspec.Raw)


def test_an_array_like_struct_can_grow_at_its_end():
    class Old(msgspec.Struct, array_like=True):
        first: int

    class New(Old):
        second: int = 2

    assert msgspec.msgpack.decode(msgspec.msgpack.encode(New(1, 5)), type=Old) == Old(1)
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(Old(1)), type=New) == New(1, 2)
