"""The commands other than `serve`. They use only the public client."""

import asyncio
import os
import shlex
import sys
from typing import Any

import click

import remoor
from remoor._cli.connection import as_json, client_command
from remoor._cli.transcript import Transcript, as_text, to_json
from remoor._cli.units import show_duration
from remoor._text import printable

key_argument = click.argument("key")


def _text(_context: click.Context, _argument: click.Parameter, text: str) -> str:
    return sys.stdin.buffer.read().decode(errors="replace") if text == "-" else text


@client_command
@key_argument
@click.argument("text", callback=_text)
@click.option("--detach", is_flag=True, help="Print the turn's id, and don't wait for it.")
@click.option(
    "--if-busy",
    type=click.Choice(["queue", "reject", "interrupt", "steer"]),
    default="queue",
    help="What to do if a turn is running. Default: queue.",
)
@as_json
async def send(
    client: remoor.Client, key: str, text: str, detach: bool, if_busy: Any, as_json: bool
) -> int:
    """Run one turn, and stream its output.

    TEXT is the input, or - to read it from stdin. The turn goes on if this command is stopped.
    """
    session = await client.open(key, role="caller" if detach else "owner")
    turn = await session.submit(text, if_busy=if_busy)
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
        return 1  # The transcript has said why.
    except asyncio.CancelledError:
        transcript.note(f"the turn goes on: remoor tail {name}, or remoor cancel {name}")
        raise
    return await transcript.result(result)


@client_command
@click.argument("key", required=False)
@as_json
async def chat(client: remoor.Client, key: str | None, as_json: bool) -> int:
    """Talk to a session, and answer its questions.

    Ctrl-C cancels the running turn. Ctrl-D leaves, and the same KEY brings you back.
    """
    from remoor._cli.conversation import Conversation

    session = await client.open(key)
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
    async for event in session.events(start, follow=not no_follow):
        transcript.show(event)
        if event.kind == "turn_ended":
            await transcript.result(event.data["value"])
    transcript.end_line()


@client_command
@as_json
async def ls(client: remoor.Client, as_json: bool) -> None:
    """List the sessions."""
    await _list(client, as_json)


async def _list(client: remoor.Client, as_json: bool) -> None:
    sessions = sorted(await client.sessions(), key=lambda info: info.key)
    if as_json:
        sys.stdout.writelines(to_json(info) + "\n" for info in sessions)
        return
    from remoor._cli.table import lines

    sys.stdout.writelines(line + "\n" for line in lines(sessions))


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
        "owners": info.owners,
        "viewers": info.viewers,
        "turn": info.turn,
        "queued": len(info.queued),
        "questions": "; ".join(as_text(question["value"]) for question in info.questions),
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


@client_command
@as_json
async def top(client: remoor.Client, as_json: bool) -> None:
    """Watch the sessions, live."""
    if as_json or not (sys.stdin.isatty() and sys.stdout.isatty()):
        await _list(client, as_json)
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
@as_json
async def close(client: remoor.Client, key: str, as_json: bool) -> None:
    """End a session and its children, and erase what was stored."""
    session = await client.open(key, role="caller", create=False)
    await session.close()
    _done("closed", key, as_json)


def _done(what: str, key: str, as_json: bool) -> None:
    print(to_json({"key": key, what: True}) if as_json else f"{what} {printable(key)}")


@client_command
@click.option("--json", is_flag=True, expose_value=False, help="No effect: ACP is JSON lines.")
async def acp(client: remoor.Client) -> None:
    """Be an Agent Client Protocol agent on stdio, for an editor."""
    from remoor.acp import serve_stdio

    await serve_stdio(client)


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


ALL = (send, chat, tail, ls, why, top, cancel, reload, close, acp, keygen)
