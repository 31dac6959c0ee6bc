import json
import signal
import termios

import pytest

from tests.support.processes import alive
from tests.support.waiting import PATIENCE, block_until


def test_send_passes_on_the_shells_streams_and_status(shell):
    sent = shell.run("send", "status", "-", input="printf out; echo err >&2\nexit 7", status=7)
    assert (sent.stdout, sent.stderr) == ("out", "err\n")
    assert shell.run("send", "status", "exit 9", status=9).stdout == ""
    assert shell.run("tail", "status", "--no-follow").stdout == "out"


def test_a_schedule_fires_shows_in_why_and_can_be_removed(shell):
    assert "five fields" in shell.refused("schedule", "timed", "true", "--cron", "daily")
    made = shell.run("schedule", "timed", "true", "--every", "7d", "--id", "weekly")
    assert made.stdout == "weekly\n"
    assert "schedules weekly (in " in shell.run("why", "timed").stdout
    shell.run("unschedule", "timed", "weekly")
    shell.run("schedule", "timed", "echo fired", "--at", "2020-01-31T09:00Z")
    block_until(lambda: shell.run("tail", "timed", "--no-follow").stdout == "fired\n")
    assert json.loads(shell.run("why", "timed", "--json").stdout)["schedules"] == []


def test_ctrl_c_leaves_the_turn_running_and_cancel_ends_it(shell):
    client = shell.start("send", "long", "echo $$; sleep 100")
    pid = int(client.stdout.readline())
    client.send_signal(signal.SIGINT)
    assert "the turn goes on" in client.stderr.read()
    assert client.wait() == 130
    assert shell.refused("reload", "long") == (
        "remoor: busy: session 'long' is running a turn; add --wait"
    )
    assert alive(pid)
    shell.run("cancel", "long")
    block_until(lambda: not alive(pid))


def test_a_closed_pipe_is_quiet(shell):
    client = shell.start("send", "pipe", "seq 200000")
    client.stdout.readline()
    client.stdout.close()
    assert (client.stderr.read(), client.wait(PATIENCE)) == ("", 141)


def test_a_detached_turn_can_be_followed_until_the_session_is_closed(talker):
    turn = talker.run("send", "later", "hello", "--detach").stdout.strip()
    tail = talker.start("tail", "later", "--from-start", "--json")
    events = [json.loads(tail.stdout.readline())]
    while events[-1]["kind"] != "turn_ended":
        events.append(json.loads(tail.stdout.readline()))
    assert [(e["turn"], e["data"]) for e in events if e["kind"] == "output"] == [(turn, "HELLO")]

    talker.run("reload", "later")
    talker.run("close", "later")
    assert [json.loads(line)["kind"] for line in tail.stdout] == ["reloaded", "closed"]
    assert tail.wait() == 0
    assert "not_found" in talker.refused("cancel", "later")


def test_send_prints_any_value_and_only_the_shells_number_is_a_status(talker):
    assert talker.run("send", "v", "values").stdout == 'token\n{"bytes": "/w==", "1": null}\n'
    assert talker.run("send", "v", "number").stdout == "42\n"


def test_a_failed_turn_is_one_line(talker):
    line = talker.refused("send", "failing", "fail")
    assert "failed" in line and "broke" in line


def test_a_key_cannot_forge_a_row_or_an_escape(talker):
    key = "a\n\x1b[2J[bold]"
    talker.run("send", key, "hi", "--tenant", "odd")
    headings, row = talker.run("ls", "--tenant", "odd").stdout.splitlines()
    assert headings.split()[:2] == ["KEY", "STATE"]
    assert row.split()[:2] == [r"a\n\x1b[2J[bold]", "idle"]
    assert [info["key"] for info in talker.json("top", "--tenant", "odd")] == [key]


def test_acp_speaks_on_stdio(talker):
    pytest.importorskip("acp")
    editor = talker.start("acp", stdin=-1)
    hello = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {"protocolVersion": 1}}
    print(json.dumps(hello), file=editor.stdin, flush=True)
    assert json.loads(editor.stdout.readline())["result"]["protocolVersion"] == 1
    editor.stdin.close()
    assert editor.wait(PATIENCE) == 0


def test_a_piped_chat_takes_each_line_in_its_turn(talker):
    chat = talker.run("chat", input="one\r\n\nask sure?\nfalse\nfail\ntwo", status=1)
    assert chat.stdout == "ONE\nanswer=False\nTWO\n"
    assert "question: sure?" in chat.stderr


def test_an_acp_agents_updates_read_as_a_conversation(talker):
    chat = talker.run("chat", input="acp\nAllow\n")
    assert chat.stdout == "hi\n"
    assert chat.stderr == "remoor: tool: ls\nremoor: question: ls [Allow]\n"


def test_chat_reattaches_to_an_open_question(talker):
    first = talker.terminal("chat", "talk")
    first.expect("> ")
    first.type("escape\n")
    first.expect(r"\x1b]0;title\x07\x9b31m")
    first.expect("> ")
    first.type("ask deploy?\n")
    first.expect("answer> ")
    first.type("\x04")
    assert first.status() == 0
    assert b"\x1b" not in first.seen

    second = talker.terminal("chat", "talk")
    second.expect("> ask deploy?")
    second.expect("answer> ")
    second.type("yes\n")
    second.expect("answer='yes'")
    second.type("wait\n")
    second.expect("waiting")
    second.type("\x03")
    second.expect("cancelled")
    second.expect("> ")
    second.type("\x03")
    assert second.status() == 0


def test_top_follows_sessions_acts_on_one_and_restores_the_terminal(talker):
    top = talker.terminal("top", "--tenant", "watched")
    top.expect("No sessions yet")
    client = talker.start("send", "\x1b]0;x[red]", "wait", "--tenant", "watched")
    top.expect(r"\x1b]0;x[red]  running")
    top.type("c")
    top.expect("? y/n")
    assert client.poll() is None
    top.type("y")
    top.expect("done")
    assert "cancelled" in client.stderr.read()
    top.type("q")
    assert top.status() == 0
    assert b"\x1b]" not in top.seen
    assert b"\x1b[?1049l" in top.seen  # back from the alternate screen
    assert termios.tcgetattr(top.fd)[3] & termios.ECHO


def test_a_command_with_a_nul_is_not_run_in_part(shell):
    assert "NUL" in shell.refused("send", "nul", "-", input="touch half\0-of-it")
    assert not (shell.folder / "half").exists()


def test_acp_takes_json_like_the_other_commands(talker):
    assert talker.run("acp", "--json").stdout == ""
