"""Histories that once failed, as the shrinker left them."""

from unittest.mock import patch

import pytest

from tests.checker import Step
from tests.simulation import probes
from tests.simulation.run import simulate
from tests.simulation.scenario import Fault, Scenario

OPEN = Step(0, 0, "open", {"key": "a"})
OPEN_BY_NAME = Step(0.01, 0, "open", {"name": "x"})
SUBMIT = Step(0.1, 0, "submit", {"script": [["beat", 4]]})
DURING_A_CREATION = [round(0.01 + n * 0.0002, 4) for n in range(16)]


def passes(steps, faults, latency=0, storage="file", seed=0, **limits):
    with probes.installed():
        run = simulate(Scenario(seed, storage, 1, limits, latency, False, steps, faults))
    assert not run.violations, "\n".join(map(str, (run.history, *run.violations)))
    return run


def test_recovery_goes_on_once_the_store_can_be_read_again():
    faults = [Fault(0.4, "handoff", 0, 0), Fault(0.39, "disk_unreadable", 0, 1)]
    passes([OPEN, SUBMIT, Step(0.2, 0, "leave", {})], faults)


@pytest.mark.parametrize("fault", ["supervisor_death", "session_crash", "store_hang"])
def test_a_creation_that_is_cut_short_leaves_no_name(fault):
    for at in DURING_A_CREATION:
        leave = Step(at + 0.0001, 0, "leave", {})
        passes([OPEN_BY_NAME, leave], [Fault(at, fault, 0, 0.01)], latency=0.001)


def test_a_session_that_stops_while_the_store_hangs_has_a_deadline():
    probes.hits.clear()
    bind = Step(0.6, 0, "bind", {"name": "x", "key": "a"})
    passes([OPEN, bind], [Fault(0.5, "store_hang", 0, 0)])
    assert probes.hits["deadline", "query"]


@pytest.mark.parametrize("closer", [0, 1], ids=["the parent closes", "the child closes"])
def test_a_parent_forgets_a_child_that_closes_as_the_supervisor_dies(closer):
    child = Step(0.1, 1, "open", {"key": "a/", "parent": "a"})
    for n in range(16):
        close, leave = Step(0.5, closer, "close", {}), Step(0.5001, closer, "leave", {})
        death = Fault(0.5 + n * 0.0002, "supervisor_death", 0, 0.01)
        passes([OPEN, child, close, leave], [death], latency=0.001)


def test_a_closing_parent_does_not_wait_for_its_children_for_ever():
    probes.hits.clear()
    child = Step(0.1, 1, "open", {"key": "a/", "parent": "a"})
    passes([OPEN, child, Step(0.6, 0, "close", {})], [Fault(0.5, "store_hang", 0, 0)])
    assert probes.hits["deadline", "children"]


def test_a_name_that_a_hung_store_binds_late_can_be_opened():
    bind = Step(0.6, 0, "bind", {"name": "x", "key": "a"})
    passes([OPEN, bind, Step(0.7, 0, "open", {"name": "x"})], [Fault(0.5, "store_hang", 0, 0)])


def test_a_sleeping_child_closes_with_its_parent_however_long_the_store_hangs():
    child = Step(0.1, 1, "open", {"key": "a/", "parent": "a", "role": "caller"})
    steps = [OPEN, child, Step(0.3, 1, "leave", {}), Step(2.1, 0, "close", {})]
    passes(steps, [Fault(2, "store_hang", 0, 0)])


def test_a_parent_forgets_a_child_that_gave_up_before_it_was_adopted():
    child = Step(0.1, 1, "open", {"key": "a/", "parent": "a"})
    for n in range(12):
        passes([OPEN, child], [Fault(0.1 + n * 0.0002, "store_hang", 0, 0)], latency=0.001)


def test_a_child_closes_when_its_parent_crashes_as_the_disk_fills():
    steps = [OPEN, Step(0.1, 0, "open", {"key": "a/", "parent": "a"})]
    for n in range(16):
        faults = [Fault(0.5, "session_crash", 0, 0), Fault(0.5 + n * 0.0002, "disk_full", 0, 1)]
        passes(steps, faults, latency=0.001)


def test_a_reader_keeps_its_credit_when_the_session_gives_up_on_the_store():
    flood = Step(0.1, 0, "submit", {"script": [["emit", 8, 60_000]], "follow": "late"})
    bind = Step(1.11, 0, "bind", {"name": "x", "key": "a"})
    passes([OPEN, flood, bind], [Fault(1.1, "store_hang", 0, 0)])


def test_a_parent_forgets_a_child_that_crashes_as_the_supervisor_dies():
    steps = [OPEN, Step(0.1, 1, "open", {"key": "a/", "parent": "a"})]
    for n in range(16):
        crash = Fault(0.5, "session_crash", 1, 0)
        passes(steps, [crash, Fault(0.5 + n * 0.0002, "supervisor_death", 0, 0.01)], latency=0.001)


def test_a_draining_node_does_not_load_a_parent_again_and_again_while_its_child_works():
    submit = Step(0.1, 0, "submit", {"script": [["child", [["sleep", 1]], False]]})
    passes([OPEN, submit], [Fault(0.2, "shutdown", 0, 0)], storage="shared")


def test_a_late_open_does_not_bring_a_closed_session_back():
    steps = [Step(0, 0, "look", {}), Step(1.62, 0, "close", {})]
    passes(steps, [Fault(1, "delay", 0, 6)], storage="shared")


def test_a_child_that_is_born_as_its_parent_crashes_closes_after_a_restart():
    steps = [OPEN, Step(0.1, 1, "open", {"key": "a/", "parent": "a"})]
    for seed in range(40):
        crash, death = Fault(0.101, "session_crash", 0, 0), Fault(0.1025, "supervisor_death", 0, 0)
        passes(steps, [crash, death], latency=0.001, seed=seed)


def test_a_child_that_crashes_while_it_is_loaded_still_hears_that_its_parent_has_closed():
    child = Step(0.1, 1, "open", {"key": "a/", "parent": "a", "role": "caller"})
    steps = [OPEN, child, Step(0.3, 1, "leave", {})]
    for seed in range(20):
        crashes = [Fault(2, "session_crash", 0, 0), Fault(2.0007, "session_crash", 0, 0)]
        passes(steps, crashes, latency=0.001, seed=seed)


def test_a_close_through_a_name_that_was_just_unbound_does_not_claim_to_have_worked():
    unbind, close = Step(0.5, 0, "unbind", {"name": "x"}), Step(0.5, 0, "close", {})
    runs = [passes([OPEN_BY_NAME, unbind, close], [], latency=0.01, seed=n) for n in range(60)]
    facts = (fact for run in runs for fact in run.history.facts if fact.kind == "call")
    assert {f.code for f in facts if (f.op, f.user) == ("close", 0)} == {"ok", "not_found"}


def test_a_stuck_agent_whose_session_crashes_does_not_get_its_neighbour_killed():
    neighbour = Step(0.05, 3, "submit", {"script": [["beat", 7]]})
    wedge = Step(0.1, 0, "submit", {"script": [["wedge"]]})
    pause = Fault(2, "worker_pause", 0, 0.3)  # The crash comes while the worker is being probed.
    passes([OPEN, neighbour, wedge], [pause, Fault(2.2, "session_crash", 0, 0)], storage="none")


def test_a_request_that_always_fails_is_refused_by_a_session_that_leaves_memory_in_between():
    steps = [OPEN, Step(3.5, 0, "report", {})]
    for seed in range(10):
        fault = Fault(3.4, "handler_keeps_raising", 0, 1)
        facts = passes(steps, [fault], latency=0.001, seed=seed, grace=0).history.facts
        assert next(f.code for f in facts if getattr(f, "op", "") == "report") == "unavailable"
        assert sum(fact.kind == "fault" for fact in facts) == 2


CONVERSATION = [
    Step(0.01, 0, "open", {"name": "x", "watch": True}),
    Step(0.02, 0, "submit", {"script": [["child", [["emit", 1]], True]], "follow": "events"}),
    Step(0.1, 0, "report", {}),
    Step(0.15, 0, "look", {}),
    Step(0.2, 0, "close", {}),
]


@pytest.mark.parametrize("storage", ["none", "file"])
@pytest.mark.parametrize("fault", ["handler_keeps_raising", "effect_raises"])
def test_a_conversation_survives_an_exception_at_each_point(fault, storage):
    for target in range(30):
        passes(CONVERSATION, [Fault(0, fault, target, 1)], latency=0.001, storage=storage)


def test_a_client_hears_that_its_session_has_gone_wherever_the_last_step_raises():
    for seed in range(60):
        passes([OPEN], [Fault(2.9, "step_raises", seed % 2, 0)], storage="none", seed=seed)


def test_a_close_returns_at_once_if_the_agent_stops_just_as_it_is_to_be_killed():
    slow_to_close = Step(0, 0, "open", {"key": "a", "manner": {"close": "slow"}})
    steps = [slow_to_close, Step(0.1, 0, "submit", {"script": []}), Step(0.5, 0, "close", {})]
    for seed in range(10):
        passes(steps, [], latency=0.001, seed=seed, kill_after=0.2)


def test_a_stuck_agent_that_is_reclaimed_first_does_not_take_its_neighbours_with_it():
    script = [["child", [["child", [["wedge"]], False]], True]]
    steps = [Step(0.421, 1, "submit", {"script": script, "follow": "result", "own_id": False})]
    for seed in range(10):
        passes(steps, [Fault(2.4, "commit_in_doubt", 1, 1)], seed=seed)


def test_a_turn_ends_wherever_the_step_that_ends_it_raises():
    watch = Step(0, 0, "open", {"key": "a", "watch": True})
    steps = [watch, Step(0.1, 0, "submit", {"script": [["sleep", 0.5]]})]
    for seed in range(60):
        passes(steps, [Fault(0.5, "step_raises", seed % 2, 0)], storage="none", seed=seed)


def at_every_call(steps, at, calls=140):
    """Without a store, make each of the first function calls after `at` raise in turn."""
    for number in range(calls):
        with patch("tests.simulation.exceptions.CALLS_PER_STEP", 1):
            passes(steps, [Fault(at, "step_raises", number, 0)], latency=0.001, storage="none")


def test_a_bind_leaves_no_name_wherever_its_steps_raise():
    at_every_call([OPEN, Step(0.5, 0, "bind", {"name": "x", "key": "a"})], 0.49, calls=70)


def test_a_new_child_hears_of_its_parents_crash_wherever_that_happens():
    child = Step(0.5, 1, "open", {"key": "a/", "parent": "a"})
    at_every_call([OPEN, SUBMIT, child, Step(1, 2, "look", {})], 0.49)


def test_a_crash_is_not_blamed_on_the_user_who_was_interrupting():
    watch = Step(0, 0, "open", {"key": "a", "watch": True})
    interrupt = Step(0.5, 0, "submit", {"script": [], "if_busy": "interrupt"})
    at_every_call([watch, SUBMIT, interrupt], 0.49, calls=70)


def test_erased_events_leave_the_tail_in_time_when_the_time_of_day_goes_back():
    steps = [Step(0.1, 1, "close", {}), Step(2.21, 2, "submit", {"script": []})]
    passes(steps, [Fault(1.1, "clock_jump", 1, 6), Fault(3.71, "clock_jump", 1, 6)])


@pytest.mark.parametrize("message", range(10))
def test_a_parent_forgets_a_refused_child_whichever_handler_keeps_raising(message):
    other = Step(0, 1, "open", {"key": "d"})
    delegate = Step(0.5, 0, "submit", {"script": [["child", [], True]]})
    fault = Fault(0.49, "handler_keeps_raising", message, 0.01)
    passes([OPEN, other, delegate], [fault], max_tenant_sessions=2)


def test_a_detach_takes_effect_when_the_request_before_it_gives_up_on_the_store():
    steps = [OPEN, Step(1.41, 1, "bind", {"name": "x", "key": "a"}), Step(2, 0, "detach", {})]
    passes([*steps, Step(133, 1, "look", {})], [Fault(1.4, "store_hang", 0, 0)])


def test_an_agent_that_stops_while_its_session_is_loaded_again_is_not_waited_for():
    hold = Step(0.1, 0, "submit", {"script": [["hold", 7, False]]})
    fault = Fault(0.99, "handler_keeps_raising", 1, 0.01)
    for seed in range(30):
        passes([hold, Step(1, 0, "close", {})], [fault], latency=0.001, seed=seed)


def test_a_turn_ends_wherever_the_step_that_takes_its_question_raises():
    watch = Step(0, 0, "open", {"key": "a", "watch": True})
    ask = Step(0.1, 0, "submit", {"script": [["sleep", 0.4], ["ask", None]]})
    at_every_call([watch, ask], 0.49, calls=50)


def test_a_listing_does_not_wait_for_a_session_that_waits_for_a_slot():
    slow_to_close = Step(0, 0, "open", {"key": "b", "manner": {"close": "slow"}})
    leave_it = [Step(0.1, 0, "submit", {"script": []}), Step(0.2, 0, "detach", {})]
    steps = [
        slow_to_close,
        *leave_it,
        Step(0.3, 1, "open", {"key": "a"}),
        Step(0.31, 2, "look", {}),
    ]
    passes(steps, [], storage="none", max_tenant_sessions=1)


def test_a_name_that_has_moved_dismisses_its_handles_though_the_bind_keeps_failing():
    bind = Step(0.5, 1, "bind", {"name": "x", "key": "a"})
    bind_again = Step(2, 1, "bind", {"name": "x", "key": "a"})
    steps = [OPEN_BY_NAME, Step(0.1, 1, "open", {"key": "a"}), bind, bind_again]
    passes(steps, [Fault(0.49, "handler_keeps_raising", 1, 0)])
