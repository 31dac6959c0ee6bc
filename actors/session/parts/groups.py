"""`Groups`: an index by which a part finds what belongs to one binding or one turn.

Without it, each of thousands of handles that leave a session would search through all the rest.
"""

from typing import TypeVar

Group = TypeVar("Group")
Member = TypeVar("Member")


class Groups(dict[Group, dict[Member, None]]):
    """The members of each group, in the order in which they were added. No group is empty."""

    __slots__ = ()

    def add(self, group: Group, member: Member) -> None:
        self.setdefault(group, {})[member] = None

    def discard(self, group: Group, member: Member) -> None:
        if members := self.get(group):
            members.pop(member, None)
            if not members:
                del self[group]

    def members(self, group: Group) -> list[Member]:
        """A copy, so the caller may discard them as it goes."""
        return list(self.get(group, ()))
