"""Each fence of docs/architecture.md, removed in each place where it is made or checked.

A row is: the file, a fragment of it, what replaces that, what the guard is, and the catcher.
"""

from tests.mutants.mutant import Mutant

ARRIVAL, BINDINGS, FACTS, FAMILY, MACHINE, NAMES, READERS, TURNS, WORK = (
    f"actors/session/{name}.py"
    for name in "arrival bindings facts family machine names readers turns work".split()  # noqa: SIM905
)
FRONTEND, POINTING = "supervisor/frontend.py", "supervisor/store/pointing.py"
HANDLE, HOST = "remoor/_client/handle.py", "remoor/_worker/host.py"

# fmt: off
FENCES = {
    "epoch": [
        (FRONTEND, "self.epoch = world.new_id()", "self.epoch = 'same'", "it changes",
         "supervisor::each_start_with_no_store_has_a_new_epoch_and_a_new_store_id"),
        (HANDLE, "welcome.epoch != self._epoch", "False", "a new one gets the facts",
         "client::an_idle_owner_asserts_its_facts_to_a_new_epoch"),
        (HANDLE, "welcome.epoch != self._epoch", "True", "the same one gets none",
         "client::a_reconnect_to_the_same_epoch_asserts_nothing"),
        (FACTS, "facts.version > s.version", "s.version", "only newer facts count",
         "attaching::of_owners_that_return_to_a_new_epoch_the_newest_facts_win"),
        (FACTS, " == s.inherited", "", "its own changes stand",
         "attaching::facts_from_an_old_epoch_do_not_undo_a_change_in_this_one"),
    ],
    "store id": [
        ("remoor/_embed/tenure.py", "NoStore(random_id())", "NoStore('same')", "it changes",
         "supervisor::each_start_with_no_store_has_a_new_epoch_and_a_new_store_id"),
        ("remoor/_client/pending.py", "self.reached not in (None, store)", "False",
         "no retry on another",
         "client::a_submit_is_retried_only_on_the_store_that_may_have_seen_it"),
        ("remoor/_client/reader.py", "self._store not in (None, store)", "False",
         "turns end with it",
         "client::a_turn_is_not_looked_for_in_another_store"),
        (ARRIVAL, "resume.store == s.world.store", "False", "closed stays closed",
         "attaching::a_closed_session_is_not_recreated_under_the_same_store"),
        (ARRIVAL, "resume.origin in s.world.ended", "False", "recreated once",
         "attaching::a_recreated_session_that_has_closed_is_not_recreated_again"),
    ],
    "connection and handle numbers": [
        (BINDINGS, "binding.peer.connection == peer.connection", "True", "a late disconnect",
         "attaching::a_late_disconnect_does_not_undo_a_resume"),
        (BINDINGS, "earlier.rank > rank", "False", "a late attach",
         "attaching::a_late_attach_does_not_displace_a_newer_one"),
        (BINDINGS, "not _came_through(switch.asker, binding)", "False", "another handle's reload",
         "attaching::detaching_one_handle_leaves_the_queued_reload_of_another"),
        (FRONTEND, "isinstance(effect.message, c.Opened)", "False", "attached after its death",
         "supervisor::a_connection_that_dies_while_it_attaches_owns_nothing"),
        (FRONTEND, "earlier.tell(Disconnected(self.peer, message.handle))", "pass",
         "a number used again",
         "supervisor::a_handle_number_that_is_used_again_lets_its_first_session_go"),
        (FRONTEND, "if self.handles.get(message.handle, actor) is not actor", "if False",
         "a late detach",
         "supervisor::a_late_detach_spares_the_session_that_now_has_the_handle_number"),
        (FRONTEND, "earlier._outdated = True", "pass", "an open after its own retry",
         "tests/simulation/test_regressions.py::test_a_late_open_does_not_bring_a_closed_session_back"),
        ("remoor/_client/connection.py", "message.handle not in self.handles", "False",
         "an abandoned open",
         "client::an_attach_that_nobody_waits_for_any_more_is_undone"),
    ],
    "incarnation": [
        (BINDINGS, "resume.incarnation != s.id", "False", "of a handle",
         "attaching::a_handle_does_not_resume_on_a_namesake"),
        (BINDINGS, "resume.origin != s.origin", "False", "of a handle from another store",
         "attaching::a_handle_does_not_resume_on_a_namesake"),
        (READERS, "incarnation == s.id", "True", "of a cursor",
         "attaching::a_cursor_of_a_namesake_gives_a_gap"),
        (READERS, "query.id != s.id", "False", "of a stored log",
         "attaching::the_stored_log_of_a_namesake_is_not_given_to_a_reader"),
        (FAMILY, "s.children[m.key].id == m.id", "True", "of a child, in its parent",
         "attaching::a_parent_is_not_told_that_its_child_has_gone_by_a_namesake_of_it"),
        (FAMILY, "s.exists and m.child == s.id", "s.exists", "of a child, in the child",
         "attaching::a_closing_parent_spares_a_namesake_of_its_child"),
        (FAMILY, "if m.child == s.id", "if True", "of a child that asked to leave",
         "attaching::a_closing_child_is_not_let_go_by_a_word_that_was_meant_for_a_namesake"),
        (ARRIVAL, "m.child != s.id", "False", "of an adoption",
         "attaching::an_adoption_that_was_meant_for_a_namesake_lets_no_child_in"),
        ("supervisor/store/writing.py", "AND id IN (?, '')", "AND ? NOT NULL", "of an erasure",
         "store::erasing_an_incarnation_spares_its_namesake"),
        ("supervisor/store/database.py", "is_bind(query) and", "False and", "of a late bind",
         "store::a_bind_that_its_own_sessions_erasure_overtook_moves_no_name"),
        ("supervisor/store/memory.py", "is_bind(query) and", "False and", "the same, with no store",
         "store::a_bind_that_its_own_sessions_erasure_overtook_moves_no_name"),
        ("remoor/web/_calls.py", '{"*", incarnation} &', "", "of an HTTP request",
         "tests/web/test_rest.py::test_if_match_keeps_every_route_off_a_namesake"),
    ],
    "name stamp": [
        (POINTING, "int(moves) + 1", "int(moves)", "it changes",
         "store::a_name_that_leaves_and_comes_back_has_a_new_stamp"),
        (POINTING, "before.key != query.expect", "False", "expect=",
         "store::a_name_moves_only_from_where_it_is_expected"),
        (POINTING, "if taken or", "if", "a new name is claimed once",
         "store::only_the_first_of_two_new_sessions_gets_a_name"),
        (ARRIVAL, 's.names.get(m.name, "") != m.stamp', "m.name not in s.names", "of a resume",
         "attaching::a_handle_does_not_resume_through_a_name_that_has_left_and_come_back"),
        (NAMES, "(b.name, b.stamp) == (m.name, m.stamp)", "b.name == m.name",
         "of the handles that a move detaches",
         "attaching::late_news_of_a_move_spares_the_name_and_the_handles_of_a_later_bind"),
        (NAMES, "\n    if s.names.get(m.name) == m.stamp", "\n    if m.name in s.names",
         "of the name that a move takes",
         "attaching::late_news_of_a_move_spares_the_name_and_the_handles_of_a_later_bind"),
        (BINDINGS, "not _came_through(switch.asker, binding)", "True", "of a queued reload",
         "attaching::a_queued_reload_is_dropped_when_its_name_moves"),
        ("actors/directory.py", "actor.tell(moved)", "pass", "the old session is told",
         "supervisor::a_request_behind_the_reply_to_a_bind_misses_the_names_old_session"),
    ],
    "reign": [
        (BINDINGS, "dismiss(s, binding, superseded(s))", "pass", "owners are ousted",
         "attaching::a_takeover_detaches_the_other_owners"),
        (BINDINGS, "reign < s.reign", "False", "of a resume",
         "attaching::an_owner_that_was_ousted_while_away_cannot_resume"),
        (BINDINGS, "resume.reign >= s.reign", "True", "of asserted facts",
         "attaching::an_ousted_owner_asserts_nothing_to_a_new_epoch"),
        (BINDINGS, "resume.reign > s.reign", "False", "across stores",
         "attaching::a_takeover_holds_even_if_the_ousted_owner_recreates_the_session"),
    ],
    "agent generation and signal number": [
        ("actors/session/agent.py", "s.generation += 1", "pass", "it changes",
         "signals::output_of_a_replaced_agent_is_dropped"),
        (MACHINE, "signal.agent != current.id", "False", "of a signal",
         "signals::output_of_a_replaced_agent_is_dropped"),
        (MACHINE, "s.agent.id == msg.agent", "True", "of a loss",
         "signals::the_loss_of_a_replaced_agent_does_not_end_the_turn_of_the_new_one"),
        (MACHINE, 'current.phase == "killed"', "False", "a killed agent",
         "signals::a_killed_agent_saves_nothing"),
        (MACHINE, "signal.n != current.heard + 1", "signal.n > current.heard + 1", "a repeat",
         "signals::signals_count_once_and_in_order"),
        (MACHINE, "signal.n != current.heard + 1", "signal.n <= current.heard", "a skip",
         "signals::signals_count_once_and_in_order"),
        (WORK, "s.agent.id != switch.agent", "False", "of a reconfigure",
         "signals::a_config_changes_only_when_an_agent_has_started_with_it"),
        ("remoor/_worker/outbox.py", "self._unsent and not self.closed", "self._unsent",
         "an abandoned agent",
         "worker::nothing_of_an_abandoned_agent_gets_out"),
    ],
    "request, turn and question ids": [
        (TURNS, "known or _accept", "_accept", "a submit",
         "retries::a_retried_submit_does_not_run_again"),
        (TURNS, "known.digest != digest", "False", "a submit with another input",
         "retries::a_turn_id_with_another_input_is_a_conflict"),
        ("actors/session/requests.py", "memos.at_hand(s, memos.of_turn(turn))", "True",
         "a submit, after a restart",
         "retries::a_submit_that_is_retried_after_a_restart_is_looked_up_in_the_store"),
        (MACHINE, "query is s.asking", "True", "a query of the store",
         "retries::the_answer_to_an_earlier_query_is_not_taken_for_that_to_this_one"),
        (TURNS, "call not in s.memos", "True", "a cancel",
         "retries::a_retried_cancel_spares_a_later_turn"),
        (TURNS, "s.turn.id == m.turn", "True", "the turn of a cancel",
         "retries::a_late_cancel_of_one_turn_spares_the_next"),
        (WORK, "s.memos.get(memos.of_call(call))", "None", "a finished reconfigure",
         "retries::a_retried_reconfigure_does_not_undo_a_later_one"),
        (WORK, "switch.call == call", "False", "a reconfigure under way",
         "retries::a_reload_that_is_retried_under_way_starts_one_agent"),
        (FACTS, "m.id > s.reporters.get(client, -1)", "True", "a report",
         "retries::a_retried_report_does_not_undo_a_later_one"),
        (BINDINGS, "call not in s.memos", "True", "a takeover",
         "retries::a_retried_takeover_does_not_oust_a_later_owner"),
        ("supervisor/store/memory.py", ".get(query.call)", ".get(None)", "a bind, with no store",
         "store::a_retried_bind_does_not_undo_a_later_one"),
        ("supervisor/store/database.py", "return _pointed(first[0][0])._replace(now=before)",
         "return point(query, before)", "a bind, with a store",
         "store::a_retried_bind_does_not_undo_a_later_one"),
        ("actors/session/questions.py", "memo.data == call_of(asker).encode()", "True",
         "a second answer",
         "retries::the_first_answer_wins_and_its_retry_is_no_conflict"),
        ("actors/session/questions.py", "if question := s.questions.get(m.question)",
         "m.question = next(iter(s.questions))\n    if question := s.questions[m.question]",
         "the question of an answer",
         "retries::a_late_answer_does_not_settle_the_next_question"),
        ("actors/session/agent.py", "(s.turn and s.turn.id == m.turn)", "True",
         "the turn of an output",
         "signals::no_output_follows_the_end_of_its_turn"),
        ("actors/session/agent.py", "if s.turn and s.turn.id == m.turn", "if s.turn",
         "the turn of an end",
         "signals::the_end_of_an_earlier_turn_does_not_end_the_running_one"),
        (TURNS, "steer and steer.steers == s.turn.id", "steer", "the turn that takes a steer",
         "signals::a_turn_cannot_take_what_was_not_offered_to_it"),
        (HOST, "command.seq > self._last_run", "True", "a run, in the worker",
         "worker::a_turn_that_a_successor_sends_again_does_not_run_again"),
        (HOST, "w.Interrupt() if turn and turn.id == command.turn", "w.Interrupt() if turn",
         "an interrupt, in the worker",
         "worker::a_late_interrupt_spares_the_next_turn"),
        (HOST, "w.Steer() if turn and turn.id == command.turn", "w.Steer() if turn",
         "a steer, in the worker",
         "worker::a_late_steer_is_not_offered_to_the_next_turn"),
    ],
    "writer number": [
        ("supervisor/store/sqlite.py", "latest > self._fence", "False", "on SQLite",
         "store::a_writer_that_was_replaced_cannot_commit_to_sqlite"),
        ("supervisor/store/postgres.py", "id = ? AND expires > clock_timestamp()", "id = ?",
         "on PostgreSQL",
         "store::a_node_whose_lease_has_run_out_cannot_commit_to_postgresql"),
    ],
    "timer": [
        ("actors/session/expiry.py", "when <= s.now", "True", "a stale one does nothing",
         "deadline::a_timer_that_rings_during_a_turn_changes_nothing_and_the_orphan_is_still_reaped"),
        ("actors/session/actor.py", "type(message) is Due", "False", "it is armed again",
         "supervisor::a_timer_that_finds_nothing_to_do_is_armed_again"),
    ],
}
# fmt: on


def fences():
    return [
        Mutant(fence, name, path, old, new, _test(catcher))
        for fence, rows in FENCES.items()
        for path, old, new, name, catcher in rows
    ]


def _test(catcher):
    """`file::name` is short for a test in tests/session."""
    if catcher.startswith("tests/"):
        return catcher
    return "tests/session/test_{}.py::test_{}".format(*catcher.split("::"))
