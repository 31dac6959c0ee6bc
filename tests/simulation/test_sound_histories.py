"""Histories in which remoor does right, in ways that a checker could take for violations."""

import pytest

from tests.checker import Step
from tests.simulation import probes
from tests.simulation.run import simulate
from tests.simulation.scenario import Fault, Scenario


def submit(at, user, script, **options):
    return Step(at, user, "submit", {"script": script, **options})


def history(steps, faults=(), storage="none", workers=1, **limits):
    return Scenario(0, storage, workers, limits, 0, False, steps, list(faults))


HISTORIES = {
    "a request goes to a store that has been replaced": history(
        [Step(1.5, 0, "look", {}), Step(2.6, 0, "bind", {"name": "x", "key": "a"})],
        [Fault(1.501, "lost_replies", 2, 6), Fault(2.5, "store_swap", 0, 0)],
        storage="file",
        client_timeout=2,
    ),
    "an open waits for the closing session that had its name": history(
        [
            Step(1.21, 0, "open", {"name": "x", "on_disconnect": "close"}),
            submit(1.22, 0, []),
            Step(1.22, 0, "detach", {}),
            Step(3.27, 0, "open", {"name": "x"}),
        ],
        [Fault(1.213, "unkillable_worker", 2, 0.01)],
    ),
    "a question is in line behind a paced output": history(
        [
            submit(0.1, 0, [["emit", 24, 60000]], follow="slowly"),
            submit(0.211, 2, [["ask", None], ["hold", 0.5, True]], if_busy="steer"),
            submit(0.221, 2, [["hold", 7, False]], if_busy="interrupt"),
            submit(2.231, 2, [["ask", None]], follow="slowly"),
        ],
        storage="file",
        replay_bytes=4000,
    ),
    "an owner detaches from a session that it has recreated": history(
        [
            Step(0.2, 0, "open", {"key": "b"}),
            Step(1.6, 0, "report", {}),
            Step(2.3, 0, "detach", {}),
        ],
        [Fault(0.203, "shutdown", 11, 0.01), Fault(0.5, "shutdown", 10, 6)],
    ),
    "a parent stops waiting for a child on a frozen worker": history(
        [submit(0.5, 0, [["child", [["beat", 9]], True]]), submit(0.7, 0, [["child", [], True]])],
        [Fault(1.4, "unkillable_worker", 1, 0.01)],
        workers=2,
    ),
    "an open is sent again after its disconnect has closed the session": history(
        [
            Step(0, 0, "open", {"name": "x", "on_disconnect": "close", "manner": {}}),
            Step(0, 9, "submit", {"script": [], "follow": "events"}),
            Step(0.01, 0, "close", {}),
        ],
        [Fault(0.01001, "late_disconnect", 5, 6), Fault(0.07625, "late_disconnect", 1, 0)],
        storage="shared",
        max_tenant_sessions=1,
    )._replace(seed=90974, latency=0.01),
    "a turn that saved runs again in a store that has been replaced": history(
        [
            submit(0.06, 0, [["save"], ["fail"]], follow="late", own_id=False),
            submit(0.561, 0, [], follow="result", own_id=True, if_busy="interrupt"),
        ],
        [Fault(0.76765, "store_swap", 11, 0.01)],
        storage="file",
    )._replace(seed=31069),
    "an open waits for a closing session until after its user has left": history(
        [
            Step(0, 0, "open", {"key": "d", "manner": {}}),
            Step(0, 1, "open", {"key": "b", "create": False, "manner": {}}),
            Step(
                0,
                1,
                "reconfigure",
                {"if_busy": "queue", "manner": {"close": "slow"}, "merge": True},
            ),
            Step(0.012, 0, "unbind", {"name": "y", "expect": "d"}),
            Step(0.22138, 9, "report", {}),
            Step(0.26455, 5, "open", {"key": "a"}),
            Step(0.31455, 5, "close", {}),
            Step(0.36455, 5, "open", {"key": "a"}),
            Step(0.41455, 5, "leave", {}),
            Step(0.43241, 9, "look", {}),
            Step(0.44384, 9, "submit", {"script": [], "own_id": True}),
            Step(0.47791, 9, "answer", {}),
            Step(0.50107, 9, "submit", {"script": [], "own_id": True}),
        ],
        [Fault(0.21455, "lost_replies", 11, 0.3)],
        storage="shared",
    )._replace(seed=50035, latency=0.001),
    "a store that was full hangs before the supervisor has recovered": history(
        [
            Step(
                0.012, 1, "submit", {"script": [["ask", None]], "follow": "result", "own_id": False}
            )
        ],
        [
            Fault(0.2003, "disk_full", 1, 2.5),
            Fault(1.0027, "store_hang", 8, 1),
            Fault(1.51671, "store_hang", 9, 0.01),
        ],
        storage="file",
    ),
    "a hold lasts until the supervisor hears that its user has left": history(
        [Step(1.07, 3, "hold", {"seconds": 1.5}), Step(2.07, 3, "leave", {})],
        [Fault(1.07239, "delay", 8, 6)],
    ),
    "the supervisor is paused before it has tried a failed store again": history(
        [
            Step(0, 0, "open", {"key": "b", "manner": {}}),
            Step(0, 1, "open", {"key": "d", "manner": {}}),
            Step(1.011, 0, "close", {}),
        ],
        [Fault(0.00124, "commit_in_doubt", 11, 0.01), Fault(0.20067, "supervisor_pause", 5, 1)],
        storage="file",
    )._replace(seed=138948, latency=0.001),
    "a parent's stall clock runs while its agent's client reconnects": history(
        [
            Step(
                1.5,
                0,
                "submit",
                {
                    "script": [["child", [["sleep", 1]], True], ["linger", 0.3], ["sleep", 1]],
                    "follow": "result",
                    "own_id": False,
                },
            )
        ],
        [Fault(1.7, "commit_in_doubt", 7, 1)],
        storage="file",
    ),
    "a handle whose resume a hung store has refused tries again": history(
        [
            Step(0, 0, "open", {"key": "c", "manner": {}}),
            Step(0.71, 0, "bind", {"name": "x", "expect": None, "key": "c"}),
        ],
        [Fault(0.71, "store_hang", 3, 0.3), Fault(1.2, "lost_replies", 1, 0)],
        storage="file",
    ),
    "a session fails only when its paused supervisor goes on": history(
        [
            Step(2.51, 0, "bind", {"name": "x", "expect": None, "key": "a"}),
            Step(3.51, 0, "reload", {"if_busy": "reject"}),
        ],
        [Fault(3.52432, "supervisor_pause", 1, 2.5), Fault(3.73795, "session_crash", 8, 0.3)],
        storage="file",
    )._replace(seed=173256, latency=0.01),
    "a resubmit is under way when its handle is superseded": history(
        [
            Step(0, 1, "open", {"key": "b", "takeover": True, "manner": {}}),
            Step(0, 2, "open", {"key": "b", "manner": {}, "watch": True}),
            Step(0, 9, "open", {"key": "a"}),
            Step(
                1.9143100000000002,
                9,
                "submit",
                {"script": [["emit", 1], ["sleep", 0.3]], "follow": "events"},
            ),
            Step(
                2.111,
                1,
                "submit",
                {"script": [], "follow": "result", "own_id": True, "if_busy": "steer"},
            ),
            Step(2.111, 2, "open", {"key": "b", "takeover": True, "manner": {}}),
            Step(2.111, 1, "open", {"name": "y", "manner": {}}),
            Step(2.121, 1, "resubmit", {"altered": False, "back": 9}),
        ],
        [],
        client_timeout=2,
    )._replace(seed=187316, latency=0.01),
    "an owner hears late that it must attach again": history(
        [
            Step(0, 3, "open", {"key": "a", "manner": {}}),
            Step(0.50227, 9, "answer", {}),
            Step(0.72, 3, "answer", {}),
        ],
        [Fault(0.20293, "delay", 11, 1), Fault(0.50227, "session_crash", 10, 0)],
        storage="file",
    ),
    "a turn fills the queue, and its submit is refused after a close": history(
        [
            Step(0, 0, "open", {"key": "a", "manner": {}}),
            Step(0, 1, "open", {"key": "a", "manner": {}}),
            Step(0.101, 1, "open", {"key": "a", "manner": {}}),
            Step(0.101, 0, "submit", {"script": [], "follow": "events", "own_id": False}),
            Step(0.101, 1, "submit", {"script": [], "follow": "events", "own_id": False}),
            Step(0.2, 5, "close", {}),
        ],
        [Fault(0.1, "lost_replies", 1, 2.5)],
        max_queue=0,
    ),
    "a question times out while its worker is frozen": history(
        [
            Step(1, 0, "submit", {"script": [["ask", None]], "follow": "events", "own_id": True}),
            Step(2.651, 0, "answer", {}),
            Step(2.661, 0, "submit", {"script": [], "follow": "result", "own_id": True}),
        ],
        [Fault(2.00136, "unkillable_worker", 5, 2.5)],
        storage="file",
    )._replace(latency=0.001),
    "retention deletes a session whose creator never heard of it": history(
        [
            Step(2, 1, "answer", {}),
            Step(2.501, 0, "read", {"after": "start", "follow": True, "pause": 0.05}),
            Step(3.001, 1, "close", {}),
            Step(3.001, 1, "submit", {"script": [], "follow": "slowly", "own_id": True}),
            Step(4.002, 1, "leave", {}),
            Step(4.502, 1, "read", {"after": "start", "follow": False, "pause": 0.05}),
            Step(4.702, 0, "answer", {}),
        ],
        [Fault(2.00089, "delay", 1, 6)],
        storage="file",
        retention=0.5,
        grace=0,
    ),
    "a paused supervisor notices late that its disk has room again": history(
        [
            Step(1.21, 0, "submit", {"script": [], "follow": "late", "own_id": True}),
            Step(2.21, 0, "open", {"key": "a", "manner": {}}),
        ],
        [Fault(0.0, "disk_full", 7, 2.5), Fault(2.21, "supervisor_pause", 3, 6)],
        storage="file",
    ),
}


@pytest.mark.parametrize("name", HISTORIES)
def test_the_checker_accepts(name):
    with probes.installed():
        run = simulate(HISTORIES[name])
    assert not run.violations, "\n".join(map(str, (run.history, *run.violations)))
