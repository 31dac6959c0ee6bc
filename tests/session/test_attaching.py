"""Stale messages about a connection, an incarnation, a store, a name or a takeover."""

import pytest

from remoor.actors import messages as m
from remoor.actors import storage
from remoor.actors.effects import Tell
from remoor.protocol import client as c
from remoor.protocol.values import NONE, pack, unpack
from tests.session.rig import ANN, ANN_AGAIN, BOB, Rig, code, facts, opened


def with_namesake(**options):
    """`rig.first` is of a session that has closed. Bob has made another under its key."""
    rig = opened(**options)
    rig.call(c.Close)
    rig.open(by=BOB)
    return rig


def title(rig):
    return unpack(rig.session.settings.report["title"])


def test_a_late_disconnect_does_not_undo_a_resume():
    rig = opened(on_disconnect="close")
    rig.resume(rig.first)
    rig.disconnect(ANN)
    assert (rig.session.lifecycle.phase, rig.session.attachments.owners) == ("awake", 1)


def test_a_late_request_from_an_old_connection_is_refused():
    rig = opened()
    rig.resume(rig.first)
    assert code(rig.submit("t", by=ANN)) == "not_found"
    assert code(rig.submit("t", by=ANN_AGAIN)) == "Done"


def test_a_late_attach_does_not_displace_a_newer_one():
    rig = opened(on_disconnect="close")
    rig.resume(rig.first, id=rig.first.id + 2)
    assert code(rig.resume(rig.first, id=rig.first.id + 1, by=ANN)) == "unavailable"
    rig.disconnect(ANN)
    assert rig.session.lifecycle.phase == "awake"


def test_detaching_one_handle_leaves_the_queued_reload_of_another():
    rig = opened()
    rig.request(c.Open, 2, "key")
    rig.run()
    rig.call(c.Reconfigure, if_busy="queue")
    rig.request(c.Detach, 2)
    assert rig.session.reloads.queue


@pytest.mark.parametrize("store", ["store", "another"])
def test_a_handle_does_not_resume_on_a_namesake(store):
    rig = with_namesake()
    assert code(rig.resume(rig.first, store=store)) == "not_found"


def test_a_cursor_of_a_namesake_gives_a_gap():
    rig = with_namesake()
    rig.run(by=BOB)
    rig.call(c.Read, f"{rig.first.incarnation}.1", 1000, by=BOB)
    kinds = [entry.kind for events in rig.sent(c.Events, BOB) for entry in events.entries]
    assert kinds == ["gap", "turn_started"]


def test_the_stored_log_of_a_namesake_is_not_given_to_a_reader():
    rig = with_namesake(durable=True)
    rig.call(c.Read, "start", 1000, by=BOB, id=7)
    query = storage.ReadLog("default", rig.first.incarnation, 1, 1000)
    rig.tell(storage.Found(query, [c.Entry(1, 1, "output", None, NONE)]))
    assert not rig.sent(c.Events, BOB)


def test_a_parent_is_not_told_that_its_child_has_gone_by_a_namesake_of_it():
    rig = opened()
    rig.tell(m.Adopt("child", "new"))
    rig.tell(m.ChildGone(rig.session.identity.id, "child", "old"))
    assert "child" in rig.session.family.children


def test_a_closing_parent_spares_a_namesake_of_its_child():
    rig = with_namesake()
    rig.tell(m.ParentClosed("parent", "id", rig.first.incarnation))
    assert rig.session.lifecycle.phase == "awake"


def test_an_adoption_that_was_meant_for_a_namesake_lets_no_child_in():
    rig = Rig()
    rig.open(parent="parent")
    rig.tell(m.Adopted("namesake", ["id"], "parent"))
    assert rig.session.lifecycle.phase == "creating"
    rig.tell(m.Adopted(rig.session.identity.id, ["id"], "parent"))
    assert rig.session.lifecycle.phase == "awake"


def test_a_closed_session_is_not_recreated_under_the_same_store():
    rig = opened()
    rig.call(c.Close)
    assert code(rig.resume(rig.first, facts=facts(1, "a"))) == "not_found"
    assert rig.session.lifecycle.phase == "absent"


def test_a_recreated_session_that_has_closed_is_not_recreated_again():
    rig = opened()
    rig.call(c.Close)
    assert code(rig.resume(rig.first, store="gone", facts=facts(1, "a"), by=BOB)) == "Opened"
    rig.call(c.Close, by=BOB)
    assert code(rig.resume(rig.first, store="gone", facts=facts(1, "a"))) == "not_found"


def recreated(version, takeover_count=0):
    """Bob has brought a session back from another store."""
    rig = Rig()
    rig.first = c.Opened(1, 1, "key", "old", "old", True, 0, takeover_count, None, None)
    rig.resume(rig.first, store="gone", facts=facts(version, "Bob's"), by=BOB)
    return rig


@pytest.mark.parametrize(("version", "kept"), [(4, "Bob's"), (6, "Ann's")])
def test_of_owners_that_return_to_a_new_epoch_the_newest_facts_win(version, kept):
    rig = recreated(5)
    rig.resume(rig.first, store="gone", facts=facts(version, "Ann's"))
    assert title(rig) == kept


def test_facts_from_an_old_epoch_do_not_undo_a_change_in_this_one():
    rig = recreated(5)
    rig.call(c.Report, {"title": pack("new")}, by=BOB)
    rig.resume(rig.first, store="gone", facts=facts(9, "Ann's"))
    assert title(rig) == "new"


def test_a_takeover_detaches_the_other_owners():
    rig = opened()
    rig.open(takeover=True, by=BOB)
    assert [detached.code for detached in rig.sent(c.Detached)] == ["superseded"]


def test_a_handle_that_is_attached_can_take_its_own_session_over():
    rig = opened(on_disconnect="close")
    assert code(rig.open(takeover=True)) == "Opened"
    assert (rig.session.lifecycle.phase, rig.session.attachments.owners) == ("awake", 1)


def test_an_owner_that_was_ousted_while_away_cannot_resume():
    rig = opened()
    rig.disconnect()
    rig.open(takeover=True, by=BOB)
    assert code(rig.resume(rig.first)) == "superseded"


def test_an_ousted_owner_asserts_nothing_to_a_new_epoch():
    rig = recreated(5, takeover_count=1)
    rig.first.takeover_count = 0
    assert code(rig.resume(rig.first, store="gone", facts=facts(9, "Ann's"))) == "superseded"
    assert title(rig) == "Bob's"


def test_a_takeover_holds_even_if_the_ousted_owner_recreates_the_session():
    rig = recreated(5)
    rig.first.takeover_count = 1
    rig.resume(rig.first, store="gone", facts=facts(5, "Ann's"))
    assert [detached.code for detached in rig.sent(c.Detached, BOB)] == ["superseded"]


def test_a_handle_does_not_resume_through_a_name_that_has_left_and_come_back():
    rig = opened(name="tab")
    rig.disconnect()
    rig.tell(m.NameMoved("tab", rig.first.name_version, "session_rebound"))
    rig.request(c.Bind, "tab", "key", by=BOB)
    assert rig.resume(rig.first, name="tab", name_version=rig.first.name_version) is None
    assert any(isinstance(tell.message, m.Call) for tell in rig.made(Tell)), "the directory refuses"


def test_late_news_of_a_move_spares_the_name_and_the_handles_of_a_later_bind():
    rig = opened(name="tab")
    rig.tell(m.NameMoved("tab", "earlier.0", "session_rebound"))
    assert "tab" in rig.session.settings.names and not rig.sent(c.Detached)


def test_a_queued_reload_is_dropped_when_its_name_moves():
    rig = opened(name="tab")
    rig.run()
    rig.call(c.Reconfigure, if_busy="queue")
    rig.tell(m.NameMoved("tab", rig.first.name_version, "session_rebound"))
    rig.end()
    assert [detached.code for detached in rig.sent(c.Detached)] == ["session_rebound"]
    assert rig.session.agent.phase == "ready"
