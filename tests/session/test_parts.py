"""The parts work alone, an unused one takes no memory, and writes follow from what changed."""

import msgspec
import pytest

from remoor.actors import messages as m
from remoor.actors import storage
from remoor.actors.context import NodeContext
from remoor.actors.session.handlers import HANDLERS
from remoor.actors.session.parts.event_log import EventLog
from remoor.actors.session.parts.outcomes import Outcomes
from remoor.actors.session.parts.turn_queue import TurnQueue
from remoor.actors.session.record import Record
from remoor.actors.session.step import Identity, Step
from remoor.protocol import client as c
from remoor.protocol import worker as w
from remoor.protocol.values import NONE, pack
from tests.session.rig import ANN, POLICY, code, opened


def new_step():
    context = NodeContext(POLICY, "store", True, unix=lambda: 0)
    return Step(context, Identity("default", "key", "id"), now=0)


def submit(turns, step, id, if_busy="queue"):
    turns.accept(
        step, ANN, c.Submit(1, False, 1, id, pack(id), if_busy), b"digest", reloading=False
    )


def running_queue(step):
    turns = TurnQueue(EventLog(), Outcomes())
    submit(turns, step, "running")
    turns.take_next()
    turns.run(step, "agent")
    return turns


def test_interrupts_go_first_then_steers_then_the_rest_each_in_order_of_arrival():
    step = new_step()
    turns = running_queue(step)
    for id in ("queue 1", "steer 1", "interrupt 1", "steer 2", "queue 2", "interrupt 2"):
        submit(turns, step, id, if_busy=id.split()[0])
    assert [turn.id for turn in turns.queue] == [
        *("interrupt 1", "interrupt 2", "steer 1", "steer 2", "queue 1", "queue 2")
    ]


def test_an_interrupt_keeps_its_place_when_the_queue_is_stored_and_loaded():
    step, record = new_step(), Record("default", "key")
    turns = running_queue(step)
    submit(turns, step, "first", "interrupt")
    turns.save(record)
    loaded = TurnQueue(EventLog(), Outcomes())
    record = msgspec.msgpack.decode(msgspec.msgpack.encode(record), type=Record)
    loaded.load(step, record, step.write().inputs)
    submit(loaded, step, "second", "interrupt")
    assert [turn.id for turn in loaded.queue] == ["first", "second"]


def test_cancelling_a_steer_that_was_taken_names_the_turn_to_cancel():
    rig = opened()
    rig.run("the turn")
    rig.submit("hint", if_busy="steer")
    rig.signal(w.Took, "hint")
    refusal = rig.call(c.Cancel, "hint")
    assert code(refusal) == "conflict" and "'the turn'" in refusal.message
    assert not rig.made(w.Interrupt)


def test_a_session_keeps_only_the_optional_parts_that_hold_something():
    rig = opened()
    rig.run(window=10_000)
    rig.signal(w.Asked, "q", NONE, None)
    assert set(rig.session.optional_parts) == {"questions"}
    rig.end()
    rig.tell(m.Describe(1))
    assert not rig.session.optional_parts


def test_a_durable_turn_leaves_no_empty_part_behind():
    rig = opened()
    rig.submit("t")
    rig.signal(w.Started, 42, "worker", 3)
    assert rig.session.optional_parts
    rig.end()
    assert not rig.session.optional_parts


def rows(effects):
    return [effect.row for effect in effects if isinstance(effect, storage.Write) and effect.row]


def test_outputs_and_steps_that_change_nothing_write_no_record():
    rig = opened(durable=True)
    rig.run(window=10_000)
    rig.effects.clear()
    rig.emit()
    rig.tell(w.Beat(rig.session.agent.id))
    rig.call(c.Await, "t")
    rig.tell(m.Describe(1))
    assert len(rig.made(storage.Write)) == 1 and not rows(rig.effects)


def test_a_signal_that_logs_nothing_is_stored_as_received():
    """Otherwise a restart would wait for ever for a signal that the worker has dropped."""
    rig = opened(durable=True)
    rig.run()
    assert rows(rig.signal(w.Output, "an earlier turn", 1, NONE))
    rig.restart()
    assert rig.made(w.Allow)[-1].n == 2


def test_a_change_to_a_part_is_written_without_anyone_saying_so():
    rig = opened(durable=True)
    rig.session.agent.generation = 7
    (row,) = rows(rig.tell(m.ContextChanged()))
    assert msgspec.msgpack.decode(row.record)["generation"] == 7


@pytest.mark.parametrize("kind", c.REQUESTS, ids=lambda kind: kind.__name__)
def test_each_request_declares_its_traits_and_each_one_on_a_handle_has_a_handler(kind):
    assert "traits" in vars(kind)
    assert (kind in HANDLERS) == issubclass(kind, c.HandleRequest)
