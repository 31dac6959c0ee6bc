"""Parts, approvals and edits in `chat` and `tail`."""

import pytest

pytestmark = pytest.mark.long  # Each command is a process.


def test_the_reply_goes_to_stdout_once_and_the_other_parts_to_stderr(talker):
    chat = talker.run("chat", "paying", input="pay a\nNo\npay b\ny\n")
    assert chat.stdout == "Paying.\nAll done.\n" * 2
    assert chat.stderr.splitlines()[:4] == [
        "remoor: thinking: Money is owed.",
        'remoor: tool: pay({"to": "a"})',
        'remoor: question: allow pay({"to": "a"})? [yes / no]',
        "remoor: tool pay failed: refused",
    ]
    assert chat.stderr.endswith('remoor: tool pay returned: {"paid": "b"}\n')
    tail = talker.run("tail", "paying", "--no-follow")
    assert (tail.stdout, tail.stderr) == (chat.stdout, chat.stderr)


def test_the_question_above_the_prompt_is_the_one_that_gets_the_answer(talker):
    talker.run("send", "two", "pay a b", "--detach")
    chat = talker.terminal("chat", "two")
    chat.expect('allow pay({"to": "b"})?')
    chat.expect('allow pay({"to": "a"})? [yes / no]\r\nanswer> ')
    chat.type("nope\n")
    chat.expect("'nope' is not one of the choices: yes / no")
    chat.type("no\n")
    chat.expect('allow pay({"to": "b"})? [yes / no]\r\nanswer> ')
    chat.type("yes\n")
    chat.expect('returned: {"paid": "b"}')


def test_a_half_typed_answer_does_not_reach_the_next_question(talker):
    talker.run("send", "raced", "pay a b", "--detach")
    chat = talker.terminal("chat", "raced")
    chat.expect('allow pay({"to": "b"})?')
    chat.expect("answer> ")
    chat.type("yes")
    chat.expect("yes")
    talker.run("chat", "raced", input="no\n")
    chat.expect("needs no answer from here")
    chat.type("\nno\n")
    chat.expect("All done.")
    assert b"returned" not in chat.seen


def test_a_replay_leaves_out_replaced_turns_and_a_live_reader_is_told(talker):
    talker.run("send", "edit", "one")
    edited = talker.run("send", "edit", "two", "--detach").stdout.strip()
    talker.run("send", "edit", "fail", status=1)
    live = talker.terminal("chat", "edit")
    live.expect("broke")
    talker.run("send", "edit", "three", "--replaces", edited)
    live.expect("replaces an earlier one")
    tail = talker.run("tail", "edit", "--no-follow")
    assert (tail.stdout, tail.stderr) == ("ONE\nTHREE\n", "")
    later = talker.terminal("chat", "edit")
    later.expect("> one\r\nONE\r\n> three\r\nTHREE")
