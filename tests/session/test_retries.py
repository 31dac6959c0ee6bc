"""A request that comes twice, or late, acts once and on what it was aimed at."""

from remoor.actors import storage
from remoor.protocol import client as c
from remoor.protocol import worker as w
from remoor.protocol.values import NONE, pack, unpack
from tests.session.rig import ANN_AGAIN, BOB, code, opened


def test_a_retried_submit_does_not_run_again():
    rig = opened()
    rig.run(id=7)
    rig.end()
    assert code(rig.submit("t", id=7)) == "Done"
    assert len(rig.made(w.Run)) == 1


def test_a_turn_id_with_another_input_is_a_conflict():
    rig = opened()
    rig.run()
    assert code(rig.submit("t", "other input")) == "conflict"


def retried_after_a_restart():
    rig = opened(durable=True)
    rig.run(id=7)
    rig.end()
    rig.restart()
    rig.resume(rig.first)
    rig.submit("t", id=7, by=ANN_AGAIN)
    return rig


def test_a_submit_that_is_retried_after_a_restart_is_looked_up_in_the_store():
    rig = retried_after_a_restart()
    (query,) = rig.made(storage.LoadOutcome)
    (turn,) = [turn for write in rig.made(storage.Write) for turn in write.turns]
    assert query.key == f"turn:{turn.id}"
    rig.tell(storage.Found(query, turn))
    assert code(rig.sent(c.Reply, ANN_AGAIN)[-1]) == "Done" and not rig.session.has_work


def test_the_answer_to_an_earlier_query_is_not_taken_for_that_to_this_one():
    rig = retried_after_a_restart()
    (query,) = rig.made(storage.LoadOutcome)
    rig.tell(storage.Found(storage.LoadOutcome("namesake", query.key), None))
    assert not rig.session.has_work


def test_a_retried_cancel_spares_a_later_turn():
    rig = opened()
    rig.call(c.Cancel, id=7)
    rig.run()
    rig.call(c.Cancel, id=7)
    assert not rig.made(w.Interrupt)


def test_a_late_cancel_of_one_turn_spares_the_next():
    rig = opened()
    rig.run("first")
    rig.end()
    rig.run("second")
    rig.call(c.Cancel, "first")
    assert not rig.made(w.Interrupt)


def test_a_retried_reconfigure_does_not_undo_a_later_one():
    rig = opened()
    rig.reload("first", id=7)
    rig.reload("second")
    rig.call(c.Reconfigure, pack("first"), id=7)
    assert (unpack(rig.session.settings.config), rig.session.reloads.queue) == ("second", [])


def test_a_reload_that_is_retried_under_way_starts_one_agent():
    rig = opened()
    rig.call(c.Reconfigure, id=7)
    rig.reload(id=7)
    assert len(rig.logged("reloaded")) == 1 and not rig.made(w.Stop)


def test_a_retried_report_does_not_undo_a_later_one():
    rig = opened()
    for id in (7, 8, 7):
        rig.call(c.Report, {"title": pack(id)}, id=id)
    assert unpack(rig.session.settings.report["title"]) == 8


def test_a_retried_takeover_does_not_oust_a_later_owner():
    rig = opened()
    rig.open(takeover=True, id=7)
    rig.open(takeover=True, by=BOB)
    assert code(rig.open(takeover=True, id=7, by=ANN_AGAIN)) == "superseded"
    assert not rig.sent(c.Detached, BOB)


def test_the_first_answer_wins_and_its_retry_is_no_conflict():
    rig = opened()
    rig.run()
    rig.signal(w.Asked, "q", NONE, None)
    replies = [code(rig.call(c.Answer, "q", pack(id), id=id)) for id in (7, 8, 7)]
    assert replies == ["Done", "conflict", "Done"]
    assert [unpack(settle.answer) for settle in rig.made(w.Settle)] == [7]


def test_a_late_answer_does_not_settle_the_next_question():
    rig = opened()
    rig.run()
    rig.signal(w.Asked, "first", NONE, 1)
    rig.run_until(1)
    rig.signal(w.Asked, "second", NONE, None)
    assert code(rig.call(c.Answer, "first", NONE)) == "conflict"
    assert list(rig.session.questions.open) == ["second"]
