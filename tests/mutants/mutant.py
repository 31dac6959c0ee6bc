"""A mutant: one small change to one file of the product, which some check should notice."""

import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]


class Mutant(NamedTuple):
    group: str
    name: str
    path: str
    old: str
    """Found exactly once in the file. Its line breaks match whatever the indentation is."""
    new: str
    """Its later lines are indented relative to the line on which `old` begins."""
    catcher: str = ""
    """The tests or files of which one should fail, as pytest names them, with spaces between."""

    def __str__(self):
        return f"{self.group}: {self.name}"

    def apply(self, source):
        pattern = r"\s+".join(map(re.escape, re.split(r"\n\s*", self.old)))
        found = list(re.finditer(pattern, source))
        if len(found) != 1:
            raise LookupError(f"{self}: {self.path} has {self.old!r} {len(found)} times, not once")
        before, after = source[: found[0].start()], source[found[0].end() :]
        indent = re.match(" *", before.rpartition("\n")[2])[0]
        return before + self.new.replace("\n", "\n" + indent) + after
