"""Tokens with the fields of a grant, `--user`, and who acted."""

import click
import pytest

from remoor import Grant
from remoor._cli.grants import parse_token


@pytest.mark.parametrize(
    ("line", "token", "grant"),
    [
        ("s3cret", "s3cret", Grant("default")),
        ("czNjcmV0==", "czNjcmV0==", Grant("default")),
        ("my team:a:b", "a:b", Grant("my team")),
        (
            "s3cret  prefix=ann: user='Ann B'",
            "s3cret",
            Grant("default", user="Ann B", prefix="ann:"),
        ),
        ("a:t agents=y,x answer=no", "t", Grant("a", agents=["x", "y"], answer=False)),
        ("a:t agents= errors=false", "t", Grant("a", agents=[], errors=False)),
        ("a:t readonly=true configure=false", "t", Grant("a", readonly=True, configure=False)),
    ],
)
def test_a_line_gives_a_token_and_its_grant(line, token, grant):
    assert parse_token(line) == (token, grant)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("acme:s3cret hunter2", "no spaces"),
        ("acme:s3cret hunter2==", "fields are user=, prefix="),
        ("acme:s3cret user=ann hunter2", "fields are user=, prefix="),
        ("acme:s3cret user=ann user=bob", "user= twice"),
        ("acme:s3cret user='ann", "not closed"),
        ("acme:s3cret user=", "a user must be text"),
        ("acme:s3cret prefix=ann", "ends in a letter"),
        ("acme:s3cret answer=never", "answer= must be true or false"),
        ("prefix=ann/", "no token before it"),
    ],
)
def test_a_bad_line_is_refused_without_quoting_a_secret(line, cause):
    with pytest.raises(click.UsageError, match=cause) as caught:
        parse_token(line)
    assert "s3cret" not in caught.value.message and "hunter2" not in caught.value.message


def test_a_field_cannot_lift_readonly_token():
    assert parse_token("s3cret readonly=false", readonly=True)[1].readonly


@pytest.mark.long  # Each command is a process.
def test_a_token_file_confines_its_people_and_the_commands_show_who_acted(user):
    (user.folder / "tokens").write_text("s3cret user=ann prefix=ann/ errors=false\n")
    user.serve("tests.grants.scene:Agent", "--workers", "0", "--token-file", "tokens")
    ann = ("--token", "s3cret")
    assert user.run("send", "ann/chat", "hello", *ann).stderr == ""
    assert "hunter2" not in user.refused("send", "ann/chat", "fail", *ann)
    assert "forbidden" in user.refused("send", "notes", "hello", *ann)
    assert "hello bob" in user.run("send", "ann/chat", "hi", "--user", "bob").stdout

    heading, *rows = map(str.split, user.run("turns", "ann/chat").stdout.splitlines())
    assert [row[heading.index("USER")] for row in rows] == ["ann", "ann", "bob"]
    notes = user.run("tail", "ann/chat", "--no-follow", *ann).stderr
    assert "remoor: bob submitted: hi\n" in notes and "ann submitted" not in notes
