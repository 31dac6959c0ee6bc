"""Draws the generated parts of reference/lifecycle.md from the code: `python docs/diagrams.py`."""

import re
from pathlib import Path

from remoor.actors.session.expiry import EXPIRIES
from remoor.actors.session.parts import agent_slot, lifecycle, turn

PAGE = Path(__file__).parent / "reference/lifecycle.md"


def diagram(table: dict, first: str) -> str:
    lines = [f"    {at} --> {to}: {why}" for (at, why), to in table.items()]
    return "\n".join(["```mermaid", "stateDiagram-v2", f"    [*] --> {first}", *lines, "```"])


def redrawn(page: str) -> str:
    rows = [f"| {cause} | {expiry.words} |" for cause, expiry in EXPIRIES.items()]
    parts = {
        "session": diagram(lifecycle.TRANSITIONS, "loading"),
        "turn": diagram(turn.TRANSITIONS, "queued"),
        "agent": diagram(agent_slot.TRANSITIONS, "none"),
        "deadlines": "\n".join(["| deadline | when it comes |", "|---|---|", *rows]),
    }
    return re.sub(
        r"(<!-- (\w+) -->\n).*?(<!-- end -->)",
        lambda found: f"{found[1]}{parts[found[2]]}\n{found[3]}",
        page,
        flags=re.DOTALL,
    )


if __name__ == "__main__":
    PAGE.write_text(redrawn(PAGE.read_text()))
