"""The lives of a session and of its agent. The diagrams in the docs are drawn from these tables."""

from typing import Literal

Phase = Literal[
    "loading", "absent", "creating", "awake", "hibernating", "hibernated", "waking", "closing"
]
AgentPhase = Literal["starting", "ready", "stopping", "killed"]

SESSION: dict[tuple[Phase, str], Phase] = {
    ("loading", "not stored"): "absent",
    ("loading", "stored at rest"): "hibernated",
    ("loading", "stored at work"): "awake",
    ("absent", "needs its family's lease"): "loading",
    ("absent", "open"): "creating",
    ("creating", "refused"): "absent",
    ("creating", "seated"): "awake",
    ("awake", "hibernate"): "hibernating",
    ("awake", "close"): "closing",
    ("hibernating", "agent stopped"): "hibernated",
    ("hibernating", "close"): "closing",
    ("hibernated", "work"): "waking",
    ("hibernated", "close"): "closing",
    ("waking", "seated"): "awake",
    ("waking", "refused"): "hibernated",
    ("waking", "close"): "closing",
    ("closing", "all stopped"): "absent",
}

# None: the session has no agent. Its first turn, or a reload, starts one.
AGENT: dict[tuple[AgentPhase | None, str], AgentPhase | None] = {
    (None, "launch"): "starting",
    ("starting", "started"): "ready",
    ("starting", "stop"): "stopping",
    ("starting", "gone"): None,
    ("ready", "stop"): "stopping",
    ("ready", "kill"): "killed",
    ("ready", "gone"): None,
    ("stopping", "kill"): "killed",
    ("stopping", "gone"): None,
    ("killed", "gone"): None,
}
