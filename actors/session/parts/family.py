"""`Family`: a session's children.

A parent counts a child's work as its own, so it is not reaped while a child works. When the parent
closes, its children close too.

A parent keeps track only of its loaded children, and stays in memory while it has any. A child that
has hibernated is just a row in the store that names its parent, so there may be any number of them.
The parent knows the first few, for its description, and asks the store for more when it needs them.

Parent and child are stored separately, and a crash can come between the two writes. So a parent
that is loaded asks the children in its record how they stand, and a child that is loaded learns
from the store whether its parent is still there.
"""

from collections.abc import Container, Iterator, Mapping
from itertools import chain, islice

from msgspec import Struct

from remoor.actors import messages as m
from remoor.actors.session.parts.deadline import KILL_TIMEOUT, Deadline, after
from remoor.actors.session.record import Record, StoredChild
from remoor.actors.session.step import Step
from remoor.actors.storage import LISTED_CHILDREN, FindChildren
from remoor.protocol.errors import RemoorError
from remoor.protocol.policy import Policy, bound


class Child(Struct, gc=False):
    id: str
    working_since: float | None = None
    waiting: bool = False
    """Its work is a durable turn that waits, which `max_turn` does not bound."""
    scheduled: bool = False


class Family(Struct):
    children: dict[str, Child] = {}
    """The loaded children, by key."""
    hibernated: dict[str, str] = {}
    """The incarnations of some of the others, by key."""
    more_in_store: bool = False
    search: FindChildren | None = None
    closing_since: float | None = None
    """When the children were last told to close."""

    @property
    def in_use(self) -> bool:
        return bool(self.children or self.hibernated or self.more_in_store)

    @property
    def child_working(self) -> bool:
        return bool(self.children) and any(
            child.working_since is not None for child in self.children.values()
        )

    @property
    def child_waiting(self) -> bool:
        return bool(self.children) and any(child.waiting for child in self.children.values())

    @property
    def child_scheduled(self) -> bool:
        return any(child.scheduled for child in self.children.values())

    @property
    def listed_keys(self) -> list[str]:
        return list(islice(chain(self.children, self.hibernated), LISTED_CHILDREN))

    # News from children.

    def adopt(self, step: Step, request: m.Adopt) -> None:
        policy = step.policy
        if len(step.identity.lineage) >= bound(policy.max_depth):
            raise RemoorError("capacity", f"children nest at most {policy.max_depth} deep")
        if len(self.children) >= bound(policy.max_children):
            why = f"a session has at most {policy.max_children} loaded children; close some"
            raise RemoorError("capacity", why)
        self.hibernated.pop(request.key, None)
        # Being created counts as work. Otherwise the child could evict its parent to get a slot.
        self.children[request.key] = Child(request.id, step.now)

    def is_child(self, step: Step, news: m.FromChild) -> bool:
        """False if the news is for another parent, or is from an earlier session of that key."""
        loaded = self.children.get(news.key)
        known_id = loaded.id if loaded else self.hibernated.get(news.key, news.id)
        return news.parent == step.identity.id and known_id == news.id

    def set_loaded(self, key: str, id: str) -> bool:
        """Count a child as loaded, even beyond `max_children`. Return whether that is news."""
        self.hibernated.pop(key, None)
        is_news = key not in self.children
        self.children.setdefault(key, Child(id))
        return is_news

    def set_working(self, step: Step, key: str, working: bool, waiting: bool = False) -> None:
        child = self.children[key]
        child.working_since, child.waiting = step.now if working else None, waiting

    def set_scheduled(self, key: str, scheduled: bool) -> None:
        self.children[key].scheduled = scheduled

    def set_hibernated(self, key: str, id: str) -> None:
        self.remove(key)
        if len(self.hibernated) < LISTED_CHILDREN:
            self.hibernated[key] = id
        else:
            self.more_in_store = True

    def remove(self, key: str) -> None:
        self.children.pop(key, None)
        self.hibernated.pop(key, None)

    def check_on_children(self, step: Step, also_idle: bool) -> None:
        me, ids = step.identity, {key: child.id for key, child in self.children.items()}
        for key, id in (ids | self.hibernated if also_idle else ids).items():
            step.tell_session(key, m.ParentReloaded(me.key, me.id, id))

    # The children in the store.

    def search_if_short(self, step: Step, closing: bool) -> None:
        """Ask for more children if there are too few for a description, or none left to close."""
        wanted = 1 if closing else LISTED_CHILDREN
        known = len(self.children) + len(self.hibernated)
        if self.more_in_store and not self.search and known < wanted:
            self.search = FindChildren(step.identity.id, LISTED_CHILDREN)
            step.effects.append(self.search)

    def found(self, stored: Mapping[str, str]) -> None:
        self.hibernated = {key: id for key, id in stored.items() if key not in self.children}
        self.more_in_store, self.search = len(stored) == LISTED_CHILDREN, None

    # Closing.

    def close_children(self, step: Step) -> None:
        """Tell the known children to close, and count them as loaded until they have."""
        for key, id in list(self.hibernated.items()):
            self.set_loaded(key, id)
        for key in self.children:
            self.close_child(step, key)
        self.closing_since = step.now

    def close_child(self, step: Step, key: str) -> None:
        me = step.identity
        step.tell_session(key, m.ParentClosed(me.key, me.id, self.children[key].id))

    def give_up_on_children(self) -> None:
        """They close when they are next loaded, which the next supervisor does at once."""
        self.children, self.hibernated, self.more_in_store, self.search = {}, {}, False, None

    def deadlines(self, policy: Policy) -> Iterator[Deadline]:
        for key, child in self.children.items():
            if child.working_since is not None and not child.waiting:
                yield after(child.working_since, policy.max_turn), "child", key
        if self.closing_since is not None and self.in_use:
            # A child may have to kill its agent twice: once in a turn, and once in `close`.
            patience = 2 * (bound(policy.kill_after) + KILL_TIMEOUT)
            yield self.closing_since + patience, "children", None

    def save(self, record: Record, asking: Container[str | None]) -> None:
        """`asking` has the keys of the children through which open questions have come."""
        for key, child in self.children.items():
            if child.working_since is not None or key in asking:
                working = child.working_since is not None
                record.children[key] = StoredChild(child.id, working, child.waiting)

    def load(self, step: Step, record: Record, stored: Mapping[str, str]) -> None:
        for key, child in record.children.items():
            self.children[key] = Child(child.id, step.now if child.working else None, child.waiting)
        self.found(stored)
