"""Each fence of docs/architecture.md, removed in each place where it is made or checked.

A row is: the file, a fragment of it, what replaces that, what the guard is, and the catcher.
"""

from tests.mutants.mutant import Mutant

AGENT = "actors/session/parts/agent_slot.py"
ATTACHMENTS = "actors/session/parts/attachments.py"
FAMILY = "actors/session/parts/family.py"
OUTCOMES = "actors/session/parts/outcomes.py"
QUESTIONS = "actors/session/parts/questions.py"
QUEUE = "actors/session/parts/turn_queue.py"
READERS = "actors/session/parts/readers.py"
RELOADS = "actors/session/parts/reloads.py"
SETTINGS = "actors/session/parts/settings.py"
ATTACHING = "actors/session/rules/attaching.py"
OPENING = "actors/session/rules/opening.py"
RELATIVES = "actors/session/rules/relatives.py"
SIGNALS = "actors/session/rules/signals.py"
TURNS = "actors/session/rules/turns.py"
REQUESTS = "actors/session/requests.py"
FRONTEND = "supervisor/transport/frontend.py"
NAMES = "supervisor/store/names.py"
HANDLE = "remoor/_client/handle.py"
HOST = "remoor/_worker/host.py"

# fmt: off
FENCES = {
    "epoch": [
        (FRONTEND, "self.epoch = context.new_id()", "self.epoch = 'same'", "it changes",
         "supervisor::each_start_with_no_store_has_a_new_epoch_and_a_new_store_id"),
        (HANDLE, "welcome.epoch != self._epoch", "False", "a new one gets the facts",
         "client::an_idle_owner_asserts_its_facts_to_a_new_epoch"),
        (HANDLE, "welcome.epoch != self._epoch", "True", "the same one gets none",
         "client::a_reconnect_to_the_same_epoch_asserts_nothing"),
        (SETTINGS, "facts.version > self.version", "True", "only newer facts count",
         "attaching::of_owners_that_return_to_a_new_epoch_the_newest_facts_win"),
        (SETTINGS, "self.version == self.inherited_version", "True", "its own changes stand",
         "attaching::facts_from_an_old_epoch_do_not_undo_a_change_in_this_one"),
    ],
    "store id": [
        ("supervisor/lifecycle/server.py", "NoStore(random_id())", "NoStore('same')", "it changes",
         "supervisor::each_start_with_no_store_has_a_new_epoch_and_a_new_store_id"),
        ("remoor/_client/pending.py", "self.reached not in (None, store)", "False",
         "no retry on another",
         "client::a_submit_is_retried_only_on_the_store_that_may_have_seen_it"),
        ("remoor/_client/reader.py", "self._store not in (None, store)", "False",
         "turns end with it",
         "client::a_turn_is_not_looked_for_in_another_store"),
        (OPENING, "resume.store == step.context.store", "False", "closed stays closed",
         "attaching::a_closed_session_is_not_recreated_under_the_same_store"),
        (OPENING, "resume.origin in step.context.closed_origins", "False", "recreated once",
         "attaching::a_recreated_session_that_has_closed_is_not_recreated_again"),
    ],
    "connection and handle numbers": [
        (ATTACHMENTS, "binding.peer.connection == peer.connection", "True", "a late disconnect",
         "attaching::a_late_disconnect_does_not_undo_a_resume"),
        (ATTACHMENTS, "earlier.order > _order(call)", "False", "a late attach",
         "attaching::a_late_attach_does_not_displace_a_newer_one"),
        (RELOADS, "(reload.peer.client, reload.request.handle) != handle",
         "reload.peer.client != handle[0]", "another handle's reload",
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
         "supervisor::an_open_that_arrives_after_its_own_retry_creates_nothing"),
        ("remoor/_client/connection.py", "message.handle not in self.handles", "False",
         "an abandoned open",
         "client::an_attach_that_nobody_waits_for_any_more_is_undone"),
    ],
    "incarnation": [
        (ATTACHING, "resume.incarnation == me.id", "True", "of a handle",
         "attaching::a_handle_does_not_resume_on_a_namesake"),
        (ATTACHING, "resume.origin == me.origin", "True", "of a handle from another store",
         "attaching::a_handle_does_not_resume_on_a_namesake"),
        (READERS, "incarnation == ours", "True", "of a cursor",
         "attaching::a_cursor_of_a_namesake_gives_a_gap"),
        (READERS, "query.id != step.identity.id", "False", "of a stored log",
         "attaching::the_stored_log_of_a_namesake_is_not_given_to_a_reader"),
        (FAMILY, "known_id == news.id", "True", "of a child, in its parent",
         "attaching::a_parent_is_not_told_that_its_child_has_gone_by_a_namesake_of_it"),
        (RELATIVES, "news.child == session.identity.id", "True", "of a child, in the child",
         "attaching::a_closing_parent_spares_a_namesake_of_its_child"),
        (OPENING, "reply.child != me.id", "False", "of an adoption",
         "attaching::an_adoption_that_was_meant_for_a_namesake_lets_no_child_in"),
        ("supervisor/store/sessions.py", "AND id IN (?, '')", "AND ? NOT NULL", "of an erasure",
         "store::erasing_an_incarnation_spares_its_namesake"),
        ("supervisor/store/names.py", "is_bind(query) and", "False and", "of a late bind",
         "store::a_bind_that_its_own_sessions_erasure_overtook_moves_no_name"),
        ("supervisor/store/memory.py", "is_bind(query) and", "False and", "the same, with no store",
         "store::a_bind_that_its_own_sessions_erasure_overtook_moves_no_name"),
        ("remoor/web/_calls.py", '{"*", incarnation} &', "", "of an HTTP request",
         "tests/web/test_rest.py::test_if_match_keeps_every_route_off_a_namesake"),
    ],
    "name version": [
        (NAMES, "int(moves) + 1", "int(moves)", "it changes",
         "store::a_name_that_leaves_and_comes_back_has_a_new_version"),
        (NAMES, "before.key != query.expect", "False", "expect=",
         "store::a_name_moves_only_from_where_it_is_expected"),
        (NAMES, "if taken or", "if", "a new name is claimed once",
         "store::only_the_first_of_two_new_sessions_gets_a_name"),
        (OPENING, 'names.get(name, "") != request.name_version', "name not in names", "of a resume",
         "attaching::a_handle_does_not_resume_through_a_name_that_has_left_and_come_back"),
        (ATTACHMENTS, "(binding.name, binding.name_version) == (name, name_version)",
         "binding.name == name", "of the handles that a move detaches",
         "attaching::late_news_of_a_move_spares_the_name_and_the_handles_of_a_later_bind"),
        (SETTINGS, "self.names.get(name) == name_version", "name in self.names",
         "of the name that a move takes",
         "attaching::late_news_of_a_move_spares_the_name_and_the_handles_of_a_later_bind"),
        ("actors/session/session.py", "self.reloads.release(binding)", "pass", "of a queued reload",
         "attaching::a_queued_reload_is_dropped_when_its_name_moves"),
        ("actors/directory/names.py", "actor.tell(moved)", "pass", "the old session is told",
         "supervisor::a_request_behind_the_reply_to_a_bind_misses_the_names_old_session"),
    ],
    "takeover count": [
        (ATTACHMENTS, "self.dismiss(step, binding, _superseded(step))", "pass", "owners are ousted",
         "attaching::a_takeover_detaches_the_other_owners"),
        (ATTACHMENTS, "takeover_count < self.takeover_count", "False", "of a resume",
         "attaching::an_owner_that_was_ousted_while_away_cannot_resume"),
        (ATTACHING, "resume.takeover_count >= attachments.takeover_count", "True",
         "of asserted facts",
         "attaching::an_ousted_owner_asserts_nothing_to_a_new_epoch"),
        (ATTACHING, "resume.takeover_count > attachments.takeover_count", "False", "across stores",
         "attaching::a_takeover_holds_even_if_the_ousted_owner_recreates_the_session"),
    ],
    "agent generation and signal number": [
        (AGENT, "self.generation += 1", "pass", "it changes",
         "signals::output_of_a_replaced_agent_is_dropped"),
        (AGENT, "signal.agent != self.id", "False", "of a signal",
         "signals::output_of_a_replaced_agent_is_dropped"),
        (SIGNALS, "news.agent != agent.id", "False", "of a loss",
         "signals::the_loss_of_a_replaced_agent_does_not_end_the_turn_of_the_new_one"),
        (AGENT, ' or self.phase == "killed"', "", "a killed agent",
         "signals::a_killed_agent_saves_nothing"),
        (AGENT, "signal.n !=", "signal.n >", "a repeat",
         "signals::signals_count_once_and_in_order"),
        (AGENT, "signal.n !=", "signal.n <", "a skip",
         "signals::signals_count_once_and_in_order"),
        ("actors/session/rules/work.py", "agent.id != reload.agent", "False", "of a reconfigure",
         "signals::a_config_changes_only_when_an_agent_has_started_with_it"),
        ("remoor/_worker/outbox.py", "self._unsent and not self.closed", "self._unsent",
         "an abandoned agent",
         "worker::nothing_of_an_abandoned_agent_gets_out"),
    ],
    "request, turn and question ids": [
        (TURNS, "turn or accept", "_accept", "a submit",
         "retries::a_retried_submit_does_not_run_again"),
        (TURNS, "turn.check_input(digest)", "pass", "a submit with another input",
         "retries::a_turn_id_with_another_input_is_a_conflict"),
        (REQUESTS, "not session.outcomes.may_be_stored(step, key)", "True",
         "a submit, after a restart",
         "retries::a_submit_that_is_retried_after_a_restart_is_looked_up_in_the_store"),
        ("actors/session/machine.py", "query is session.deferred.query", "True",
         "a query of the store",
         "retries::the_answer_to_an_earlier_query_is_not_taken_for_that_to_this_one"),
        (TURNS, "session.outcomes.complete(step, binding.peer, request)",
         "step.done(binding.peer, request)", "a cancel",
         "retries::a_retried_cancel_spares_a_later_turn"),
        (TURNS, "turn and turn is turns.current", "True", "the turn of a cancel",
         "retries::a_late_cancel_of_one_turn_spares_the_next"),
        (OUTCOMES, "self.get(call_key(request.call_id(peer.client)))", "None",
         "a finished reconfigure",
         "retries::a_retried_reconfigure_does_not_undo_a_later_one"),
        (RELOADS, "(reload.peer.client, reload.request.id) == (peer.client, request.id)", "False",
         "a reconfigure under way",
         "retries::a_reload_that_is_retried_under_way_starts_one_agent"),
        (OUTCOMES, "request.id <=", "request.id ==", "a report",
         "retries::a_retried_report_does_not_undo_a_later_one"),
        (ATTACHING, "session.outcomes.get(call_key(call.id))", "None", "a takeover",
         "retries::a_retried_takeover_does_not_oust_a_later_owner"),
        ("supervisor/store/memory.py", ".get(query.call)", ".get(None)", "a bind, with no store",
         "store::a_retried_bind_does_not_undo_a_later_one"),
        ("supervisor/store/names.py",
         "return _decode_change(first)._replace(now=before)",
         "return move_name(query, before)", "a bind, with a store",
         "store::a_retried_bind_does_not_undo_a_later_one"),
        (QUESTIONS, "outcome.data == call.id.encode()", "True", "a second answer",
         "retries::the_first_answer_wins_and_its_retry_is_no_conflict"),
        (QUESTIONS, "id, call = request.question,",
         "id, call = next(iter(self.open), request.question),", "the question of an answer",
         "retries::a_late_answer_does_not_settle_the_next_question"),
        (QUEUE, "self.current.id == output.turn", "True", "the turn of an output",
         "signals::no_output_follows_the_end_of_its_turn"),
        (SIGNALS, "session.turns.running_id != signal.turn", "not session.turns.running_id",
         "the turn of an end",
         "signals::the_end_of_an_earlier_turn_does_not_end_the_running_one"),
        (QUEUE, 'if steer and steer.phase == "offered":', "if steer:",
         "the turn that takes a steer",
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
    "the time of a deadline": [
        ("actors/session/expiry.py", "when <= step.now", "True", "a stale one does nothing",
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
