"""Draws the generated parts of lifecycle.md from the code: `python docs/diagrams.py`."""

import re
from pathlib import Path

from remoor.actors.session.expiry import EXPIRIES
from remoor.actors.session.phases import AGENT, SESSION

PAGE = Path(__file__).with_name("lifecycle.md")


def diagram(table: dict, first: str) -> str:
    lines = [f"    {at or 'none'} --> {to or 'none'}: {why}" for (at, why), to in table.items()]
    return "\n".join(["```mermaid", "stateDiagram-v2", f"    [*] --> {first}", *lines, "```"])


def redrawn(page: str) -> str:
    rows = [f"| {cause} | {expiry.words} |" for cause, expiry in EXPIRIES.items()]
    parts = {
        "session": diagram(SESSION, "loading"),
        "agent": diagram(AGENT, "none"),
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
