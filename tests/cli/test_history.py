"""The commands that list, edit, fork and purge."""

import json
import shlex

import pytest

pytestmark = pytest.mark.long  # Each command is a process.


def test_ls_names_its_next_page_and_purge_counts(talker):
    for key in ("ann/a b", "ann/c"):
        talker.run("send", key, "hello")
    ls = ("ls", "--prefix", "ann/", "--order", "recent", "--json")
    first = talker.run(*ls, "--limit", "1")
    assert json.loads(first.stdout)["key"] == "ann/c"
    rest = talker.run(*ls, *shlex.split(first.stderr)[-2:])
    assert (json.loads(rest.stdout)["key"], rest.stderr) == ("ann/a b", "")
    assert talker.run("purge", "ann/a").stdout == "purged 1 session\n"


def test_turns_lists_ids_that_send_can_replace_and_fork_can_start_from(talker):
    talker.run("send", "edited", "first \x1b[2J")
    talker.run("send", "edited", "second")
    heading, first, _ = talker.run("turns", "edited").stdout.splitlines()
    assert heading.split() == ["NUMBER", "ID", "STATUS", "AGE", "INPUT"]
    assert first.endswith("first \\x1b[2J")
    assert talker.run("send", "edited", "third", "--replaces", first.split()[1]).stdout == "THIRD\n"
    turns = map(
        json.loads, talker.run("turns", "edited", "--last", "2", "--json").stdout.splitlines()
    )
    assert [(turn["input"], turn["replaced"]) for turn in turns] == [
        ("second", True),
        ("third", False),
    ]
    earlier = talker.json("turns", "edited", "--last", "1", "--before-number", "3")
    assert [turn["input"] for turn in earlier] == ["second"]

    assert talker.run("fork", "edited", "copy", "--at", first.split()[1]).stdout == "copy\n"
    assert len(talker.run("turns", "copy", "--json").stdout.splitlines()) == 1
