"""A mutant: one file of the product with one guard removed, and the tests that should notice."""

from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]


class Mutant(NamedTuple):
    group: str
    name: str
    path: str
    old: str
    """Found exactly once in the file."""
    new: str
    catcher: str
    """A test or a file of tests, as pytest names it."""

    def __str__(self):
        return f"{self.group}: {self.name}"

    def apply(self, source):
        if (count := source.count(self.old)) != 1:
            raise LookupError(f"{self}: {self.path} has {self.old!r} {count} times, not once")
        return source.replace(self.old, self.new)
