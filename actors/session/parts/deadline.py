"""What a part's `deadlines` method yields."""

import math
from typing import Any

Deadline = tuple[float, str, Any]
"""When something is due, its cause, and the question, hold, child or reader that it is about.

`expiry.py` says what happens for each cause.
"""

NEVER: Deadline = (math.inf, "never", None)

REPLY_TIMEOUT = 120
"""How many seconds a session waits for the store, the directory or its parent to answer."""
KILL_TIMEOUT = 15
"""How many seconds a session waits for the news that a killed agent is dead."""


def after(since: float, limit: float | None) -> float:
    """When a limit of the policy is reached. A limit of None never is."""
    return math.inf if limit is None else since + limit
