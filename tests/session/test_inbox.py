"""The inbox of a node that has no store."""

import random

from remoor.actors.inbox import MemoryInbox
from remoor.actors.storage import ANYONE, Inbox, InboxEntry
from tests.support.work import lines_run


def test_its_pages_have_what_a_search_of_all_questions_finds():
    chance, inbox, questions = random.Random(1), MemoryInbox(), []
    for number in range(300):
        key = chance.choice(["a", "a/", "a/1", "a0", *["b/1", "b/2"] * 9, "\U0010ffff"])
        entry = InboxEntry(number // 3, chance.choice([(ANYONE,), ("ann",), ("ann", "bob")]))
        inbox.add("acme", key, str(number), entry, b"")
        questions.append((entry.asked, key, str(number), entry.users))
    for _, key, id, _ in questions[::4]:
        inbox.remove("acme", key, id)
    inbox.remove_session("acme", "b/2")
    left = sorted(q for number, q in enumerate(questions) if number % 4 and q[1] != "b/2")

    for prefix in ("", "a", "a/", "b/", "c/", "\U0010ffff"):
        for user in (None, "ann", "bob"):
            found, more = [], True
            while more:
                page, more = inbox.page(
                    Inbox("acme", 7, found[-1] if found else None, prefix, user)
                )
                assert len(page) == 7 or not more
                found += [position for position, _ in page]
            mine = (q for q in left if q[1].startswith(prefix) and {ANYONE, user} & set(q[3]))
            assert found == [q[:3] for q in mine]

    for key in {q[1] for q in left}:
        inbox.remove_session("acme", key)
    assert not any(vars(inbox).values())


def test_a_page_costs_about_the_same_however_many_other_questions_are_open():
    def costs(others):
        inbox = MemoryInbox()
        for number in range(others):
            inbox.add("acme", f"many/{number}", "id", InboxEntry(number, ("bob",)), b"")
        for number in range(50):
            inbox.add("acme", f"few/{number}", "id", InboxEntry(10**6, ("ann", "bob")), b"")
        pages = [("", "ann"), ("", "bob"), ("few/", "bob"), ("many/", "bob")]
        return [lines_run(lambda p=p: inbox.page(Inbox("acme", 50, None, *p))) for p in pages]

    for few, many in zip(costs(300), costs(10_000), strict=True):
        assert many < 1.1 * few
