"""The commands other than `serve`. They use only the public client."""

import asyncio
import json
import os
import shlex
import sys
import time
from contextlib import suppress
from datetime import datetime
from typing import Any, BinaryIO, get_args

import click

import remoor
from remoor._cli.answers import parse_answer
from remoor._cli.connection import as_json, client_command
from remoor._cli.transcript import Transcript
from remoor._cli.units import parse_duration, show_duration
from remoor._cli.values import as_text, to_json
from remoor._text import printable
from remoor.protocol.client import DEFAULT_AGENT, Order, Role, ScheduleInfo, SessionState, Timing

key_argument = click.argument("key")
agent_option = click.option(
    "--agent", metavar="NAME", help="Which agent a new session gets. Default: the first."
)
limit_option = click.option(
    "--limit", type=click.IntRange(1), metavar="N", help="At most this many."
)
after_option = click.option(
    "--after", metavar="NEXT", help="Go on where a listing with --limit stopped."
)
if_busy_option = click.option(
    "--if-busy",
    type=click.Choice(["queue", "reject", "interrupt", "steer"]),
    default="queue",
    help="What to do if a turn is running. Default: queue.",
)


def _text(_context: click.Context, _argument: click.Parameter, text: str) -> str:
    return sys.stdin.buffer.read().decode(errors="replace") if text == "-" else text


def _read_context(_context: click.Context, _option: click.Parameter, file: BinaryIO | None) -> Any:
    with suppress(ValueError, RecursionError):
        if isinstance(context := file and json.load(file), dict) or file is None:
            return context
    raise click.BadParameter("the file must hold one JSON object")


# There is no option for the context itself, because other users can read a process's arguments.
context_option = click.option(
    "--context-file",
    "context",
    type=click.File("rb"),
    callback=_read_context,
    metavar="FILE",
    help="A JSON object for turn.context, which is never stored.",
)


@client_command
@key_argument
@click.argument("text", callback=_text)
@click.option("--detach", is_flag=True, help="Print the turn's id, and don't wait for it.")
@if_busy_option
@click.option("--target", metavar="TURN", help="Refuse if a turn other than this one is running.")
@click.option("--replaces", metavar="TURN", help="Go back to before the turn with this id first.")
@context_option
@agent_option
@as_json
async def send(
    client: remoor.Client,
    key: str,
    text: str,
    detach: bool,
    if_busy: Any,
    target: str | None,
    replaces: str | None,
    context: Any,
    agent: str | None,
    as_json: bool,
) -> int:
    """Run one turn, and stream its output.

    TEXT is the input, or - to read it from stdin. The turn goes on if this command is stopped.
    """
    role: Role = "caller" if detach else "owner"
    session = await client.open(key, role=role, create=replaces is None, agent=agent)
    turn = await session.submit(
        text, if_busy=if_busy, replaces=replaces, context=context, target=target
    )
    if detach:
        print(to_json({"key": key, "id": turn.id}) if as_json else turn.id)
        return 0
    transcript, name = Transcript(client, key, as_json), shlex.quote(key)
    try:
        async for event in turn:
            transcript.show(event)
            if event.kind == "question" and not as_json:
                transcript.note(f"answer it with: remoor chat {name}")
        result = await turn.result()
    except remoor.TurnError:
        return 1  # The transcript has printed the cause.
    except asyncio.CancelledError:
        transcript.note(f"the turn goes on: remoor tail {name}, or remoor cancel {name}")
        raise
    status = await transcript.result(result)
    if transcript.withdrew_shown_output and not sys.stdout.isatty():
        transcript.note(f"some of stdout is void; for the rest: remoor tail {name} --no-follow")
        return 1
    return status


@client_command
@click.argument("key", required=False)
@agent_option
@as_json
async def chat(client: remoor.Client, key: str | None, agent: str | None, as_json: bool) -> int:
    """Talk to a session, and answer its questions.

    Ctrl-C cancels the running turn. Ctrl-D leaves, and the same KEY brings you back.
    """
    from remoor._cli.conversation import Conversation

    session = await client.open(key, agent=agent)
    return await Conversation(client, session, Transcript(client, session.key, as_json)).run()


@client_command
@key_argument
@click.option("--from-start", is_flag=True, help="Begin with all that the log still has.")
@click.option("--after", metavar="CURSOR", help="Begin after this event.")
@click.option("--no-follow", is_flag=True, help="Print the log so far, and stop.")
@as_json
async def tail(
    client: remoor.Client,
    key: str,
    from_start: bool,
    after: str | None,
    no_follow: bool,
    as_json: bool,
) -> None:
    """Follow a session, without keeping it alive."""
    session = await client.open(key, role="viewer", create=False)
    transcript = Transcript(client, key, as_json)
    start = after or ("start" if from_start or no_follow else None)
    if start and not as_json:
        await transcript.retractions.look_ahead(session, start)
    async for event in session.events(start, follow=not no_follow):
        if transcript.show(event) and event.kind == "turn_ended":
            await transcript.result(event.data["value"])
    transcript.end_line()


@client_command
@click.option("--prefix", default="", help="Only the sessions whose keys start with this.")
@click.option(
    "--state", type=click.Choice(get_args(SessionState)), help="Only those in this state."
)
@click.option(
    "--order",
    type=click.Choice(get_args(Order)),
    default="key",
    help="By key, or the last active first. Default: key.",
)
@limit_option
@after_option
@as_json
async def ls(client: remoor.Client, as_json: bool, **selection: Any) -> None:
    """List the sessions."""
    sessions = await client.sessions(**selection)
    _print_sessions(sessions, as_json)
    _name_next_page(sessions)


def _name_next_page(page: remoor.Page[Any]) -> None:
    if page.next is not None:
        more = printable(shlex.quote(page.next))
        print(f"remoor: for the next page, add --after {more}", file=sys.stderr)


def _print_sessions(sessions: list[remoor.SessionInfo], as_json: bool) -> None:
    if as_json:
        sys.stdout.writelines(to_json(info) + "\n" for info in sessions)
        return
    from remoor._cli.table import lines

    sys.stdout.writelines(line + "\n" for line in lines(sessions))


@client_command
@key_argument
@click.option("--last", type=click.IntRange(1), default=20, metavar="N", help="Default: 20.")
@click.option("--before", metavar="TURN", help="Only turns older than the one with this id.")
@click.option(
    "--before-number", type=click.IntRange(1), metavar="N", help="Only turns with a lower number."
)
@as_json
async def turns(client: remoor.Client, key: str, as_json: bool, **selection: Any) -> None:
    """List a session's last turns, the oldest first."""
    from remoor._cli.table import turn_lines

    session = await client.open(key, role="viewer", create=False)
    infos = await session.turns(**selection)
    lines = map(to_json, infos) if as_json else turn_lines(infos)
    sys.stdout.writelines(line + "\n" for line in lines)


@client_command
@limit_option
@after_option
@as_json
async def questions(client: remoor.Client, as_json: bool, **selection: Any) -> None:
    """List the open questions that you may answer, the oldest first."""
    from remoor._cli.table import question_lines

    page = await client.questions(**selection)
    lines = map(to_json, page) if as_json else question_lines(page)
    sys.stdout.writelines(line + "\n" for line in lines)
    _name_next_page(page)


@client_command
@key_argument
@click.argument("id")
@click.argument("value", callback=_text)
@context_option
@as_json
async def answer(
    client: remoor.Client, key: str, id: str, value: str, context: Any, as_json: bool
) -> None:
    """Answer a question. `remoor questions` lists them.

    VALUE is one of the question's choices. If it has none, VALUE is JSON or else text. Give - to
    read it from stdin, and put -- before a negative number.
    """
    session = await client.open(key, role="caller", create=False)
    # If the question is not open, the session's refusal says what became of it.
    question = next((q for q in (await client.inspect(key)).questions if q["id"] == id), None)
    await session.answer(id, question and parse_answer(value, question), context=context)
    _done("answered", key, as_json)


@client_command
@key_argument
@as_json
async def why(client: remoor.Client, key: str, as_json: bool) -> None:
    """Say what keeps a session alive, and what happens next."""
    info = await client.inspect(key)
    if as_json:
        print(to_json(info))
        return
    print(printable(info.why))
    facts = {
        "state": info.state,
        "agent": info.agent != DEFAULT_AGENT and info.agent,
        "owners": info.owners,
        "viewers": info.viewers,
        "turn": info.turn,
        "steps": ", ".join(info.steps),
        "queued": len(info.queued),
        "questions": "; ".join(as_text(question["value"]) for question in info.questions),
        "schedules": ", ".join(map(_next_firing, info.schedules)),
        "holds": ", ".join(info.holds),
        "parent": info.parent,
        "children": ", ".join(info.children),
        "names": ", ".join(info.names),
        "pid": info.pid,
        "due in": info.due_in is not None and show_duration(info.due_in),
    }
    for name, fact in facts.items():
        if fact:
            print(f"  {name:<10}{printable(str(fact))}")


def _next_firing(schedule: ScheduleInfo) -> str:
    return f"{schedule['id']} (in {show_duration(schedule['next'] - time.time())})"


@client_command
@as_json
async def top(client: remoor.Client, as_json: bool) -> None:
    """Watch the sessions, live."""
    if as_json or not (sys.stdin.isatty() and sys.stdout.isatty()):
        _print_sessions(await client.sessions(), as_json)
        return
    from remoor._cli.screen import Screen

    await Screen(client).run()


@client_command
@key_argument
@as_json
async def cancel(client: remoor.Client, key: str, as_json: bool) -> None:
    """Cancel a session's running and queued turns."""
    session = await client.open(key, role="caller", create=False)
    await session.cancel()
    _done("cancelled", key, as_json)


@client_command
@key_argument
@click.option("--wait", is_flag=True, help="If a turn is running, reload after it.")
@as_json
async def reload(client: remoor.Client, key: str, wait: bool, as_json: bool) -> None:
    """Stop a session's agent, and start a fresh one."""
    session = await client.open(key, role="caller", create=False)
    try:
        await session.reload(if_busy="queue" if wait else "reject")
    except remoor.RemoorError as error:
        if error.code != "busy" or wait:
            raise
        raise remoor.RemoorError("busy", f"session {key!r} is running a turn; add --wait") from None
    _done("reloaded", key, as_json)


@client_command
@key_argument
@click.argument("new_key", required=False)
@click.option("--at", metavar="TURN", help="The id of the last turn to keep. Default: the last.")
@as_json
async def fork(
    client: remoor.Client, key: str, new_key: str | None, at: str | None, as_json: bool
) -> None:
    """Copy a session's history to a new session, and print its key."""
    session = await client.open(key, role="caller", create=False)
    new = await session.fork(new_key, at=at)
    print(to_json({"key": new.key, "id": new.id}) if as_json else printable(new.key))


@client_command
@key_argument
@as_json
async def close(client: remoor.Client, key: str, as_json: bool) -> None:
    """End a session and its children, and erase what was stored."""
    session = await client.open(key, role="caller", create=False)
    await session.close()
    _done("closed", key, as_json)


@client_command
@click.argument("prefix")
@as_json
async def purge(client: remoor.Client, prefix: str, as_json: bool) -> None:
    """Erase every session whose key starts with PREFIX, and leave no trace.

    Their children and names go too. An empty PREFIX erases the whole tenant.
    """
    count = await client.purge(prefix)
    in_words = f"purged {count} session{'' if count == 1 else 's'}"
    print(to_json({"prefix": prefix, "count": count}) if as_json else in_words)


def _seconds(_context: click.Context, _option: click.Parameter, text: str | None) -> float | None:
    try:
        return None if text is None else parse_duration(text)
    except ValueError:
        raise click.BadParameter("give a duration, such as 20s, 1h30m or 7d") from None


def _unix_time(_context: click.Context, _option: click.Parameter, text: str | None) -> float | None:
    try:
        return None if text is None else datetime.fromisoformat(text).timestamp()
    except ValueError:
        raise click.BadParameter("give a time, such as 2030-01-31T09:00+01:00") from None


@client_command
@key_argument
@click.argument("text", callback=_text)
@click.option("--after", metavar="DURATION", callback=_seconds, help="Fire once, after this long.")
@click.option("--at", metavar="TIME", callback=_unix_time, help="Fire once, at this ISO 8601 time.")
@click.option("--every", metavar="DURATION", callback=_seconds, help="Fire at this interval.")
@click.option("--cron", metavar="FIELDS", help="Fire when these match, as in '0 9 * * MON-FRI'.")
@click.option("--tz", metavar="ZONE", default="UTC", help="The time zone of --cron. Default: UTC.")
@click.option("--id", metavar="ID", help="The schedule's id. The same id again replaces it.")
@if_busy_option
@agent_option
@as_json
async def schedule(
    client: remoor.Client,
    key: str,
    text: str,
    id: str | None,
    if_busy: Any,
    agent: str | None,
    as_json: bool,
    **when: Any,
) -> None:
    """Have an input submitted later, once or repeatedly.

    This prints the schedule's id. A TIME with no offset is this machine's local time.
    """
    from remoor.protocol.timing import first_firing

    first_firing(Timing(**when), time.time())  # Refuse a bad time before a session is made for it.
    session = await client.open(key, role="caller", agent=agent)
    id = await session.schedule(text, id=id, if_busy=if_busy, **when)
    print(to_json({"key": key, "id": id}) if as_json else printable(id))


@client_command
@key_argument
@click.argument("id")
@as_json
async def unschedule(client: remoor.Client, key: str, id: str, as_json: bool) -> None:
    """Remove a schedule. `remoor why` lists them."""
    session = await client.open(key, role="caller", create=False)
    await session.unschedule(id)
    _done("unscheduled", key, as_json)


def _done(what: str, key: str, as_json: bool) -> None:
    print(to_json({"key": key, what: True}) if as_json else f"{what} {printable(key)}")


@client_command
@agent_option
@click.option("--json", is_flag=True, expose_value=False, help="No effect: ACP is JSON lines.")
async def acp(client: remoor.Client, agent: str | None) -> None:
    """Be an Agent Client Protocol agent on stdio, for an editor."""
    from remoor.acp import serve_stdio

    await serve_stdio(client, agent=agent)


@click.command()
@click.option("--secret-key-file", "file", metavar="FILE", help="Write the secret key here.")
@as_json
def keygen(file: str | None, as_json: bool) -> None:
    """Make a key pair for encrypted tcp."""
    from remoor._link import curve

    public, secret = curve.keygen()
    keys = {"public": public, "secret": secret}
    if file is not None:
        with open(file, "x", opener=lambda path, flags: os.open(path, flags, 0o600)) as stream:
            print(keys.pop("secret"), file=stream)
    print(to_json(keys) if as_json else "\n".join(f"{name} {key}" for name, key in keys.items()))


ALL = (
    *(send, chat, tail, ls, turns, questions, answer, why, top, schedule, unschedule),
    *(cancel, reload, fork, close, purge, acp, keygen),
)
