"""`remoor questions` and `remoor answer`."""

import shlex

import pytest

from tests.support.waiting import block_until

pytestmark = pytest.mark.long  # Each command is a process.


def test_questions_offers_the_choices_and_answer_takes_one(talker):
    (talker.folder / "first.json").write_text('{"token": 1}')
    (talker.folder / "second.json").write_text('{"token": 2}')
    talker.run("send", "order", "approve pay\n\x1b[2J", "--detach", "--context-file", "first.json")
    (question,) = block_until(lambda: talker.json("questions", "--user", "bob"))
    talker.run("send", "other", "ask how many?", "--detach")
    (open_one,) = block_until(lambda: talker.json("questions"))

    first = talker.run("questions", "--user", "bob", "--limit", "1")
    heading, line = first.stdout.splitlines()
    assert heading.split() == ["KEY", "ID", "QUESTION"]
    assert line.split(None, 2) == ["order", question["id"], "pay\\n\\x1b[2J [yes / no] (for bob)"]
    assert talker.json("questions", "--user", "bob", *shlex.split(first.stderr)[-2:]) == [open_one]

    answer = ("answer", "order", question["id"])
    assert "yes / no" in talker.refused(*answer, "perhaps", "--user", "bob")
    assert "'ann' is not one of them" in talker.refused(*answer, "no", "--user", "ann")
    talker.run(*answer, "no", "--user", "bob", "--context-file", "second.json")
    assert "another answer came first" in talker.refused(*answer, "yes", "--user", "bob")
    talker.run("answer", "other", open_one["id"], "--", "-3")
    for key, result in (("order", [False, {"token": 1}, {"token": 2}]), ("other", "answer=-3")):
        assert block_until(lambda key=key: talker.json("turns", key)[0]["value"]) == result


def test_chat_takes_no_line_as_the_answer_to_a_question_for_someone_else(talker):
    terminal = talker.terminal("chat", "shared", "--user", "ann")
    terminal.expect("> ")
    terminal.type("approve pay?\n")
    terminal.expect("(for bob)")
    terminal.type("yes\n")
    block_until(lambda: [turn["input"] for turn in talker.json("turns", "shared")][1:] == ["yes"])
    talker.run("close", "shared")


def test_a_context_file_must_hold_an_object_and_is_not_quoted(talker):
    for text in ('["secret"]', '{"token": secret}'):
        line = talker.refused("send", "chat", "hi", "--context-file", "-", input=text, status=2)
        assert "one JSON object" in line and "secret" not in line
